"""A zoo file holds models, and a model holds one test per property."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from titofuzz.data.spec import ModelSpec
from titofuzz.engine.run import properties_for
from titofuzz.errors import TitofuzzError
from titofuzz.properties import Property, select_properties
from titofuzz.pytest_plugin.options import given_options
from titofuzz.pytest_plugin.outcome import settle
from titofuzz.pytest_plugin.zoo_run import ZooRun
from titofuzz.reports.json_report import to_text
from titofuzz.reports.text import printable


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
