"""The mutation score: faults are seeded into real templates, and each tool tries to catch them.

A mutant counts if plain transformers renders or masks some conversation differently with it. A first run catches it by
a warning or an error that the original lacks. A run against a baseline also catches it by the change of format.
"""

import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from common import parser_for, write_figures
from diff_recall import is_seen
from mutants import mutants_of
from peers import installed_peers

from titofuzz.data.slots import slots_of
from titofuzz.data.spec import Settings
from titofuzz.engine.draws import draw_sketches
from titofuzz.engine.run import Run
from titofuzz.errors import LoadError
from titofuzz.models.library import freeze_clock
from titofuzz.models.loading import load_model
from titofuzz.models.sources import resolve
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit


def witnesses(dialect):
    for shape in ("ua", "suaua", "su2a", "suauauauauaua", "su111au2a"):
        for features in ({}, {"tools": True, "reasoning": True, "preamble": shape != "su2a"}):
            case = fit(conversation(shape, **features), dialect)
            yield from (case, case.put(("kwargs", "terse"), True))
            for suffix in (" refund z", " long" * 200 + " z") if len(shape) < 5 else ():
                for slot in slots_of(case):
                    if slot.is_text and slot.value:
                        yield slot.set(case, slot.value + suffix)


def rendered(model, case, **options):
    """By the real `apply_chat_template`."""
    try:
        return model.apply(case, **options)
    except Exception:
        return None


def behaviour(model, cases):
    has_tags = model.templates["default"].has_generation_tags
    masks = [rendered(model, case, return_assistant_tokens_mask=True) for case in cases[::8] if has_tags]
    texts = [rendered(model, it, tokenize=False, add_generation_prompt=on) for it in cases for on in (False, True)]
    return texts, [it and it["assistant_masks"] for it in masks]


def sample_mutants(path, count, folder, chance):
    """Mutants that compile and behave differently from the original, spread evenly over the operators."""
    original = load_model(path)
    cases = list(witnesses(original.dialect))
    expected, by_operator = behaviour(original, cases), defaultdict(list)
    for mutant in mutants_of(path.read_text(encoding="utf-8")):
        by_operator[mutant.operator].append(mutant)
    queues = [chance.sample(mutants, min(len(mutants), 8)) for mutants in by_operator.values()]
    chance.shuffle(queues)
    chosen = {}
    while len(chosen) < count and (queues := [queue for queue in queues if queue]):
        queue = queues.pop(0)
        while queue:
            mutant, file = queue.pop(), folder / f"{path.stem}-{len(chosen)}.jinja"
            file.write_text(mutant.source, encoding="utf-8")
            try:
                if behaviour(load_model(file), cases) != expected:
                    chosen[file] = mutant
                    break
            except LoadError:
                continue
        queues.append(queue)
    return original, chosen


def findings_by_model(specs):
    found = defaultdict(set)
    for result, finding in Run(specs, Settings()).finish().findings("warning"):
        found[result.model].add(finding.id)
    return found


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--templates", type=int, default=24, help="drawn at random from templates/trl")
    parser.add_argument("--mutants", type=int, default=9, help="for each template")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder to leave the mutants in")
    arguments = parser.parse_args()
    freeze_clock()
    chance, peers = random.Random(arguments.seed), installed_peers()
    paths = chance.sample(sorted((arguments.data / "templates/trl").glob("*.jinja")), arguments.templates)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(exist_ok=True)
        families = {path: sample_mutants(path, arguments.mutants, folder, chance) for path in paths}
        specs = [resolve(str(file)) for path, (_, chosen) in families.items() for file in (path, *chosen)]
        ours, sketches = findings_by_model(specs), draw_sketches(0, Settings.examples)
        seeded, caught, missed = Counter(), Counter(), []
        for path, (original, chosen) in families.items():
            source = path.read_text(encoding="utf-8")
            before = {name: peer(source, original.tokenizer) for name, peer in peers.items()}
            for file, mutant in chosen.items():
                seeded[mutant.operator] += 1
                caught.update(
                    name for name, it in peers.items() if it(mutant.source, original.tokenizer) - before[name]
                )
                is_found = bool(ours[file.stem] - ours[path.stem])
                is_caught = is_found or is_seen(path, file, sketches)
                caught.update(["titofuzz, first run"] * is_found + ["titofuzz, with a baseline"] * is_caught)
                if not is_found:
                    missed.append(
                        f"{file.stem}, line {mutant.line}, {mutant.operator}{'' if is_caught else ', unseen'}"
                    )
    figures = {"templates": len(paths), "mutants": seeded.total(), "caught": caught, "by operator": seeded}
    write_figures("mutation", figures | {"no finding": missed})


if __name__ == "__main__":
    main()
