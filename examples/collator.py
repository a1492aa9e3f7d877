"""Label code for SFT, with a fault and without.

titofuzz check builtin:chatml -p mask --mask examples.collator:by_lengths
titofuzz check builtin:chatml -p mask --mask examples.collator:mended
"""

import titofuzz


def by_lengths(tokenizer, messages, tools, max_length=None, padding_side="right"):
    """Finds each reply by the lengths of two renders, which forgets that padding on the left moves it."""

    def render(end, **options):
        return tokenizer.apply_chat_template(messages[:end], tools=tools, return_dict=False, **options)

    ids = render(len(messages))[:max_length]
    padding = [tokenizer.pad_token_id] * ((max_length or 0) - len(ids))
    ids = padding + ids if padding_side == "left" else ids + padding
    mask = [0] * len(ids)
    for at, message in enumerate(messages):
        if at and message["role"] == "assistant":
            for position in range(len(render(at, add_generation_prompt=True)), min(len(render(at + 1)), len(ids))):
                mask[position] = 1
    return ids, mask


def mended(tokenizer, messages, tools, max_length=None, padding_side="right"):
    return titofuzz.assistant_mask(tokenizer, messages, tools, max_length=max_length, padding_side=padding_side)
