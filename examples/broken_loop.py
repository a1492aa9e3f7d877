"""A rollout loop as it is often written, with a fault.

titofuzz check builtin:reasoning -p rollout --bridge examples.broken_loop:bridge
"""


def bridge(tokenizer, messages, ids, new_messages, tools):
    """Keeps the sampled ids, and appends what the new messages add to a dummy conversation."""
    dummy = [{"role": "user", "content": "dummy"}, {"role": "assistant", "content": "dummy"}]
    after = tokenizer.apply_chat_template(dummy + new_messages, add_generation_prompt=True, return_dict=False)
    # The second <|im_end|> closes the dummy reply, and the template writes a newline after it.
    reply_end = [at for at, id in enumerate(after) if id == tokenizer.eos_token_id][1]
    return ids + after[reply_end + 2 :]
