"""What a worker does with one model: search it, edit it, and search the result, until no objection is left."""

import filecmp
import pickle
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from titofuzz.data.case import to_json
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.forks import FileReader
from titofuzz.engine.job import load_guarded
from titofuzz.engine.pool import LOADING_SECONDS
from titofuzz.engine.run import properties_for
from titofuzz.engine.sharing import can_share
from titofuzz.engine.worker import Link
from titofuzz.errors import LoadError
from titofuzz.format.response_template import NoParser, derive
from titofuzz.limits import PATIENCE_SECONDS
from titofuzz.models.model import Model
from titofuzz.properties import select_properties
from titofuzz.repair import editing, folders, proof
from titofuzz.repair.config import CONFIG_REPAIRS, DROP, put
from titofuzz.repair.editing import Draft
from titofuzz.repair.proof import Objection, Searched, SearchedOnTwoCores
from titofuzz.repair.steps import Ask
from titofuzz.repair.variants import with_templates
from titofuzz.reports.repair import Fixed, Parser, Patch

_ATTEMPTS = 2
"""A repair that is objected to this often is dropped."""
_EDITING_SECONDS = 10 * PATIENCE_SECONDS
_PARSER_PROPERTY = "call-roundtrip"


@dataclass(frozen=True)
class FixModel:
    spec: ModelSpec
    repairs: Collection[str]
    settings: Settings
    sketches: Sequence[bytes]
    """Pickled: for the search of the original, and for that of the result."""
    folder: Path
    """Where the result is put together."""
    wants_only_template: bool = False
    """The caller keeps its own tokenizer, so none is handed over."""

    def __call__(self, link: Link) -> Fixed:
        with closing(FileReader()) as reader:
            return _Fixing(self, link, reader).finish()


class _Fixing:
    def __init__(self, job: FixModel, link: Link, reader: FileReader) -> None:
        self.job, self.link = job, link
        self._properties = properties_for(job.spec, select_properties(()))
        self._is_shared = job.settings.spare_core and can_share(job.spec, self._properties)
        self.model = load_guarded(job.spec, link, reader.start if self._is_shared else lambda _: None)
        reader.lend_to(self.model)
        self.before = self._search(self.model, 0)
        self._objections: Counter[str] = Counter()
        self._guarded: dict[str, list[Ask]] = defaultdict(list)
        self._dropped: dict[str, str] = {}

    def finish(self) -> Fixed:
        """Every round but the last counts against some repair, so it ends, at worst with none."""
        before, pulse = self.before, self.link.pulse
        while True:
            drafts = self._edit()
            if self._heed(proof.changed_renders(self.model, drafts, before.cases.values(), pulse)):
                continue
            settings, parser, after = self._write_and_search(drafts)
            fresh = [case for key, case in after.cases.items() if key not in before.cases]
            changed = proof.changed_renders(self.model, drafts, fresh, pulse)
            if not self._heed([*changed, *proof.added_findings(before, after, drafts)]):
                break
        closed = list(proof.closed_findings(before, after, drafts))
        patches = [*_template_patches(drafts), *settings]
        for repair, id in closed:
            next((it.closes for it in patches if it.repair == repair), []).append(id)
        given_up = {name: why for draft in drafts.values() for name, why in draft.given_up.items()}
        offers = editing.offers([it for _, it in after.findings], self.job.repairs)
        return Fixed(
            before.record,
            after.record,
            after.found,
            patches,
            given_up | self._dropped,
            offers,
            parser,
            len(before.cases) + len(fresh),
        )

    @property
    def _repairs(self) -> set[str]:
        return set(self.job.repairs) - self._dropped.keys()

    def _heed(self, objections: Iterable[Objection]) -> bool:
        objections = list(objections)
        for repair, _, asks in objections:
            self._guarded[repair] += asks
        for repair, reason in {it.repair: it.reason for it in reversed(objections)}.items():
            self._objections[repair] += 1
            if self._objections[repair] >= _ATTEMPTS or repair in CONFIG_REPAIRS:
                self._dropped[repair] = f"the edit was dropped, since {reason}"
        return bool(objections)

    def _edit(self) -> dict[str, Draft]:
        self.link.begin("editing the template", _EDITING_SECONDS)
        model, drafts = self.model, {}
        for name, template in model.templates.items():
            alone = model if template.name is None else with_templates(model, template.source)
            explored = [it for it in self.before.corpus if model.renderer.template_for(it) is template]
            drafts[name] = editing.edit(alone, self._repairs, self._guarded, explored)
        self.link.begin("the template", PATIENCE_SECONDS)
        return drafts

    def _write_and_search(self, drafts: dict[str, Draft]) -> tuple[list[Patch], Parser, Searched]:
        """What is searched is the folder as it will be handed over, loaded as a user loads it."""
        model, folder, origin = self.model, self.job.folder, self.model.origin.folder
        origin = None if self.job.wants_only_template else origin
        self.link.begin("loading", LOADING_SECONDS)
        named = model.tokenizer.chat_template if isinstance(model.tokenizer.chat_template, dict) else {}
        texts = {name: draft.text for name, draft in drafts.items()}
        folders.stage(folder, origin, named | texts)
        edited = with_templates(model, texts) if named else drafts["default"].model()
        settings = list(self._configure(edited)) if origin else []
        parser = Parser() if self.job.wants_only_template else self._add_parser(edited)
        if not origin:  # There is no tokenizer in the folder, so the template keeps the vocabulary that it had.
            return settings, parser, self._search(edited, 1)
        spec = replace(self.job.spec, source=str(folder), revision=None, subfolder=None, template=None)
        fixed = load_guarded(spec, self.link)
        texts_seen = (model.render(case).text for case in self.before.corpus)
        if any(fixed.encode(text) != model.encode(text) for text in texts_seen):
            raise LoadError("from a copy of its files, AutoTokenizer builds a tokenizer that gives other ids")
        return settings, parser, self._search(fixed, 1)

    def _configure(self, edited: Model) -> Iterator[Patch]:
        folder = self.job.folder
        for name in (it for it in CONFIG_REPAIRS if it in self._repairs):
            for file, keys, value, summary in list(CONFIG_REPAIRS[name](edited, folder)):
                values = (put(folder / file, keys, value), value)
                old, new = ("" if it is DROP else f'"{".".join(keys)}": {to_json(it)}' for it in values)
                yield Patch(name, summary, file, old, new)

    def _add_parser(self, edited: Model) -> Parser:
        """A tokenizer's own parser stays unless the search saw it misread a call."""
        own = getattr(self.model.tokenizer, "response_template", None)
        misreads = any(it == _PARSER_PROPERTY and found.severity == "error" for it, found in self.before.findings)
        try:
            derived = derive(edited)
        except NoParser as reason:
            template, parser = None, Parser(problem=str(reason))
        else:
            template, parser = derived.template, Parser(derived.notation, list(derived.limits))
        if own and own != template and not (misreads and template):
            template, parser = own, Parser(is_own=True)
        if template:
            folders.add_parser(self.job.folder, template, has_tokenizer=self.model.origin.folder is not None)
        return parser

    def _search(self, model: Model, round: int) -> Searched:
        if round and _has_same_tokenizer_file(self.model, model):
            model.encode_as_file = self.model.encode_as_file  # Reading it takes as long as loading the model.
        settings = replace(self.job.settings, seed=self.job.settings.seed + round)
        stored = [self.before.case_of(it) for _, it in self.before.findings] if round else []
        kind = SearchedOnTwoCores if self._is_shared else Searched
        return kind(model, self._properties, settings, pickle.loads(self.job.sketches[round]), self.link.pulse, stored)


def _has_same_tokenizer_file(old: Model, new: Model) -> bool:
    files = [it.origin.folder / "tokenizer.json" for it in (old, new) if it.origin.folder]
    if len(files) < 2 or type(old.tokenizer) is not type(new.tokenizer) or not all(map(Path.exists, files)):
        return False
    return filecmp.cmp(files[0], files[1], shallow=False)


def _template_patches(drafts: dict[str, Draft]) -> Iterator[Patch]:
    for name, draft in drafts.items():
        for repair, before, step in draft.applied:
            old = before.templates["default"].source.replace("\r\n", "\n")
            yield Patch(repair, step.summary, folders.template_file(name), old, step.variant.text)
