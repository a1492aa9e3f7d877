"""Samples a three-turn chat from SmolLM2, and checks that training would see what the sampler saw. It needs torch.

python examples/rollout_with_generate.py
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import titofuzz

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
torch.manual_seed(0)


def sample(prompt, stop_ids):
    """The sampled ids, with the stop token if one was reached, and their log-probabilities."""
    ids = torch.tensor([prompt])
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=True,
        max_new_tokens=24,
        eos_token_id=stop_ids,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logprobs = model.compute_transition_scores(output.sequences, output.logits, normalize_logits=True)
    return output.sequences[0, len(prompt) :], logprobs[0]


rollout = titofuzz.Rollout(tokenizer, [{"role": "user", "content": "Name a planet."}])
for question in ["Is it larger than the Moon?", "Answer in one word: is it round?", None]:
    reply = rollout.add_sample(*sample(rollout.prompt, rollout.stop_ids))
    print("reply:", repr(reply["content"]))
    if question:
        rollout.add_messages([{"role": "user", "content": question}])

for item in rollout.samples():
    ids, trained = torch.tensor(item.ids), torch.tensor(item.mask[1:], dtype=torch.bool)
    with torch.no_grad():
        logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    gap = (logprobs - torch.tensor(item.logprobs[1:]))[trained].abs().max().item()
    print(f"sample: {len(item.ids)} ids, {sum(item.mask)} trained, log-probabilities within {gap:.0e} of the sampler's")
    assert gap < 1e-3
