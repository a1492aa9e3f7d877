"""What a worker does with one model."""

__lazy_modules__ = ["titofuzz.engine.pinning", "titofuzz.reports.baseline"]  # Only a baseline needs them.

import gc
import hashlib
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from titofuzz.data.baseline import KnownFinding, KnownModel, Retest, Review, without_keywords
from titofuzz.data.case import Case
from titofuzz.data.report import ModelRecord, Result
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.corpus import read_corpus, write_corpus
from titofuzz.engine.fingerprints import fingerprints_of, vocabulary_of
from titofuzz.engine.forks import FileReader, in_advance
from titofuzz.engine.pinning import check_format
from titofuzz.engine.retest import Retester, cases_of
from titofuzz.engine.search import Search
from titofuzz.engine.sharing import SharedSearch, can_share
from titofuzz.engine.sheet import sheet_of
from titofuzz.engine.worker import Link
from titofuzz.errors import UsageError
from titofuzz.limits import PATIENCE_SECONDS
from titofuzz.models.library import freeze_clock
from titofuzz.models.loading import load_model
from titofuzz.models.model import Model
from titofuzz.properties import Property
from titofuzz.reports.baseline import options_of
from titofuzz.reports.own_code import SUBJECTS
from titofuzz.subjects.engines import disconnecting


class Checked(NamedTuple):
    record: ModelRecord
    results: list[Result]
    review: Review | None = None


@dataclass(frozen=True)
class CheckModel:
    spec: ModelSpec
    properties: Sequence[Property]
    settings: Settings
    sketches: bytes | None
    """Pickled once for all models. None means: check the stored cases and search no further."""
    stored: Sequence[Case] = ()
    known: KnownModel | None = None
    after_upgrade: bool = False
    """Another release of titofuzz named the known findings."""

    @disconnecting()
    def __call__(self, link: Link) -> Checked:
        started = time.monotonic()
        if not (self.settings.spare_core and can_share(self.spec, self.properties)):
            return self._check(load_guarded(self.spec, link), link, started, is_shared=False)
        with closing(FileReader()) as reader:
            model = load_guarded(self.spec, link, reader.start)
            reader.lend_to(model)
            return self._check(model, link, started, is_shared=True)

    def _check(self, model: Model, link: Link, started: float, is_shared: bool) -> Checked:
        corpus = self.settings.corpus
        kind = SharedSearch if is_shared else Search
        search = kind(model, self.properties, self.settings, lambda *found: link.send(found), link.pulse)
        stored = [without_keywords(case, model.kwargs) for case in self.stored]
        if self.sketches is None:
            for case in stored:
                search.check(case, thorough=True)
            return Checked(record_of(model), search.results())
        carried = read_corpus(corpus, self.spec.name) if corpus else []
        known = self.known or KnownModel()
        entries = [it for it in known.findings if any(it.property == property.name for property in self.properties)]
        stored += (case for entry in entries for case in cases_of(entry, model))
        sketches = pickle.loads(self.sketches)
        with (in_advance if is_shared else nullcontext)(lambda: record_of(model)) as recorded:
            results = search.run(sketches, stored, carried)
            record = replace(recorded(), coverage=model.coverage(), seconds=round(time.monotonic() - started, 2))
        if corpus:
            with suppress(UsageError):  # A disk that has filled up may cost the cache, but not the verdicts.
                write_corpus(corpus, self.spec.name, search.explorer.corpus)
        found = {finding.id: finding for result in results for finding in result.findings}
        retester = Retester(model, self.properties, self.settings, known.findings, link.pulse)
        retests = {
            it.id: Retest(standing=found[it.id]) if it.id in found else retester.retest(it, self.after_upgrade)
            for it in entries
            if not it.fixed
        }
        keywords, pin = known.options.get("kwargs") or {}, known.pin
        if pin and keywords == options_of(self.spec).get("kwargs"):  # A date, for one, reads back from JSON as text.
            keywords = self.spec.kwargs
        check = check_format(model, record, pin, keywords, self.settings, sketches, link.pulse) if pin else None
        model.renderer.forget()  # The model is in a cycle, and the collector would first walk all of this.
        return Checked(record, results, Review(retests, check))


@dataclass(frozen=True)
class ReplayModel:
    spec: ModelSpec
    properties: Sequence[Property]
    settings: Settings
    chosen: Sequence[KnownFinding]
    listed: Sequence[KnownFinding]
    """All the model's findings in the report."""
    after_upgrade: bool

    @disconnecting()
    def __call__(self, link: Link) -> list[Retest]:
        retester = Retester(load_guarded(self.spec, link), self.properties, self.settings, self.listed, link.pulse)
        return [retester.retest(entry, self.after_upgrade) for entry in self.chosen]


def load_guarded(spec: ModelSpec, link: Link, on_located: Callable[[Path], None] = lambda _: None) -> Model:
    """Load a model in a worker. From the moment its template is compiled, the time limit applies."""
    freeze_clock()

    def on_fetched() -> None:
        gc.enable()
        link.begin("the template", PATIENCE_SECONDS)

    gc.disable()  # A vocabulary is read as a million small objects, none of them garbage.
    try:
        return load_model(spec, on_fetched, on_located)
    finally:
        gc.enable()


def record_of(model: Model) -> ModelRecord:
    folder = model.origin.folder
    files = (
        [folder / name for name in ("tokenizer.json", "tokenizer_config.json", "generation_config.json")]
        if folder
        else []
    )
    # A function that was shipped to the worker has no name by which it could be pickled back.
    functions = {key: None for key in SUBJECTS if callable(getattr(model.spec, key, None))}
    return ModelRecord(
        replace(model.spec, **functions),  # type: ignore[arg-type]
        revision=model.origin.revision,
        template_hash=_digest([template.source.encode() for template in model.templates.values()]),
        tokenizer_hash=_digest([path.read_bytes() for path in files if path.exists()]) if files else None,
        stand_in=model.stand_in,
        stop_tokens=[model.token_text(id) for id in model.stop_ids],
        stops_inferred=model.stops_inferred,
        dialect=model.dialect.summary(),
        coverage=model.coverage(),
        fingerprints=fingerprints_of(model),
        sheet=sheet_of(model),
        templates={name: template.source for name, template in model.templates.items()},
        vocabulary=vocabulary_of(model),
        adds_bos=None if model.stand_in else model.adds_bos,
    )


def _digest(contents: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:16]
