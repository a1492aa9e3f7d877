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
        "cell": "One property on one model.",
    },
}

EXCUSES = {
    "other-use": "It hurts only uses that --for leaves out, so it is at most a warning.",
    "wire-input": "It needs wire input, and --for does not name serving, so it is at most a warning.",
    "hostile-input": "It needs hostile input, so it is at most a warning.",
    "unsupported-feature": "It needs a feature that the template refuses or shows no sign of, so it is a note.",
    "guessed-input": "It needs a key, role or variable that was guessed from the template's source, so it is a note.",
    "zoo-entry": "The model's entry in the zoo sets its severity.",
}
"""Those that any finding can have. A kind of fault may have one of its own too."""

TRAITS = {
    "system": "A system message.",
    "multi-turn": "More than one user message.",
    "deep": "More than six messages.",
    "repeated-text": "Two user messages with the same text.",
    "reasoning": "A reply with reasoning.",
    "switch": "A template variable such as enable_thinking, set to a value that the template knows.",
    "tools": "A list of tools.",
    "parameters": "A tool that has parameters.",
    "rich-schema": "A parameter that is more than a described string.",
    "calls": "A tool call.",
    "parallel-calls": "Several calls in one reply.",
    "several-rounds": "Calls in more than one reply.",
    "text-beside-call": "A reply with both text and a call.",
    "results": "A tool result.",
    "arguments": "A call that has arguments.",
    "typed-argument": "An argument that is a number, a boolean or null.",
    "nested-argument": "An argument that is a list or an object.",
    "falsy-argument": "An argument that is zero, false, null or empty.",
    "indentation": "An argument that starts with spaces or tabs, as code does.",
    "punctuated-name": "A dash or a dot in the name of a tool or parameter.",
    "reserved-name": "A parameter with a name such as items or type, which a schema or a dict has too.",
    "keyword": "A word that the template looks for.",
    "punctuation": "Text with more than letters, digits and spaces.",
    "non-ascii": "Text outside ASCII.",
    "long-text": "Text longer than a few words.",
    "content-form": "Content as a list of parts where the template expects a string, or the other way round.",
    "argument-form": "Arguments as a JSON string where the template expects an object, or the other way round.",
    "null-content": "Content that is null or missing, or empty in another way than the template expects.",
    "empty-text": "A message whose text is empty.",
    "empty-field": "A field that is there but empty, such as tool_calls=[].",
    "omitted-field": "An optional field that is left out, such as a call's id or a tool's description.",
    "extra-field": "A tool with the field strict or return.",
    "developer": "A message with the role developer.",
    "late-system": "A system or developer message that is not the first message.",
    "role-order": "Roles that do not alternate, such as two user messages in a row.",
    "result-order": "Tool results that are missing, or not in the order of their calls.",
    "result-value": "A tool result that is not a string.",
    "loose-schema": "A schema as pydantic or MCP writes it, with anyOf, $ref or a missing type.",
    "no-tool-list": "No list of tools, where the template needs one.",
    "speaker-name": "A message with the name of its speaker.",
    "client-id": "A call id as servers make them.",
    "reused-id": "Two calls with the same id.",
    "standard-switch": "A standard value of a switch that the template does not list, such as a reasoning effort.",
    "documents": "The documents argument of apply_chat_template.",
    "media": "An image, audio or video part.",
    "marker-text": "Text that spells one of the template's markers or control tokens.",
    "outer-whitespace": "Text that starts or ends with whitespace.",
    "odd-unicode": "Control characters, or Unicode that normalization changes.",
    "odd-name": "A tool or parameter whose name is no identifier.",
    "guessed": "A key, role, part or variable that no standard has, guessed from the template's source.",
}
"""What a finding's smallest case needs. They end its id, and stand in brackets after a verdict's reason."""

TOPICS = GLOSSARY | {"excuses": EXCUSES, "traits": TRAITS}
