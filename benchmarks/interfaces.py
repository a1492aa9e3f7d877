"""Times fix, audit, diff, parity and the helpers through each interface, on a small input and on ten times as much.

The seed draws the model, the templates, the edits and the texts. Without --seed it is new on every run. Name parts to
run only those. Commands and Python programs are timed as whole processes, and the helpers in this one.
"""

import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from functools import cached_property, partial
from pathlib import Path

from audit import Writer, measure, write
from common import parser_for, write_figures
from helpers_speed import TOOLS, Episodes, prose
from mutants import mutants_of
from repair_oracle import Template, native_form

import titofuzz
from titofuzz.data.messages import say

TIMES = 10
SMALL_TEMPLATE = range(500, 1_000)
"""Characters. The median template has about 2,500."""
ROWS, MESSAGES, ROUNDS, MODELS_IN_REPORT = 1_000, 20, 10, 20

_LOAD = (
    "import sys, titofuzz\nfrom transformers import AutoTokenizer\nours = AutoTokenizer.from_pretrained(sys.argv[1])\n"
)
_FIX = f"""{_LOAD}try:
    titofuzz.training_template(ours, chat_template=open(sys.argv[2], encoding="utf-8").read())
except titofuzz.RemedyError:  # It has done the work by then, and the command exits with 1.
    pass"""
_AUDIT = f"""{_LOAD}import json
sys.exit(titofuzz.audit(ours, map(json.loads, open(sys.argv[2], encoding="utf-8"))).exit_status())"""
_PARITY = """import sys, titofuzz
sys.exit(titofuzz.check(sys.argv[1], properties="parity", engine="llama.cpp").exit_status())"""


class Inputs:
    """Each part has its own generator, so a seed gives it the same inputs whichever other parts run."""

    def __init__(self, options, part, folder):
        self.options, self.folder = options, folder
        self.random = random.Random(f"{options.seed} {part}")
        self.run = partial(measure, cwd=folder)
        self.command = partial(self.run, "-m", "titofuzz")

    @cached_property
    def model(self):
        """One of the zoo that writes tool calls."""
        zoo = sorted((self.options.data / "zoo").glob(self.options.model))
        models = map(titofuzz.load_model, random.Random(self.options.seed).sample(zoo, len(zoo)))
        return next(it for it in models if it.dialect.calls.usable and it.dialect.results.usable)

    @cached_property
    def episodes(self):
        episodes = Episodes(prose())
        episodes.place = self.random.randrange(len(episodes.corpus))
        return episodes

    def templates(self, count, times=1):
        """Hub templates that hold a chat."""
        paths = sorted(self.options.data.glob("templates/hub/*.jinja"))
        drawn = []
        for path in self.random.sample(paths, len(paths)):
            source = path.read_text(encoding="utf-8")
            if len(drawn) < count and len(source) // times in SMALL_TEMPLATE and native_form(Template(source)):
                drawn.append(path)
        return drawn

    @cached_property
    def by_length(self):
        return [self.templates(self.options.draws, times) for times in (1, TIMES)]

    def named(self):
        return {"templates": [[it.stem for it in group] for group in self.by_length]}

    def over_lengths(self, time_one):
        return compared(*(median_of(map(time_one, group)) for group in self.by_length))


def median_of(costs):
    costs = list(costs)
    return {name: round(statistics.median(it[name] for it in costs), 2) for name in costs[0]}


def compared(small, large):
    ratios = {name: round(large[name] / small[name], 1) for name in small if small[name]}
    return {"small": small, "large": large, "large / small": ratios}


def over_sizes(time_one, size):
    return compared(time_one(size), time_one(size * TIMES))


def fix(inputs):
    def by_command(source):
        with tempfile.TemporaryDirectory() as out:
            return inputs.command("fix", source, "-o", out, statuses=(0, 1, 3))

    def of_folder(count):
        (folder := inputs.folder / f"{count}-templates").mkdir()
        for path in inputs.templates(count):
            shutil.copy(path, folder)
        return by_command(folder)

    source = inputs.model.spec.source
    yield from (inputs.named() | {"tokenizer in Python": inputs.model.spec.name}).items()
    yield "command line, a longer template", inputs.over_lengths(by_command)
    yield "command line, more templates", over_sizes(of_folder, 1)
    yield "Python, a longer template", inputs.over_lengths(partial(inputs.run, "-c", _FIX, source))


def audit(inputs):
    source, text = inputs.model.spec.source, inputs.episodes.text
    writer = Writer(inputs.model, inputs.random.random())

    def chat(messages):
        roles = ("user", "assistant") * (messages // 2)
        return {"messages": [say(role, text(inputs.random.randint(20, 900))) for role in roles]}

    def mixed(count):
        """Short chats, chats of real prose and tool rounds. One row in a hundred has a typed stop token."""
        makers = partial(writer.chat, 2, 10), partial(chat, 4), partial(writer.agent, 4, 40)
        rows = (make() for make in inputs.random.choices(makers, (6, 3, 1), k=count))
        return (writer.spoiled(it) if inputs.random.random() < 0.01 else it for it in rows)

    def long(messages):
        return [writer.spoiled(chat(messages), inputs.random.randrange(messages)), *map(chat, [messages] * 2)]

    ways = {
        "command line": partial(inputs.command, "audit", source),
        "command line with --repair": partial(inputs.command, "audit", "--repair", "repaired.jsonl", source),
        "Python": partial(inputs.run, "-c", _AUDIT, source),
    }
    yield "model", inputs.model.spec.name
    for name, rows, size in ((f"{ROWS:,} rows", mixed, ROWS), (f"3 rows of {MESSAGES} messages", long, MESSAGES)):
        files = [write(inputs.folder / f"{it}.jsonl", rows(it)) for it in (size, size * TIMES)]
        yield from ((f"{way}, {name}", compared(*map(run, files))) for way, run in ways.items())


def diff(inputs):
    def against(edit, path):
        (edited := inputs.folder / "edited.jinja").write_text(edit(path.read_text(encoding="utf-8")), encoding="utf-8")
        return inputs.command("diff", path, edited)

    def seeded(source):
        return inputs.random.choice(list(mutants_of(source))).source

    def of_reports(count):
        """Each model of both reports is a copy of one that was really checked."""
        for name, report in zip(("old.json", "new.json"), reports, strict=True):
            results = [it | {"model": f"m{n}"} for n in range(count) for it in report["results"]]
            models = [it | {"spec": it["spec"] | {"name": f"m{n}"}} for n in range(count) for it in report["models"]]
            (inputs.folder / name).write_text(json.dumps(report | {"results": results, "models": models}))
        return inputs.command("diff", "old.json", "new.json", statuses=(0, 1, 3))

    def checked(path):
        inputs.command("check", path, "--examples", 20, "--json", "report.json", statuses=(0, 1, 3))
        return json.loads((inputs.folder / "report.json").read_text(encoding="utf-8"))

    reports = list(map(checked, inputs.templates(2)))
    yield from inputs.named().items()
    yield "command line, one edit in a longer template", inputs.over_lengths(partial(against, seeded))
    yield "command line, only a comment added", inputs.over_lengths(partial(against, "{# a comment #}{{ '' }}".__add__))
    yield f"command line, reports of {MODELS_IN_REPORT} models", over_sizes(of_reports, MODELS_IN_REPORT)


def parity(inputs):
    def by_pytest(path):
        (inputs.folder / "zoo.toml").write_text(f"[models.it]\nsource = {json.dumps(str(path))}\n")
        return inputs.run("-m", "pytest", "zoo.toml", "-k", "parity", "--titofuzz-engine", "llama.cpp")

    if not shutil.which("llama-server"):
        yield "not measured", "llama-server is not on the PATH"
        return
    by_command = partial(inputs.command, "check", "--engine", "llama.cpp", "-p", "parity", "--")
    yield from inputs.named().items()
    yield "command line, a longer template", inputs.over_lengths(by_command)
    yield "pytest, a longer template", inputs.over_lengths(by_pytest)
    yield "Python, a longer template", inputs.over_lengths(partial(inputs.run, "-c", _PARITY))


def helpers(inputs):
    """`turn_samples` gives every reply its whole prompt, so ten times the rounds are a hundred times the ids."""
    tokenizer, reasons = inputs.model.tokenizer, inputs.model.dialect.reasoning.usable

    def history(rounds):
        messages = inputs.episodes.history(rounds)
        return [{key: it[key] for key in it if reasons or key != "reasoning_content"} for it in messages]

    def prepared_bridge(messages):
        ((ids, _),) = titofuzz.turn_samples(tokenizer, messages[:-1], TOOLS, train="last")
        return partial(titofuzz.bridge, tokenizer, messages[:-1], ids, messages[-1:], TOOLS, raise_on_decline=True)

    def prepared_rollout(messages):
        ((ids, mask),) = titofuzz.turn_samples(tokenizer, messages[:2], TOOLS)

        def episode():
            rollout = titofuzz.Rollout(tokenizer, messages[:1], TOOLS)
            for reply, result in zip(messages[1::2], messages[2::2], strict=True):
                rollout.add_sample(ids[mask.index(1) :], message=reply)
                rollout.add_messages([result])
            return rollout.samples()

        return episode

    def on_messages(function):
        return lambda messages: partial(function, tokenizer, messages[:-1], TOOLS)

    def milliseconds(prepare, rounds):
        call, wall, cpu = prepare(history(rounds)), time.perf_counter(), time.process_time()
        call()
        return {"ms": 1000 * (time.perf_counter() - wall), "CPU ms": 1000 * (time.process_time() - cpu)}

    def steady(prepare, rounds):
        return median_of(milliseconds(prepare, rounds) for _ in range(5))

    subjects = {
        "apply_chat_template": on_messages(type(tokenizer).apply_chat_template),
        **{it: on_messages(getattr(titofuzz, it)) for it in ("encode", "assistant_mask", "turn_samples")},
        "bridge": prepared_bridge,
        "Rollout": prepared_rollout,
    }
    yield "model", inputs.model.spec.name
    for name, prepare in subjects.items():
        try:
            yield f"{name}, {ROUNDS} tool rounds", over_sizes(partial(steady, prepare), ROUNDS)
        except titofuzz.RemedyError as error:
            yield name, f"refused: {error}"


PARTS = {part.__name__: part for part in (fix, audit, diff, parity, helpers)}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--draws", type=int, default=1, help="templates of each length; their median is given")
    parser.add_argument("--model", default="*", help="a name in the zoo (default: drawn with the seed)")
    options = parser.parse_args()
    options.data = options.data.absolute()
    figures = {"seed": options.seed, "templates of each length": options.draws}
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            for name, figure in PARTS[part](Inputs(options, part, Path(folder))):
                print(f"{part}, {name}: {json.dumps(figure)}", file=sys.stderr)
                figures.setdefault(part, {})[name] = figure
    write_figures("interfaces", figures)


if __name__ == "__main__":
    main()
