"""Runs a zoo under pytest: one test per model and property.

pytest loads this module in every project where titofuzz is installed, so the rest is imported only once a zoo turns up.
"""

import os
import re
import tomllib
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_OPTIONS = {
    "seed": ("N", "the seed of the search (default: 0)"),
    "examples": ("N", "give each test at least this many cases (default: 300)"),
    "time": ("SECONDS", "fuzz for this long"),
    "jobs": ("N", "worker processes (default: one per core, or one per xdist worker)"),
    "for": ("USES", "the uses whose faults are errors: any of sft, rl, tools, serving (default: rl,sft)"),
    "fail-on": ("LEVEL", "fail a test from error (default), warning or note up"),
    "corpus": ("DIR", "keep cases that reach new branches here"),
    "parser": ("PARSER", "test this parser of tool calls, for every model"),
    "engine": ("ENGINE", "compare this serving engine with transformers, for every model"),
    "baseline": ("FILE", "known findings (default: the zoo's baseline)"),
    **{name.lower(): ("FILE", f"write the report as {name}") for name in ("JSON", "HTML", "Markdown")},
}
_PASSED_OVER = pytest.StashKey[list[Path]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("titofuzz", "titofuzz (the options of `titofuzz check`, for the tests in zoo.toml)")
    for name, (metavar, words) in _OPTIONS.items():
        group.addoption(f"--titofuzz-{name}", metavar=metavar, help=words)
    group.addoption("--titofuzz-no-baseline", action="store_true", help="treat every finding as new")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "titofuzz: a property of a model in a zoo")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Listener())


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Finds zoo.toml. One with a longer name, such as nightly-zoo.toml, has to be named on the command line."""
    is_named = file_path.suffix == ".toml" and "zoo" in file_path.stem and parent.session.isinitpath(file_path)
    if not is_named and file_path.name != "zoo.toml":
        return None
    if not is_named and not _is_ours(file_path):
        parent.config.stash.setdefault(_PASSED_OVER, []).append(file_path)
        return None
    from titofuzz.pytest_plugin.collection import ZooFile

    return ZooFile.from_parent(parent, path=file_path)


def _is_ours(path: Path) -> bool:
    """Other projects have a zoo.toml too. Ours is known by naming a model, however wrong the rest of it is."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return True
    try:
        models = _under(tomllib.loads(text), "models")
    except tomllib.TOMLDecodeError:
        return bool(re.search(r"(?m)^[ \t\[]*models\b", text))
    entries = models.values() if isinstance(models, dict) else ()
    sources = [_under(entry, "source") if isinstance(entry, dict) else entry for entry in entries]
    return bool(re.search(r"builtin:|\.jinja", text)) or any(
        re.fullmatch(r"[^:\s]*/[^:]*|[A-Z]:\\.*", source) or os.path.exists(path.parent / source)
        for source in sources
        if source and isinstance(source, str)
    )


def _under(table: dict[str, Any], key: str) -> Any:
    """A misspelt key counts, so that a slip in a zoo is an error and not a green run."""
    from difflib import get_close_matches

    values = {name.lower(): value for name, value in table.items()}
    return next((values[name] for name in get_close_matches(key, values, cutoff=0.8)), None)


def pytest_report_collectionfinish(config: pytest.Config) -> list[str]:
    return [
        f"titofuzz: {os.path.relpath(path)} names no model that titofuzz can check, so it is not collected"
        for path in config.stash.get(_PASSED_OVER, [])
    ]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and (cell := getattr(item, "titofuzz_cell", None)):
        report.titofuzz = cell  # type: ignore[attr-defined]
    return report


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_make_scheduler(config: pytest.Config, log: Any) -> Generator[None, Any, Any]:
    from titofuzz.pytest_plugin.scheduling import keeping_models_together

    return keeping_models_together((yield), config, log)


class _Listener:
    """Cells travel on pytest's own test reports, so they get here from xdist's workers too."""

    def __init__(self) -> None:
        self._cells: list[str] = []
        self._summary: Any = None
        self._is_idle = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if cell := getattr(report, "titofuzz", None):
            self._cells.append(cell)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._cells:
            from titofuzz.pytest_plugin.summary import Summary

            self._summary = Summary(session, self._cells)
            self._summary.save()
            self._is_idle = not session.exitstatus and not any(it.asserted for it in self._summary.report.results)
            if self._is_idle:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary:
            self._summary.show(terminalreporter)
        if self._is_idle:
            terminalreporter.line("titofuzz: the run fails, because none of its tests checked anything", red=True)
