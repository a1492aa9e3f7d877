"""How many seeded edits `diff` sees. A pinned baseline runs the same search.

Plain transformers decides which edits change a render or a mask, on conversations that owe nothing to titofuzz.
"""

import json
import random
import re
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from common import parser_for, write_figures
from jinja2 import TemplateSyntaxError
from mutants import mutants_of
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from titofuzz.data.changes import ASPECTS
from titofuzz.data.spec import Settings
from titofuzz.engine.diff.pair import load_pair
from titofuzz.engine.diff.search import DiffSearch
from titofuzz.engine.draws import draw_sketches
from titofuzz.models.library import freeze_clock
from titofuzz.models.loading import load_model
from titofuzz.models.sources import resolve

SCHEMAS = [
    {"type": "string"},
    {"type": "integer", "default": 3},
    {"type": ["string", "null"], "nullable": True},
    {"type": "string", "enum": ["north", "south"]},
    {"type": "array", "items": {"type": "string"}},
    {"type": "array", "items": {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}},
    {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}, "required": ["city"]},
    {"anyOf": [{"type": "number"}, {"type": "boolean"}]},
]
SWITCHES = {"enable_thinking": [True, False], "thinking": [True, False], "reasoning_effort": ["low", "high"]}
SPOILERS = [str, str, " {} \n".format, "{} refund".format, ("{}" + " and so on" * 120).format]


def witness(chance):
    """A conversation as a client might send it. One spoiler, for one kind of edit, goes on some of its strings."""
    spoil, share = chance.choice(SPOILERS), chance.choice([0.3, 1])

    def text(words):
        return spoil(words) if chance.random() < share else words

    def content(words):
        return [{"type": "text", "text": text(words)}] if in_parts else text(words)

    def reply(words, **fields):
        return {"role": "assistant", "content": words, **({thought: text("Let me see.")} if thought else {}), **fields}

    in_parts, as_string = chance.random() < 0.15, chance.random() < 0.25
    thought = chance.choice([None, "reasoning_content"])
    names, rounds = [text("order"), text("track")], chance.choice([0, 0, 1, 1, 3, 4])
    messages = [{"role": "system", "content": content("Be brief.")}] * chance.randrange(2)
    for turn in range(chance.choice([1, 1, 2, 6])):
        messages.append({"role": "user", "content": content(f"Question {turn}?")})
        for _ in range(rounds if turn < 2 else 0):
            calls = []
            for name in names[: chance.choice([1, 1, 2])]:
                value = chance.choice([text("box"), 7, True, None, [text("a"), 2], {"city": text("Oslo")}])
                arguments = {text("item"): value, "note": text("soon")}
                function = {"name": name, "arguments": json.dumps(arguments) if as_string else arguments}
                calls.append({"id": f"{chance.randrange(10**9):09d}", "type": "function", "function": function})
            messages.append(reply(chance.choice(["", text("One moment.")]), tool_calls=calls))
            for call in calls:
                answers = {"tool_call_id": call["id"], "name": call["function"]["name"]}
                messages.append({"role": "tool", "content": content("Done."), **answers})
        messages.append(reply(content(f"Answer {turn}.")))
    messages = messages[: -1 if chance.random() < 0.5 else None]
    tools = []
    for name in names if chance.random() < 0.3 + 0.5 * bool(rounds) else ():
        fields = {text(key): chance.choice(SCHEMAS) | {"description": text("What")} for key in ("item", "note")}
        parameters = {"type": "object", "properties": fields, "required": list(fields)[:1]}
        function = {"name": name, "description": text("Does it."), "parameters": parameters}
        tools.append({"type": "function", "function": function})
    options = {name: chance.choice(values) for name, values in SWITCHES.items() if chance.random() < 0.2}
    options |= {"terse": True} if chance.random() < 0.3 else {}
    return messages, {"tools": tools or None, "add_generation_prompt": messages[-1]["role"] != "assistant", **options}


def outputs(tokenizer, source, witnesses):
    has_tags = bool(re.search(r"\{%-?\s*generation", source))
    for number, (messages, options) in enumerate(witnesses):
        masks = {"return_assistant_tokens_mask": True} if has_tags and number % 20 == 0 else {"tokenize": False}
        try:
            yield tokenizer.apply_chat_template(messages, chat_template=source, **options, **masks)
        except TemplateSyntaxError:
            raise
        except Exception:
            yield None


def changing_mutants(tokenizer, source, witnesses, count, chance):
    """At most one for each operator. Also gives how many were passed over for changing nothing."""
    expected, by_operator = list(outputs(tokenizer, source, witnesses)), defaultdict(list)
    for mutant in mutants_of(source):
        by_operator[mutant.operator].append(mutant)
    chosen, silent = [], 0
    for operator in chance.sample(sorted(by_operator), len(by_operator)):
        for mutant in chance.sample(by_operator[operator], min(2, len(by_operator[operator]))):
            if len(chosen) == count:
                return chosen, silent
            try:
                if any(a != b for a, b in zip(expected, outputs(tokenizer, mutant.source, witnesses), strict=True)):
                    chosen.append(mutant)
                    break
                silent += 1
            except TemplateSyntaxError:
                continue
    return chosen, silent


def is_seen(old, new, sketches):
    pair = load_pair(resolve(str(old)), resolve(str(new)), None, load_model)
    return any(it.findings for it in DiffSearch(pair, ASPECTS, Settings()).run(sketches, "", until_different=True))


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--templates", type=int, default=16, help="drawn at random from templates/")
    parser.add_argument("--mutants", type=int, default=9, help="for each template")
    parser.add_argument("--witnesses", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder to leave the missed mutants in")
    arguments = parser.parse_args()
    freeze_clock()
    chance, sketches = random.Random(arguments.seed), draw_sketches(0, Settings.examples)
    backend = Tokenizer(models.BPE({f"<0x{byte:02X}>": byte for byte in range(256)}, [], byte_fallback=True))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<bos>", eos_token="<eos>")
    witnesses = [witness(chance) for _ in range(arguments.witnesses)]
    every = sorted(arguments.data.glob("templates/*/*.jinja"))
    seeded, missed, silent = Counter(), [], 0
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(exist_ok=True)
        for path in chance.sample(every, arguments.templates):
            source = path.read_text(encoding="utf-8")
            mutants, passed_over = changing_mutants(tokenizer, source, witnesses, arguments.mutants, chance)
            silent += passed_over
            for number, mutant in enumerate(mutants):
                (file := folder / f"{path.stem}-{number}.jinja").write_text(mutant.source, encoding="utf-8")
                seeded[mutant.operator] += 1
                if is_seen(path, file, sketches):
                    file.unlink()
                else:
                    missed.append(f"{file.name}, line {mutant.line}, {mutant.operator}")
    figures = {
        "templates": f"{arguments.templates} of {len(every)}",
        "edits that change an output": seeded.total(),
        "seen": seeded.total() - len(missed),
        "edits passed over": silent,
        "by operator": seeded,
        "missed": missed,
        "processor seconds": round(time.process_time()),
    }
    write_figures("diff_recall", figures)


if __name__ == "__main__":
    main()
