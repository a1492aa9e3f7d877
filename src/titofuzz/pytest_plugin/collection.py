"""The tests of a zoo: a file holds models, a model holds a test per property, and one run answers them all."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from titofuzz.cli.settings import baseline_of, settings_of
from titofuzz.cli.verdict import check_outputs
from titofuzz.data.engine_choice import parse_engine
from titofuzz.data.parser_choice import check_parser
from titofuzz.data.report import BaselineChange, Report
from titofuzz.data.spec import ModelSpec
from titofuzz.engine.pool import Pool
from titofuzz.engine.run import Finished, Found, Run, properties_for
from titofuzz.errors import TitofuzzError
from titofuzz.models.zoo import read_zoo
from titofuzz.plugins import import_plugins
from titofuzz.properties import Property, select_properties
from titofuzz.pytest_plugin.options import given_options, read_options
from titofuzz.reports.baseline import read_baseline
from titofuzz.reports.diagnostic import diagnostic
from titofuzz.reports.json_report import to_text
from titofuzz.reports.text import change_remark, printable, replay_command


class ZooFile(pytest.File):
    def collect(self) -> Iterator[pytest.Collector | pytest.Item]:
        self.add_marker("titofuzz")
        self.run: ZooRun | None = None
        try:
            self.run = ZooRun(self.path, self.config)
        except TitofuzzError as error:
            # -k would deselect the failing test, and the run would be green.
            if self.session.isinitpath(self.path) or self.config.option.keyword or given_options(self.config):
                raise self.CollectError(f"titofuzz: {printable(str(error))}") from None
            yield Unreadable.from_parent(self, name="readable", error=error)
            return
        self.config.add_cleanup(self.run.close)
        for spec in self.run.zoo.models:
            yield ZooModel.from_parent(self, name=printable(spec.name), spec=spec)

    def setup(self) -> None:
        """By now -k and the like have had their say."""
        tests = (it for it in self.session.items if isinstance(it, ZooTest) and it.file is self)
        if self.run:
            self.run.select([(test.model, test.property.name) for test in tests])


class Unreadable(pytest.Item):
    """Fails in place of a zoo's tests. An error in collection would keep the project's other tests from running."""

    def __init__(self, *, error: TitofuzzError, **options: Any) -> None:
        super().__init__(**options)
        self.error = error

    def runtest(self) -> None:
        pytest.fail(f"titofuzz: {printable(str(self.error))}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name


class ZooModel(pytest.Collector):
    def __init__(self, *, spec: ModelSpec, **options: Any) -> None:
        super().__init__(**options)
        self.spec = spec

    def collect(self) -> Iterator[pytest.Item]:
        for property in properties_for(self.spec, select_properties()):
            yield ZooTest.from_parent(self, name=property.name, model=self.spec.name, property=property)


class ZooTest(pytest.Item):
    def __init__(self, *, model: str, property: Property, **options: Any) -> None:
        super().__init__(**options)
        file = self.getparent(ZooFile)
        assert file is not None
        self.file, self.model, self.property = file, model, property
        self.titofuzz_cell: str | None = None
        """This test's part of the report, as JSON."""
        self.extra_keyword_matches.add(property.family)

    def runtest(self) -> None:
        run = self.file.run
        assert run is not None
        cell = run.cell(self.model, self.property.name)
        self.titofuzz_cell = to_text(cell)
        settle(cell, run.options, is_first=run.is_first(self.model, self.property.name))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, TitofuzzError):
            return f"titofuzz: {printable(str(excinfo.value))}"
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, printable(f"{self.model}: {self.property.name}")


class ZooRun:
    """All selected models are searched side by side, as on the command line, while each test waits for its own.

    An xdist worker is not told which models it will get, so it searches each as its first test arrives.
    """

    def __init__(self, path: Path, config: pytest.Config) -> None:
        self.options = read_options(config)
        self.zoo = read_zoo(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
        if self.options.engine:
            parse_engine(self.options.engine)
            self.zoo = replace(self.zoo, models=[replace(it, engine=self.options.engine) for it in self.zoo.models])
        if self.options.parser:
            check_parser(self.options.parser)
            self.zoo = replace(self.zoo, models=[replace(it, parser=self.options.parser) for it in self.zoo.models])
        import_plugins(self.zoo.plugins, path.parent)
        self._baseline = baseline_of(self.options, self.zoo)
        if self._baseline:
            read_baseline(self._baseline)  # A damaged one is then one error, and not one for each test.
        check_outputs(self.options, [self._baseline, path])
        self._one_at_a_time = hasattr(config, "workerinput")
        self._cells: dict[str, list[str]] = defaultdict(list)
        self._finished: dict[str, Finished] = {}
        self._resources = ExitStack()
        self._events: Iterator[Found | Finished] | None = None
        self._pool: Pool | None = None

    def select(self, cells: Sequence[tuple[str, str]]) -> None:
        if self._cells:
            return
        for model, property in cells:
            self._cells[model].append(property)
        specs = {spec.name: spec for spec in self.zoo.models}
        selected = [specs[model] for model in self._cells]
        self._run = Run(selected, settings_of(self.options), baseline=self._baseline, cells=self._cells)
        if not self._one_at_a_time:
            self._events = self._resources.enter_context(closing(self._run.events()))

    def is_first(self, model: str, property: str) -> bool:
        return self._cells[model][0] == property

    def cell(self, model: str, property: str) -> Report:
        """A report on one cell. What concerns the whole model, or the whole zoo, goes with its first test."""
        finished = self._wait_for(model)
        is_first, properties = self.is_first(model, property), [it.name for it in self._run.properties]

        def belongs(change: BaselineChange) -> bool:
            return change.property == property or (is_first and change.property not in properties)

        changes = list(filter(belongs, finished.changes))
        if self._run.comparison and is_first and model == self._run.specs[0].name:
            changes += self._run.comparison.of_missing_models([spec.name for spec in self.zoo.models])
        results = [result for result in finished.results if result.property == property]
        return self._run.report([finished._replace(results=results, changes=changes)])

    def close(self) -> None:
        self._resources.close()

    def _wait_for(self, model: str) -> Finished:
        if model not in self._finished:
            try:
                self._advance_to(model)
            except BaseException:
                # Such as another plugin's time-out. The workers are in mid-task, so later models get fresh ones.
                self.close()
                self._events = self._pool = None
                raise
        return self._finished[model]

    def _advance_to(self, model: str) -> None:
        if not self._events:
            self._pool = self._pool or self._resources.enter_context(Pool(1))
        for event in self._events or self._run.events([it for it in self._run.specs if it.name == model], self._pool):
            if isinstance(event, Finished):
                self._finished[event.record.spec.name] = event
                if model in self._finished:
                    return


def settle(cell: Report, options: Namespace, is_first: bool) -> None:
    """A model that cannot be loaded fails its first test only, and so gives one message and not sixteen."""
    (result,), (record,) = cell.results, cell.models
    serious = [finding for _, finding in cell.findings(options.fail_on)]
    problems = [
        diagnostic(result.model, it, replay_command(result.model, it.id, options.json and str(options.json))).plain
        for it in serious
        if not it.known
    ]
    if result.status == "unchecked" and not (record.skipped or result.known) and (is_first or not record.error):
        problems.append(printable(f"unchecked {result.model}: {result.reason}"))
    for change in cell.baseline_changes:
        is_said_above = result.status == "unchecked" and change.model == result.model and not change.topic
        if change.kind == "regressed" and not is_said_above:
            problems.append(printable(f"regressed {change_remark(change)}"))
            problems += [diagnostic(change.model, change.example, heading="format").plain] if change.example else []
    if problems:
        pytest.fail("\n\n".join(problems), pytrace=False)
    if not result.asserted:
        raise pytest.skip.Exception(
            printable(f"{result.model}: {result.status.replace('-', ' ')}: {result.reason}"), _use_item_location=True
        )
    if serious:
        reasons = (it.summary + (f" ({it.known_reason})" if it.known_reason else "") for it in serious)
        pytest.xfail(printable("; ".join(dict.fromkeys(reasons))))
