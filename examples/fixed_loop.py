"""The same loop, mended.

titofuzz check builtin:reasoning -p rollout --bridge examples.fixed_loop:bridge
"""

import titofuzz


def bridge(tokenizer, messages, ids, new_messages, tools, **switches):
    prompt = titofuzz.bridge(tokenizer, messages, ids, new_messages, tools, **switches)
    if prompt is not None:
        return prompt
    # Nothing can be appended at this step. Train on `ids` as they are, and start a new sample.
    return titofuzz.Fork(
        titofuzz.encode(tokenizer, messages + new_messages, tools, add_generation_prompt=True, **switches)
    )
