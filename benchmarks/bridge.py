"""Times the remedies beside `apply_chat_template`, on tool rounds of about 10,000 and 100,000 tokens.

python benchmarks/bridge.py [MODEL] [--tokens N] [--result-words N]
"""

import argparse
import time
from itertools import count
from random import Random

from common import write_figures

import titofuzz
from titofuzz.data.messages import make_call, make_result, make_tool, say

SENTENCE = "the quick value of each file was read from disk and then 42 rows were left <out> for a later [pass]"
TOOLS = [make_tool("read", "Reads a file.", {"path": {"type": "string", "description": "Its name."}}, ["path"])]


class Episode:
    """Every text is new, so that no timing is helped by a cache that a real job would miss."""

    def __init__(self, model, result_words):
        self.model, self.result_words = model, result_words
        self.random, self.numbers = Random(0), count(1)

    def text(self, words):
        return " ".join(self.random.choices(SENTENCE.split(), k=words))

    def round(self):
        call = make_call("read", {"path": self.text(3)}, next(self.numbers))
        thought = {"reasoning_content": self.text(20)} if self.model.dialect.reasoning.usable else {}
        messages = say("assistant", "", tool_calls=[call], **thought), make_result(call, self.text(self.result_words))
        return [self.model.dialect.express_message(message) for message in messages]

    def history(self, rounds):
        return [say("user", self.text(20)), *(message for _ in range(rounds) for message in self.round())]


def least_ms(function, histories):
    times = []
    for messages in histories:
        started = time.process_time()
        function(messages)
        times.append(time.process_time() - started)
    return 1000 * min(times)


def measure(episode, tokens, repeats):
    tokenizer = episode.model.tokenizer

    def again(messages):
        return tokenizer.apply_chat_template(messages, tools=TOOLS, add_generation_prompt=True, return_dict=False)

    per_round = (len(again(episode.history(11))) - len(again(episode.history(1)))) / 10
    rounds = round(tokens / per_round) + 1
    # Only the length and the last id of the sampled ids matter to the time.
    ids = titofuzz.turn_samples(tokenizer, episode.history(1), TOOLS)[-1][0]
    ids = again(episode.history(rounds)) + ids[-1:]

    def bridged(messages):
        assert titofuzz.bridge(tokenizer, messages[:-1], ids, messages[-1:], TOOLS), "the step was declined"

    subjects = {
        "apply_chat_template": again,
        "bridge": bridged,
        "encode": lambda messages: titofuzz.encode(tokenizer, messages, TOOLS, add_generation_prompt=True),
        "assistant_mask": lambda messages: titofuzz.assistant_mask(tokenizer, messages, TOOLS),
    }
    times = {name: least_ms(it, [episode.history(rounds) for _ in range(repeats)]) for name, it in subjects.items()}
    return {"tokens": len(ids), "messages": 2 * rounds + 1} | {
        name: {"ms": round(ms, 2), "times as fast": round(times["apply_chat_template"] / ms, 2)}
        for name, ms in times.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="builtin:chatml", help="one whose template has tool calls")
    parser.add_argument("--tokens", type=int, default=100_000, help="the larger of the two sizes")
    parser.add_argument("--result-words", type=int, default=300, help="the length of each tool result")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    episode = Episode(titofuzz.load_model(options.model), options.result_words)
    sizes = [measure(episode, tokens, options.repeats) for tokens in (options.tokens // 10, options.tokens)]
    write_figures("bridge", {"model": episode.model.spec.name, "sizes": sizes})


if __name__ == "__main__":
    main()
