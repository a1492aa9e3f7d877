"""One run over a zoo."""

import pickle
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import NamedTuple

from titofuzz.data.case import Case
from titofuzz.data.finding import Finding
from titofuzz.data.report import FORMAT, ModelRecord, Report, Result
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.draws import draw_sketches
from titofuzz.engine.job import CheckModel
from titofuzz.engine.pool import Pool, default_jobs
from titofuzz.engine.worker import Link
from titofuzz.errors import UnreachableError
from titofuzz.properties import select_properties

_LIBRARIES = ("titofuzz", "transformers", "tokenizers", "jinja2", "hypothesis")


class Found(NamedTuple):
    """A first sight of a cause. The model's final results may hold a smaller example in its place."""

    model: str
    property: str
    finding: Finding


class Finished(NamedTuple):
    record: ModelRecord
    results: list[Result]


@dataclass(frozen=True)
class _Draw:
    settings: Settings

    def __call__(self, _: Link) -> bytes:
        return pickle.dumps(draw_sketches(self.settings.seed, self.settings.examples))


class Run:
    """Iterate over `events()`, then take `report()`. Taken early, the report is marked as partial."""

    def __init__(
        self,
        specs: Sequence[ModelSpec],
        settings: Settings,
        stored: Mapping[str, Sequence[Case]] | None = None,
        *,
        search: bool = True,
    ) -> None:
        """`stored` holds cases to check first, by model name. Without `search`, they are all that is checked."""
        self.specs, self.settings, self.stored, self.search = specs, settings, stored or {}, search
        self.properties = select_properties(settings.properties)
        self._finished: dict[str, Finished] = {}

    def events(self) -> Iterator[Found | Finished]:
        jobs = max(1, min(self.settings.jobs or default_jobs(), len(self.specs)))
        share = self.settings.time and self.settings.time / -(-len(self.specs) // jobs)
        settings = replace(self.settings, time=share)
        with Pool(jobs) as pool:
            sketches = self._draw() if self.search else None
            tasks = (
                CheckModel(it, self.properties, settings, sketches, self.stored.get(it.name, ())) for it in self.specs
            )
            for number, kind, payload in pool.run(tasks):
                spec = self.specs[number]
                if kind == "news":
                    yield Found(spec.name, *payload)
                    continue
                if kind == "done":
                    finished = Finished(replace(payload[0], spec=spec), payload[1])
                else:
                    finished = self._unchecked(
                        spec, str(payload), spec.optional and isinstance(payload, UnreachableError)
                    )
                self._finished[spec.name] = finished
                yield finished

    def finish(self) -> Report:
        for _ in self.events():
            pass
        return self.report()

    def report(self) -> Report:
        outcomes = [self._finished.get(it.name) or self._unchecked(it, "the run was cut short") for it in self.specs]
        return Report(
            FORMAT,
            self.settings.seed,
            library_versions(),
            [result for outcome in outcomes for result in outcome.results],
            [outcome.record for outcome in outcomes],
            list(self.settings.uses),
            plugins=sorted(
                {it.check.__module__ for it in self.properties if not it.check.__module__.startswith("titofuzz.")}
            ),
            partial=len(self._finished) < len(self.specs),
        )

    def _draw(self) -> bytes:
        with Pool(1, preload="pass") as pool:
            sketches: bytes = pool.call(_Draw(self.settings))
            return sketches

    def _unchecked(self, spec: ModelSpec, reason: str, skipped: bool = False) -> Finished:
        results = [Result(spec.name, it.name, "unchecked", reason=reason) for it in self.properties]
        return Finished(ModelRecord(spec, error=reason, skipped=skipped), results)


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}
