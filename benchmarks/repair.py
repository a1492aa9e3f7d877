"""Fixes real templates, and has an oracle on plain transformers judge the results.

By default it takes the stock templates that TRL patches by hand, and compares masks with those patches too.
"""

import random
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from common import parser_for, write_figures
from repair_oracle import Template, judge, mask_differences, native_form

import titofuzz
from titofuzz.repair.editing import edit
from titofuzz.repair.names import chosen_repairs


def processor_seconds(*words):
    """Of a command and its workers."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, "-m", "titofuzz", *map(str, words)], capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done


def by_command(path, figures):
    with tempfile.TemporaryDirectory() as out:
        fixing, done = processor_seconds("fix", path, "-o", out)
        checking, _ = processor_seconds("check", path)
        figures["time against check"].append(round(fixing / checking, 2))
        figures["exit statuses"].append(done.returncode)
        figures["dropped by the proof"] += (
            f"{path.stem}: {it}" for it in done.stdout.split("\n") if "was dropped" in it
        )
        written = Path(out, "chat_template.jinja")
        return (written if written.exists() else path).read_text(encoding="utf-8")


def by_screen(path, _):
    return edit(titofuzz.load_model(path), chosen_repairs(), {}).text


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--hub", action="store_true", help="take the hub's templates")
    parser.add_argument("--sample", type=int, metavar="N", help="only so many, drawn with the seed")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="leave out the first so many of the draw")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-proof", action="store_true", help="judge the screened edits, at a tenth of the cost")
    arguments = parser.parse_args()
    folder = arguments.data / "templates" / ("hub" if arguments.hub else "trl")
    patched = {it.with_stem(it.stem.removesuffix("_training")): it for it in folder.glob("*_training.jinja")}
    paths = sorted(folder.glob("*.jinja") if arguments.hub else patched, key=lambda it: it.stem)
    random.Random(arguments.seed).shuffle(paths)
    paths = paths[arguments.skip :][: arguments.sample]

    figures, faults, differences = defaultdict(list), {}, defaultdict(set)
    for path in paths:
        old = path.read_text(encoding="utf-8")
        if native_form(Template(old)) is None:
            continue
        new = (by_screen if arguments.no_proof else by_command)(path, figures)
        found = judge(old, new, arguments.seed + 1)
        figures["added"].append(len(new) - len(old))
        figures["judged"].append(found)
        if wrong := {name: it[0] for name in ("masks", "prefix", "prompts") if (it := getattr(found, name))}:
            faults[path.stem] = wrong
        if path in patched:
            for difference in mask_differences(old, new, patched[path].read_text(encoding="utf-8"), arguments.seed):
                differences[" ".join(map(repr, difference))].add(path.stem)

    judged = figures.pop("judged")
    summary = {
        "templates": len(paths),
        "that hold a chat": len(judged),
        "right masks and a kept tool prefix": sum(not (it.masks or it.prefix) for it in judged),
        "with a changed sound prompt": sum(bool(it.prompts) for it in judged),
        "replies masked": sum(it.turns for it in judged),
        "sound renders compared": sum(it.sound_prompts for it in judged),
        "median characters added": statistics.median(figures.pop("added")),
    }
    if not arguments.no_proof:
        summary["median time against check"] = statistics.median(figures["time against check"])
    rest = {"faults": faults, "masks against TRL's": {key: sorted(it) for key, it in sorted(differences.items())}}
    write_figures(f"repair-{folder.name}{'-screened' * arguments.no_proof}", summary | figures | rest)


if __name__ == "__main__":
    main()
