"""The run behind a zoo's tests."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest

from titofuzz.cli.settings import baseline_of, settings_of
from titofuzz.cli.verdict import check_outputs
from titofuzz.data.engine_choice import parse_engine
from titofuzz.data.parser_choice import check_parser
from titofuzz.data.report import BaselineChange, Report
from titofuzz.engine.pool import Pool
from titofuzz.engine.run import Finished, Found, Run
from titofuzz.models.zoo import read_zoo
from titofuzz.plugins import import_plugins
from titofuzz.pytest_plugin.options import read_options
from titofuzz.reports.baseline import read_baseline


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
