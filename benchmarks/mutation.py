"""The mutation score: faults are seeded into real templates, and each tool tries to catch them.

A mutant is caught only by a warning or an error that the original lacks. Whether a mutant breaks a property at all
is decided by a judge that knows how faults are seeded: a search with another seed and more examples, which also checks
every option on conversations built to set off each kind of mutant.
"""

import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from common import parser_for, write_figures
from mutants import mutants_of
from peers import installed_peers

from titofuzz.data.slots import slots_of
from titofuzz.data.spec import Settings
from titofuzz.engine.run import Run
from titofuzz.errors import LoadError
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


def behaviour(model, cases):
    masks = [
        model.apply(case, return_dict=True, return_assistant_tokens_mask=True)["assistant_masks"]
        for case in cases[::8]
        if model.templates["default"].has_generation_tags and model.render(case).text
    ]
    return [model.render(case, prompt).text for case in cases for prompt in (False, True)], masks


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
    return original, cases, chosen


def findings_by_model(specs, settings, stored=None):
    found = defaultdict(set)
    for result, finding in Run(specs, settings, stored).finish().findings("warning"):
        found[result.model].add(finding.id)
    return found


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--templates", type=int, default=24, help="drawn at random from templates/trl")
    parser.add_argument("--mutants", type=int, default=9, help="for each template")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder to leave the mutants in")
    arguments = parser.parse_args()
    chance, peers = random.Random(arguments.seed), installed_peers()
    paths = chance.sample(sorted((arguments.data / "templates/trl").glob("*.jinja")), arguments.templates)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(exist_ok=True)
        families = {path: sample_mutants(path, arguments.mutants, folder, chance) for path in paths}
        specs = [resolve(str(file)) for path, (_, _, chosen) in families.items() for file in (path, *chosen)]
        ours = findings_by_model(specs, Settings())
        # The judge is needed only where the default search found nothing new.
        doubtful = {
            file.stem: cases
            for path, (_, cases, chosen) in families.items()
            if (missed := [file for file in chosen if not ours[file.stem] - ours[path.stem]])
            for file in (path, *missed)
        }
        deeper = Settings(seed=arguments.seed + 1, examples=600)
        judged = findings_by_model([spec for spec in specs if spec.name in doubtful], deeper, doubtful)

    seeded, breaking, caught, missed = Counter(), Counter(), defaultdict(Counter), []
    for path, (original, _, chosen) in families.items():
        before = {name: peer(path.read_text(encoding="utf-8"), original.tokenizer) for name, peer in peers.items()}
        for file, mutant in chosen.items():
            catchers = [name for name, peer in peers.items() if peer(mutant.source, original.tokenizer) - before[name]]
            catchers += ["titofuzz"] * bool(ours[file.stem] - ours[path.stem])
            evidence = sorted(judged[file.stem] - judged[path.stem] - ours[path.stem])
            breaks = "titofuzz" in catchers or bool(evidence)
            seeded[mutant.operator] += 1
            breaking[mutant.operator] += breaks
            for name in catchers:
                caught[name].update({"of all": 1, "of those that break a property": int(breaks)})
            if "titofuzz" not in catchers:
                missed.append(
                    f"{file.stem}, line {mutant.line}, {mutant.operator}; judge: {evidence}; peers: {catchers}"
                )
    figures = {"templates": len(paths), "mutants": seeded.total(), "break a property": breaking.total()}
    by_operator = {operator: f"{breaking[operator]} of {count} break" for operator, count in seeded.items()}
    write_figures("mutation", figures | {"caught": caught, "by operator": by_operator, "not caught": missed})


if __name__ == "__main__":
    main()
