"""Times the helpers beside `apply_chat_template` and, if it is installed, renderers: CPU time, in one run.

The conversations are tool rounds. Their texts are read in order from Python's own library, so no text comes twice.
TITOFUZZ_FASTOKENS=0 measures the helpers without that library.
"""

import sysconfig
import time
from importlib.util import find_spec
from itertools import count, islice
from pathlib import Path
from statistics import median

from common import parser_for, write_figures

import titofuzz
from titofuzz.data.messages import make_call, make_result, make_tool, say
from titofuzz.runtime.tokenizing import may_load_fastokens
from titofuzz.subjects.adapters import renderers_for

TOOLS = [make_tool("read", "Reads a file.", {"path": {"type": "string", "description": "Its name."}}, ["path"])]
RESULT_CHARACTERS, REASONING_CHARACTERS = 1_400, 150


def prose():
    from pydoc_data.topics import topics

    return "\n".join(topics.values())


def code():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*/*.py"))
    return "\n".join(it.read_text(encoding="utf-8") for it in files if it.parent.name not in ("encodings", "test"))


class Episodes:
    """Where the corpus runs out, it starts again at another offset, so the pieces differ although the words recur."""

    def __init__(self, corpus):
        self.corpus, self.place, self.numbers = corpus, 0, count(1)

    def text(self, size):
        self.place = (self.place + size) % (len(self.corpus) - RESULT_CHARACTERS)
        return self.corpus[self.place : self.place + size].strip() or "empty"

    def round(self):
        call = make_call("read", {"path": f"file{(number := next(self.numbers))}.txt"}, number)
        reply = say("assistant", "", tool_calls=[call], reasoning_content=self.text(REASONING_CHARACTERS))
        return reply, make_result(call, self.text(RESULT_CHARACTERS))

    def history(self, rounds):
        return [say("user", self.text(100)), *(message for _ in range(rounds) for message in self.round())]


def milliseconds(function, *arguments):
    started = time.process_time()
    function(*arguments)
    return 1000 * (time.process_time() - started)


def at_size(tokenizer, renderer, episodes, tokens, repeats):
    def bare(messages):
        return tokenizer.apply_chat_template(messages, tools=TOOLS, add_generation_prompt=True, return_dict=False)

    rounds = max(1, round(tokens * 20 / len(bare(episodes.history(20)))))
    ids, mask = titofuzz.turn_samples(tokenizer, episodes.history(rounds), TOOLS, train="last")[0]
    prompt, sampled = ids[: mask.index(1)], ids[mask.index(1) :]

    def bridged(messages):
        assert titofuzz.bridge(tokenizer, messages[:-1], ids, messages[-1:], TOOLS)

    def theirs(messages):
        assert renderer.bridge_to_next_turn(prompt, sampled, messages[-1:], tools=TOOLS)

    subjects = {
        "apply_chat_template": bare,
        "bridge": bridged,
        "assistant_mask": lambda messages: titofuzz.assistant_mask(tokenizer, messages[:-1], TOOLS),
    }
    if renderer:
        from renderers import build_training_sample

        subjects["renderers bridge"] = theirs
        subjects["renderers sample"] = lambda messages: build_training_sample(renderer, messages[:-1], tools=TOOLS)
    times = {name: [] for name in subjects}
    for _ in range(repeats):
        for name, function in subjects.items():
            # A step takes far less time than a mask, so several are timed.
            times[name] += [milliseconds(function, episodes.history(rounds)) for _ in range(1 + 2 * ("bridge" in name))]
    ms = {name: median(it) for name, it in times.items()}
    pairs = [
        ("assistant_mask", "apply_chat_template"),
        ("bridge", "renderers bridge"),
        ("assistant_mask", "renderers sample"),
    ]
    ratios = {f"{ours} against {other}": round(ms[other] / ms[ours], 2) for ours, other in pairs if other in ms}
    return {"tokens": len(ids), "ms": {name: round(it, 2) for name, it in ms.items()}, "times as fast": ratios}


def steps(tokenizer, episodes, repeats):
    """The cost of `add_sample` and `add_messages` at an early turn and at a late one."""
    ids, mask = titofuzz.turn_samples(tokenizer, episodes.history(1), TOOLS)[0]

    def step(rollout, reply, result):
        rollout.add_sample(ids[mask.index(1) :], message=reply)
        rollout.add_messages([result])

    def episode():
        rollout = titofuzz.Rollout(tokenizer, episodes.history(0), TOOLS)
        return [milliseconds(step, rollout, *episodes.round()) for _ in range(202)]

    runs = [episode() for _ in range(repeats)]
    return {
        f"turn {turn}": round(median(it for run in runs for it in islice(run, turn - 1, turn + 2)), 2)
        for turn in (2, 200)
    }


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--model", default="qwen3", help="a model of the zoo that reasons and calls tools")
    parser.add_argument("--tokens", type=int, nargs="+", default=[2_000, 10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    has_fastokens = bool(find_spec("fastokens")) and may_load_fastokens.get()
    tokenizer = titofuzz.load_model(options.data / "zoo" / options.model).tokenizer
    renderer = renderers_for(tokenizer, None, "model")[0]({}) if find_spec("renderers") else None
    figures = {"model": options.model, "fastokens": has_fastokens}
    for corpus in prose, code:
        episodes = Episodes(corpus())
        # The rollouts come first, as a trainer's would: the helpers have then met the commonest words.
        figures[corpus.__name__] = {
            "rollout step ms": steps(tokenizer, episodes, 2),
            "sizes": [at_size(tokenizer, renderer, episodes, it, options.repeats) for it in options.tokens],
        }
    write_figures("helpers_speed", figures)


if __name__ == "__main__":
    main()
