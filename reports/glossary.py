"""The words that a report uses, for the HTML page and `titofuzz explain`."""

GLOSSARY: dict[str, dict[str, str]] = {
    "uses": {
        "sft": "Supervised fine-tuning on conversations without tool calls.",
        "rl": "Reinforcement learning on conversations without tool calls.",
        "tools": "Training with tool calls, by SFT or RL.",
        "serving": "Rendering the requests that OpenAI-style clients send, with tools if the template has them.",
    },
    "verdicts": {
        "ready": "It works as it is.",
        "with-care": "It works with the remedy that is named beside each reason.",
        "broken": "It loses or corrupts ordinary input, and titofuzz has no way around that.",
        "unsupported": "The template has no such feature.",
        "unchecked": "There is not enough evidence. This is not a pass.",
    },
    "tiers": {
        "plain": "Well-formed conversations in the template's own form, as in clean training data.",
        "wire": "Other shapes that OpenAI-style clients send, such as content parts, null content or a late system "
        "message. This is ordinary input for serving.",
        "hostile": "Text that spells the template's markers, odd Unicode or whitespace, and unusual token splits.",
    },
    "severities": {
        "error": "A use that the run was for is broken on ordinary input.",
        "warning": "It needs wilder input, hurts only other uses, or is a format that code has to allow for.",
        "note": "It is deliberate or harmless, and worth knowing.",
    },
    "findings": {
        "case": "The smallest conversation that shows the fault.",
        "twin": "A different conversation that gives the same ids as the case.",
        "excuse": "A named rule that makes one finding milder than its kind of fault is.",
        "usual": "True of nearly every model.",
        "known": "Listed in the baseline. It fails no run, and still counts in the verdicts.",
    },
}
