"""titofuzz replay

A report is data. It says which models to load, but code is run only if the command line or the user's zoo names it.
"""

import os
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from titofuzz.cli.naming import with_template
from titofuzz.data.baseline import KnownFinding, Retest, known_finding
from titofuzz.data.finding import SEVERITIES, Finding
from titofuzz.data.report import Exit, ModelRecord, Report, Result
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.job import ReplayModel
from titofuzz.engine.pool import Pool, default_jobs
from titofuzz.engine.run import library_versions, properties_for
from titofuzz.errors import UsageError
from titofuzz.models.zoo import ZOO_FILE, Zoo, read_zoo
from titofuzz.plugins import import_plugins, make_importable
from titofuzz.properties import Property, select_properties
from titofuzz.reports.json_report import read_named_or_last
from titofuzz.reports.matrix import rows_of
from titofuzz.reports.own_code import SUBJECTS, is_called_by, is_own_code, subjects_of
from titofuzz.reports.terminal import Terminal, make_console
from titofuzz.reports.text import plural, printable_lines


def run(arguments: Namespace) -> Exit:
    report = read_named_or_last(arguments.report)
    chosen = _choose(report, arguments.model, arguments.id)
    if arguments.script:
        if len(chosen) != 1:
            raise UsageError(f"--script needs one finding, and {len(chosen)} match; narrow it with --model and --id")
        script = chosen[0][1].script
        print(printable_lines(script) if sys.stdout.isatty() else script, end="")
        return Exit.CLEAN
    terminal = Terminal(make_console())
    if not chosen:
        terminal.line("The report has no warning or error to replay.")
        gaps = [it for it in report.unchecked() if arguments.model in (None, it.model)]
        if gaps:
            terminal.line(f"It leaves {plural(len(gaps), 'cell')} unchecked.", "magenta")
        return Exit.UNCHECKED if gaps else Exit.CLEAN
    retests = dict(_Replay(report, arguments).retests(chosen))
    remaining, unchecked, fixed = 0, [], []
    for result, finding in sorted(chosen, key=lambda pair: SEVERITIES.index(pair[1].severity)):
        retest, name = retests[result.model, finding.id], f"{result.model}, {finding.id}"
        if shown := retest.standing or (retest.heir and retest.heir.finding) or retest.instead:
            if not retest.standing:
                terminal.line(f"not fixed {name}: its case now shows this", "yellow")
            terminal.finding(result.model, shown, replay=False)
            remaining += 1
        elif retest.doubt:
            unchecked.append(f"unchecked {name}: {retest.doubt}")
        else:
            fixed.append(f"fixed {name}")
    for lines, style in ((fixed, "green"), (unchecked, "magenta")):
        for line in lines:
            terminal.line(line, style)
    tally = f"{len(fixed):,} fixed, {remaining:,} still there" + f", {len(unchecked):,} unchecked" * bool(unchecked)
    terminal.line(f"{plural(len(chosen), 'finding')} replayed: {tally}", "bold")
    if fixed:
        terminal.line("Only the stored cases were tried; `titofuzz check` searches for new ones.", "dim")
    return Exit.FINDINGS if remaining else Exit.UNCHECKED if unchecked else Exit.CLEAN


def _choose(report: Report, model: str | None, prefix: str | None) -> list[tuple[Result, Finding]]:
    """Notes are replayed only when asked for by id."""
    names = [record.spec.name for record in report.models]
    if model and model not in names:
        raise UsageError(f"the report has no model {model!r}{_nearest(model, names)}")
    found = [pair for pair in report.findings("note" if prefix else "warning") if model in (None, pair[0].model)]
    chosen = [pair for pair in found if pair[1].id == prefix] or [
        it for it in found if it[1].id.startswith(prefix or "")
    ]
    if not chosen and prefix:
        raise UsageError(f"no finding's id starts with {prefix!r}{_nearest(prefix, [it.id for _, it in found])}")
    return chosen


def _nearest(name: str, names: list[str]) -> str:
    return "".join(f"; the nearest is {it!r}" for it in get_close_matches(name, names, n=1, cutoff=0))


class _Replay:
    def __init__(self, report: Report, arguments: Namespace) -> None:
        self.report, self.arguments = report, arguments
        self.rows = rows_of(report)
        self.records = {record.spec.name: record for record in report.models}

    @cached_property
    def zoo(self) -> Zoo | None:
        """Read only when it is needed, since ./zoo.toml may have nothing to do with this report."""
        path = self.arguments.zoo or Path(ZOO_FILE)
        zoo = read_zoo(path) if self.arguments.zoo or path.exists() else None
        if zoo:
            make_importable(zoo.path.parent)
        return zoo

    def retests(self, chosen: list[tuple[Result, Finding]]) -> Iterator[tuple[tuple[str, str], Retest]]:
        """By model and id."""
        properties = self._properties({result.property for result, _ in chosen})
        entries: dict[str, list[KnownFinding]] = defaultdict(list)
        for result, finding in chosen:
            if result.model not in self.records:
                raise UsageError("the report does not say where its models came from")
            spec = self.records[result.model].spec
            if doubt := self._unnamed_code(spec, result.property, properties):
                yield (result.model, finding.id), Retest(doubt=doubt)
            else:
                entries[result.model].append(known_finding(finding, result.property, spec.kwargs))
        tasks = [self._task(self.records[model], it, properties) for model, it in entries.items()]
        if not tasks:
            return
        with Pool(min(default_jobs(), len(tasks))) as pool:
            for number, kind, payload in pool.run(tasks):
                task = tasks[number]
                outcomes = payload if kind == "done" else [Retest(doubt=str(payload))] * len(task.chosen)
                yield from zip([(task.spec.name, it.id) for it in task.chosen], outcomes, strict=True)

    def _properties(self, wanted: set[str]) -> list[Property]:
        make_importable(*self.arguments.import_from, Path.cwd())
        import_plugins(self.arguments.plugin)
        if not wanted <= {it.name for it in select_properties()} and self.zoo:
            import_plugins(self.zoo.plugins)
        return select_properties()

    def _unnamed_code(self, spec: ModelSpec, property: str, properties: list[Property]) -> str | None:
        if all(it.name != property for it in properties):
            options = " or ".join(f"--plugin {it}" for it in self.report.plugins)
            advice = f"if you trust the module that registers it, pass {options}"
            return f"there is no property {property} here" + f"; {advice}" * bool(options)
        for key, choice in subjects_of(spec).items():
            if is_called_by(property, key, spec) and not self._subject(spec, key):
                return f"a report cannot choose the code to run; if you trust it, pass --{key} {choice}"
        return None

    def _subject(self, spec: ModelSpec, key: str) -> object:
        """What the user named, or else the report's choice if it is built in or stands in the user's zoo."""
        choice = subjects_of(spec).get(key, "")
        if getattr(self.arguments, key) or not is_own_code(choice):
            return getattr(self.arguments, key) or choice or None
        entries = self.zoo.models if self.zoo else []
        return next((getattr(it, key) for it in entries if subjects_of(it).get(key) == choice), None)

    def _task(self, record: ModelRecord, chosen: list[KnownFinding], properties: list[Property]) -> ReplayModel:
        spec, needed = record.spec, {it.property for it in chosen}
        called = [key for key in SUBJECTS if any(is_called_by(it, key, spec) for it in needed)]
        subjects = {key: self._subject(spec, key) if key in called else None for key in SUBJECTS}
        spec = replace(self._located(spec), **{key: it for key, it in subjects.items() if hasattr(spec, key)})  # type: ignore[arg-type]
        cells = self.rows[spec.name].values()
        return ReplayModel(
            with_template(spec, self.arguments.template),
            properties_for(spec, properties),
            Settings(uses=tuple(self.report.uses or Settings.uses)),
            chosen,
            [known_finding(it, cell.property, spec.kwargs) for cell in cells for it in cell.findings],
            not record.templates or self.report.versions.get("titofuzz") != library_versions()["titofuzz"],
        )

    def _located(self, spec: ModelSpec) -> ModelSpec:
        """A report's paths start from the folder of its run: this one, or else most likely one above the report."""
        folders = [Path.cwd(), *(self.arguments.report.absolute().parents if self.arguments.report else ())]

        def found(key: str) -> str | None:
            path: str | None = getattr(spec, key)
            if not path or not (path.startswith((".", "~")) or os.path.isabs(path)):
                return path
            places = (folder / os.path.expanduser(path) for folder in folders)
            if place := next(filter(Path.exists, places), None):
                return os.path.abspath(place)
            namesakes = [it for it in self.zoo.models if it.name == spec.name] if self.zoo else []
            return (getattr(namesakes[0], key) if namesakes else None) or path

        return replace(spec, source=found("source") or spec.source, template=found("template"))
