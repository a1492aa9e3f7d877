"""One run over a zoo."""

import platform
from collections import defaultdict
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from titofuzz.data.baseline import Review
from titofuzz.data.case import Case
from titofuzz.data.engine_choice import parse_engine, without_credentials
from titofuzz.data.finding import Finding
from titofuzz.data.report import FORMAT, BaselineChange, ModelRecord, Report, Result
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.draws import Draw
from titofuzz.engine.job import CheckModel
from titofuzz.engine.pool import Pool, WorkerDiedError, default_jobs
from titofuzz.engine.processes import DRAWING
from titofuzz.errors import TitofuzzError, UsageError, WithheldError
from titofuzz.plugins import import_paths, make_importable
from titofuzz.properties import Property, select_properties
from titofuzz.reports.baseline import read_baseline
from titofuzz.reports.baseline_comparison import Comparison
from titofuzz.reports.merging import joined
from titofuzz.reports.own_code import replay_options

_LIBRARIES = ("titofuzz", "transformers", "tokenizers", "jinja2", "hypothesis")
_TESTED_BY = {
    "bridge": "rollout",
    "mask": "mask",
    "parser": "call-roundtrip",
    "weights": "tokenizer-config",
    "engine": "parity",
}


class Found(NamedTuple):
    """A first sight of a cause. The model's final results may hold a smaller example in its place."""

    model: str
    property: str
    finding: Finding


class Finished(NamedTuple):
    record: ModelRecord
    results: list[Result]
    changes: list[BaselineChange]
    cut_short: bool = False


def drawn_afresh(settings: Settings) -> bytes:
    """The pickled sketches for these settings, from a process that has imported nothing of the user's."""
    with Pool(1, preload=DRAWING) as pool:
        sketches: bytes = pool.call(Draw(settings.seed, settings.examples))
        return sketches


class Run:
    """Iterate over `events()`, then take `report()`. Taken early, the report is marked as partial."""

    def __init__(
        self,
        specs: Sequence[ModelSpec],
        settings: Settings,
        stored: Mapping[str, Sequence[Case]] | None = None,
        *,
        search: bool = True,
        baseline: Path | None = None,
        cells: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        """By model name, `stored` holds cases to check first and `cells` narrows the properties.

        Without `search`, the stored cases are all that is checked.
        """
        self.specs, self.settings, self.stored, self.search = specs, settings, stored or {}, search
        self.properties, self._cells = select_properties(settings.properties), cells
        self.baseline = baseline
        self.comparison = Comparison(read_baseline(baseline), library_versions(), baseline) if baseline else None
        self._finished: dict[str, Finished] = {}
        self._sighted: dict[str, list[Found]] = defaultdict(list)
        _check_engines(specs, settings)
        if any(
            isinstance(it, str) and ":" in it
            for spec in specs
            for it in (spec.bridge, spec.mask, spec.parser, spec.engine)
        ):
            make_importable(Path.cwd())

    def events(
        self, specs: Sequence[ModelSpec] | None = None, pool: Pool | None = None
    ) -> Generator[Found | Finished, None, None]:
        """A caller that learns one at a time which models are wanted passes each in turn, with a pool that it keeps."""
        specs = self.specs if specs is None else specs
        if not specs:
            return
        cores = self.settings.jobs or default_jobs()
        jobs = min(cores, len(self.specs))
        share = self.settings.time and self.settings.time / -(-len(self.specs) // jobs)
        settings = replace(self.settings, time=share, spare_core=cores >= 2 * jobs)
        with nullcontext(pool) if pool else Pool(jobs) as workers:
            for number, kind, payload in workers.run(self._task(spec, settings) for spec in specs):
                spec = specs[number]
                if kind == "news":
                    self._sighted[spec.name].append(Found(spec.name, *payload))
                    yield self._sighted[spec.name][-1]
                    continue
                if kind == "done":
                    finished = self._compared(replace(payload.record, spec=spec), payload.results, payload.review)
                else:
                    finished = self._unchecked(spec, payload)
                self._finished[spec.name] = finished
                self._sighted.pop(spec.name, None)
                yield finished

    def finish(self) -> Report:
        for _ in self.events():
            pass
        return self.report()

    def report(self, outcomes: Sequence[Finished] | None = None) -> Report:
        """On the whole run, or on some outcomes of it."""
        if outcomes is None:
            outcomes = [self._finished.get(it.name) or self._unchecked(it) for it in self.specs]
        own = [it.check for it in self.properties if not it.check.__module__.startswith("titofuzz.")]
        functions = [getattr(it.record.spec, key) for it in outcomes for key in ("bridge", "mask", "parser")]
        changes = self.comparison.of_libraries() if self.comparison else []
        report = Report(
            FORMAT,
            self.settings.seed,
            library_versions(),
            [result for outcome in outcomes for result in outcome.results],
            [outcome.record for outcome in outcomes],
            list(self.settings.uses),
            plugins=sorted({check.__module__ for check in own}),
            import_paths=import_paths([*own, *filter(callable, functions)]),
            baseline=str(self.baseline) if self.baseline else None,
            baseline_changes=changes + [change for outcome in outcomes for change in outcome.changes],
            definitions={it.name: it.definition for it in self.properties},
            partial=any(outcome.cut_short for outcome in outcomes),
            examples=self.settings.examples,
            time=self.settings.time,
        )
        return joined([report])

    @cached_property
    def _sketches(self) -> bytes:
        return drawn_afresh(self.settings)

    def _properties_of(self, spec: ModelSpec) -> list[Property]:
        chosen = properties_for(spec, self.properties)
        return [it for it in chosen if self._cells is None or it.name in self._cells[spec.name]]

    def _task(self, spec: ModelSpec, settings: Settings) -> CheckModel:
        return CheckModel(
            spec,
            self._properties_of(spec),
            settings,
            self._sketches if self.search else None,
            self.stored.get(spec.name, ()),
            self.comparison.known(spec.name) if self.comparison else None,
            bool(self.comparison and self.comparison.is_upgraded(spec.name)),
        )

    def _compared(self, record: ModelRecord, results: list[Result], review: Review | None = None) -> Finished:
        record = replace(record, spec=replace(record.spec, engine=without_credentials(record.spec.engine)))
        results = [self._with_replay_options(record.spec, result) for result in results]
        if not self.comparison:
            return Finished(record, results, [])
        results, changes = self.comparison.of_model(record, results, review)
        if not self.settings.properties:
            names = [it.name for it in properties_for(record.spec, self.properties)]
            changes += self.comparison.of_missing_properties(record.spec.name, names)
        return Finished(record, results, changes)

    def _with_replay_options(self, spec: ModelSpec, result: Result) -> Result:
        check = next(it.check for it in self.properties if it.name == result.property)
        options = replay_options(spec, result.property, check)
        return replace(result, findings=[replace(it, replay_options=options) for it in result.findings])

    def _unchecked(self, spec: ModelSpec, error: TitofuzzError | None = None) -> Finished:
        """What was found before the end came is confirmed already, so it is kept."""
        reason, sighted = str(error or "the run was cut short"), self._sighted.get(spec.name, [])
        results = []
        for property in self._properties_of(spec):
            findings = {it.finding.id: it.finding for it in sighted if it.property == property.name}
            results.append(Result(spec.name, property.name, "unchecked", 0, reason, list(findings.values())))
        record = ModelRecord(spec, error=reason, skipped=spec.optional and isinstance(error, WithheldError))
        finished = self._compared(record, results)
        if error is None:  # Whoever stops a run does not need each waiting model listed as a regression.
            return finished._replace(changes=[], cut_short=True)
        return finished._replace(cut_short=isinstance(error, WorkerDiedError))


def properties_for(spec: ModelSpec, properties: Sequence[Property]) -> list[Property]:
    """A model that was given no engine has no cell for one."""
    return [it for it in properties if spec.engine or it.name != _TESTED_BY["engine"]]


def _check_engines(specs: Sequence[ModelSpec], settings: Settings) -> None:
    for spec in specs:
        if isinstance(spec.engine, str):
            parse_engine(spec.engine)
    is_named = _TESTED_BY["engine"] in map(str.lower, settings.properties)
    if is_named and specs and not any(spec.engine or spec.problem for spec in specs):
        raise UsageError(f"the property {_TESTED_BY['engine']} needs an engine, such as --engine llama.cpp")


def require_tested(options: Mapping[str, Any], properties: Sequence[Property]) -> None:
    """A run that was handed a function, and never called it, must not come out green."""
    for option, tester in _TESTED_BY.items():
        if options.get(option) and all(it.name != tester for it in properties):
            raise UsageError(f"the {option} option needs the property {tester}, which is not among those chosen")


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}
