"""Rebuilds the tokenizer files of the built-in models: one 512-entry byte BPE, plus each model's reserved tokens."""

import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

BUILTIN = Path(__file__).parent.parent / "src/titofuzz/models/builtin"

TEXT = """
A chat model reads one sequence of tokens. The template turns messages into text, and the tokenizer turns the text
into numbers. The user asks a question, the assistant thinks about the answer, and sometimes it calls a function with
a name and some arguments. The tool returns a result, and the assistant writes the reply. What is the weather like in
the city today? It is sunny and warm, with a light wind from the north. Please search for the three best trains that
leave before seven, then count the seats. The system message says how the assistant should behave. Nothing raises an
error when the format is wrong: the model only gets worse, and the training run is wasted. A description tells what
the parameters of an object mean, which properties are required, and whether the type is a string or an integer.
"""

CHATML = ["<|im_start|>", "<|im_end|>", "<call>", "</call>"]
# The reserved tokens of each model, and which of them ends a reply.
MODELS = {
    "reference": (["<|system|>", "<|user|>", "<|assistant|>", "<|end|>"], "<|end|>"),
    "plain-marks": ([], None),
    "chatml": (CHATML, "<|im_end|>"),
    "reasoning": ([*CHATML, "<think>", "</think>"], "<|im_end|>"),
}
CHATML_PARSER = {
    "start_anchor": "<|im_start|>assistant\n",
    "defaults": {"role": "assistant"},
    "fields": {
        "content": {"close": "<|im_end|>"},
        "tool_calls": {
            "open": "<call>",
            "close": "</call>",
            "content": "json",
            "repeats": True,
            "transform": {"type": "function", "function": "{content}"},
        },
    },
}


def train():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=512, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([TEXT], trainer)
    return tokenizer.to_str()


def write_json(path, content):
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    bpe = train()
    for name, (reserved, stop) in MODELS.items():
        folder, tokenizer = BUILTIN / name, Tokenizer.from_str(bpe)
        tokenizer.add_special_tokens(reserved)
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": stop}
        parser = {"response_template": CHATML_PARSER} if name == "chatml" else {}
        write_json(folder / "tokenizer_config.json", config | parser)
        if stop:
            write_json(folder / "generation_config.json", {"eos_token_id": tokenizer.token_to_id(stop)})
