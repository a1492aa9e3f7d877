"""How many real templates' calls come back through `titofuzz.response_template`.

The judge uses plain transformers and none of titofuzz's rendering, marks or probes. It draws calls at random, renders
them with `apply_chat_template`, and hands `parse_response` the ids that follow the prompt.
"""

import json
import random
import re
import warnings
from collections import Counter
from pathlib import Path

from common import parser_for, write_figures
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import titofuzz

TAG = re.compile(r"<[|｜][^\s<>]+>|<[\w▁]+\|>|</?(?:think|tool_call|s)>|<\w+_\w+_\w+>|\[/?[A-Z_]{4,}\]")
WORDS = ["Lisbon", "red fox", "São Paulo", "北京", "two words", "report.pdf", "user_17"]
AWKWARD = ['say "hi"', "it's", "a\nb", "    x = 1", "C:\\tmp", "", "02139", "true", "f(a, b)", "a < b & c", '{"k": 1}']
KEYS = ["city", "limit", "path", "query", "unit", "verbose"]
NAMES = ["get_weather", "search", "runQuery"]


def draw_value(draw, level):
    """A value and its schema. Each level has all that the one before it has."""
    text, word = {"type": "string"}, draw.choice(WORDS)
    options = [(word, text), (draw.randrange(-5, 900), {"type": "integer"})]
    if level != "simple":
        options += [
            (draw.choice([0.25, -3.5]), {"type": "number"}),
            (draw.random() < 0.5, {"type": "boolean"}),
            (draw.sample(WORDS, 2), {"type": "array", "items": text}),
            ({"id": 4, "tag": word}, {"type": "object", "properties": {"id": {"type": "integer"}, "tag": text}}),
        ]
    if level == "awkward":
        options += [(draw.choice(AWKWARD), text) for _ in range(5)] + [(None, {"type": "string", "nullable": True})]
    return draw.choice(options)


def draw_turn(draw, level, most_calls):
    names = NAMES + ["fs.read", "send-mail"] * (level == "awkward")
    calls, tools = [], []
    for name in draw.sample(names, draw.randint(1, most_calls)):
        drawn = {key: draw_value(draw, level) for key in draw.sample(KEYS, draw.randint(level == "simple", 3))}
        calls.append((name, {key: value for key, (value, _) in drawn.items()}))
        properties = {key: schema | {"description": "A value."} for key, (_, schema) in drawn.items()}
        parameters = {"type": "object", "properties": properties, "required": []}
        tools.append(
            {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": parameters}}
        )
    return calls, tools


def tokenizer_for(source):
    """Bytes, with the template's tags as control tokens."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({char: number for number, char in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(sorted(set(TAG.findall(source))))
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=source)


def sample(tokenizer, calls, tools, encode):
    """The ids before and of the reply. None if the template rejects the turn."""
    written = [
        {"id": f"abcdefgh{number}", "type": "function", "function": {"name": name, "arguments": encode(arguments)}}
        for number, (name, arguments) in enumerate(calls)
    ]
    question = [{"role": "user", "content": "Go on."}]
    for content in ("", None):
        turn = {"role": "assistant", "content": content, "tool_calls": written}
        try:
            prompt = tokenizer.apply_chat_template(question, tools=tools, add_generation_prompt=True, tokenize=False)
            whole = tokenizer.apply_chat_template([*question, turn], tools=tools, tokenize=False)
        except Exception:
            continue
        # Only the last turn matters, and some templates write another system text before a finished one.
        prompt, whole = (
            tokenizer.encode(it.rpartition("Go on.")[2], add_special_tokens=False) for it in (prompt, whole)
        )
        shared = next(
            (at for at, pair in enumerate(zip(prompt, whole, strict=False)) if pair[0] != pair[1]), len(prompt)
        )
        if any(name in tokenizer.decode(whole[shared:]) for name, _ in calls) or content is None:
            return whole[:shared], whole[shared:]
    return None


def calls_written(tokenizer, encode):
    """How many calls of a turn the template writes: 0, 1, or 3 for any number."""
    parameters = {"type": "object", "properties": {"q": {"type": "string", "description": "A value."}}, "required": []}
    tools = [
        {"type": "function", "function": {"name": it, "description": "A tool.", "parameters": parameters}}
        for it in NAMES
    ]
    calls = [(name, {"q": f"needle{number}"}) for number, name in enumerate(NAMES)]
    for count in (3, 1):
        ids = sample(tokenizer, calls[:count], tools, encode)
        if ids and all(f"needle{number}" in tokenizer.decode(ids[1]) for number in range(count)):
            return count
    return 0


def first_miss(tokenizer, template, encode, most_calls, level, draw, turns):
    for _ in range(turns):
        calls, tools = draw_turn(draw, level, most_calls)
        ids = sample(tokenizer, calls, tools, encode)
        if ids is None:
            return f"the template rejects {calls}"
        try:
            parsed = tokenizer.parse_response(ids[1], template, prefix=ids[0], tools=tools).get("tool_calls", [])
            back = [(call["function"]["name"], call["function"]["arguments"]) for call in parsed]
            back = [(name, json.loads(it) if isinstance(it, str) else it) for name, it in back]
        except Exception as error:
            back = repr(error)
        if json.dumps(back, sort_keys=True) != json.dumps(calls, sort_keys=True):
            return f"{tokenizer.decode(ids[1])!r} gave {back}"
    return None


def judge(path, seed, turns):
    """For each level, the first turn that did not come back. None if the template writes no calls."""
    tokenizer = tokenizer_for(path.read_text(encoding="utf-8"))
    forms = [(encode, most) for encode in (dict, json.dumps) if (most := calls_written(tokenizer, encode))]
    if not forms:
        return None
    levels = ("simple", "typed", "awkward")
    try:
        with warnings.catch_warnings(action="ignore"):
            template = titofuzz.response_template(tokenizer)
    except titofuzz.RemedyError as error:
        return dict.fromkeys(levels, str(error))
    misses = {}
    for level in levels:
        # A template may want arguments as an object or as JSON text, and one of the two will do.
        tries = (
            first_miss(tokenizer, template, *it, level, random.Random(f"{seed}{path.name}"), turns) for it in forms
        )
        first = next(tries)
        misses[level] = first if first and all(tries) else None
    return misses


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--half", choices=["tuned", "held-out"], default="held-out")
    parser.add_argument("--seed", type=int, default=0, help="for the calls")
    parser.add_argument("--turns", type=int, default=12, help="for each template and level")
    arguments = parser.parse_args()
    stock = sorted(str(it) for it in arguments.data.glob("templates/*/*.jinja") if "_training" not in it.name)
    # The derivation was written with the first half in view.
    random.Random(1405).shuffle(stock)
    half = stock[: len(stock) // 2] if arguments.half == "tuned" else stock[len(stock) // 2 :]
    judged = {path.name: judge(path, arguments.seed, arguments.turns) for path in map(Path, half)}
    judged = {name: misses for name, misses in judged.items() if misses}
    for name, misses in judged.items():
        if level := next((level for level, miss in misses.items() if miss), None):
            print(f"{name}, {level}: {misses[level][:400]}")
    passed = Counter(level for misses in judged.values() for level, miss in misses.items() if not miss)
    figures = {"half": arguments.half, "templates": len(half), "write calls": len(judged), "turns": arguments.turns}
    write_figures("parsers", figures | {"every turn comes back": passed})


if __name__ == "__main__":
    main()
