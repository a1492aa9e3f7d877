"""What a worker does with one model."""

import hashlib
import pickle
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from titofuzz.data.case import Case
from titofuzz.data.report import ModelRecord, Result
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.corpus import read_corpus, write_corpus
from titofuzz.engine.fingerprints import fingerprints_of
from titofuzz.engine.pool import PATIENCE_SECONDS
from titofuzz.engine.search import Search
from titofuzz.engine.worker import Link
from titofuzz.models.library import freeze_clock
from titofuzz.models.loading import load_model
from titofuzz.models.model import Model
from titofuzz.properties import Property


@dataclass(frozen=True)
class CheckModel:
    spec: ModelSpec
    properties: Sequence[Property]
    settings: Settings
    sketches: bytes | None
    """Pickled once for all models. None means: check the stored cases and search no further."""
    stored: Sequence[Case] = field(default=())

    def __call__(self, link: Link) -> tuple[ModelRecord, list[Result]]:
        started, corpus = time.monotonic(), self.settings.corpus
        model = load_guarded(self.spec, link)
        search = Search(model, self.properties, self.settings, lambda *found: link.send(found), link.pulse)
        if self.sketches is None:
            for case in self.stored:
                search.check(case, thorough=True)
            return record_of(model), search.results()
        carried = read_corpus(corpus, self.spec.name) if corpus else []
        results = search.run(pickle.loads(self.sketches), self.stored, carried)
        if corpus:
            write_corpus(corpus, self.spec.name, search.corpus)
        return record_of(model, time.monotonic() - started), results


def load_guarded(spec: ModelSpec, link: Link) -> Model:
    """Load a model in a worker. From the moment its template is compiled, the time limit applies."""
    freeze_clock()
    return load_model(spec, on_fetched=lambda: link.begin("the template", PATIENCE_SECONDS))


def record_of(model: Model, seconds: float = 0.0) -> ModelRecord:
    folder = model.origin.folder
    files = (
        [folder / name for name in ("tokenizer.json", "tokenizer_config.json", "generation_config.json")]
        if folder
        else []
    )
    return ModelRecord(
        model.spec,
        revision=model.origin.revision,
        template_hash=_digest([template.source.encode() for template in model.templates.values()]),
        tokenizer_hash=_digest([path.read_bytes() for path in files if path.exists()]) if files else None,
        stand_in=model.stand_in,
        stop_tokens=[model.token_text(id) for id in model.stop_ids],
        stops_inferred=model.stops_inferred,
        dialect=model.dialect.summary(),
        coverage=model.coverage(),
        fingerprints=fingerprints_of(model),
        seconds=round(seconds, 2),
    )


def _digest(contents: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:16]
