"""One comparison of two models, in a worker process."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass

from titofuzz.data.changes import ASPECTS
from titofuzz.data.report import FORMAT, ModelRecord, Report, Result
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.diff.pair import load_pair
from titofuzz.engine.diff.search import DiffSearch
from titofuzz.engine.draws import Draw
from titofuzz.engine.job import load_guarded, record_of
from titofuzz.engine.pool import LOADING_SECONDS, Pool
from titofuzz.engine.processes import DRAWING
from titofuzz.engine.run import library_versions
from titofuzz.engine.worker import Link
from titofuzz.errors import LoadError, TitofuzzError
from titofuzz.models.model import Model


@dataclass(frozen=True)
class _Compare:
    old: ModelSpec
    new: ModelSpec
    host: ModelSpec | None
    aspects: Sequence[str]
    settings: Settings
    sketches: bytes

    def __call__(self, link: Link) -> tuple[list[ModelRecord], list[Result]]:
        def load(spec: ModelSpec) -> Model:
            link.begin("loading", LOADING_SECONDS)
            try:
                return load_guarded(spec, link)
            except TitofuzzError as error:
                raise type(error)(f"{spec.name}: {error}") from None

        pair = load_pair(self.old, self.new, self.host, load)
        search = DiffSearch(pair, self.aspects, self.settings, link.pulse)
        results = search.run(pickle.loads(self.sketches), _title(self.old, self.new))
        return [record_of(pair.old), record_of(pair.new)], results


def diff_models(
    old: ModelSpec, new: ModelSpec, aspects: Sequence[str], settings: Settings, host: ModelSpec | None = None
) -> Report:
    """A report with a cell for each aspect. `host` lends its tokenizer to bare templates."""
    with Pool(1) as pool, Pool(1, preload=DRAWING) as fresh:
        sketches = fresh.call(Draw(settings.seed, settings.examples))
        try:
            records, results = pool.call(_Compare(old, new, host, aspects, settings, sketches))
        except TitofuzzError as error:
            # A model that is wrongly named or damaged is bad input. One that is out of reach or past a limit is not.
            if type(error) is LoadError:
                raise
            records = []
            results = [Result(_title(old, new), aspect, "unchecked", reason=str(error)) for aspect in aspects]
    definitions = {aspect: ASPECTS[aspect] for aspect in aspects}
    return Report(FORMAT, settings.seed, library_versions(), results, records, definitions=definitions)


def _title(old: ModelSpec, new: ModelSpec) -> str:
    return f"{old.name} → {new.name}"
