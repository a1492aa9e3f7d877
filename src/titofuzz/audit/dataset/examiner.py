"""Gives a row of a dataset its faults, and the symptom of a property its finding."""

import json
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from titofuzz.audit.dataset import images, sense, texts, truncation, typed_marks, unread
from titofuzz.audit.dataset.conversions import Context, Conversion, convert, wrap_functions
from titofuzz.audit.dataset.outline import Outline, plain_outline
from titofuzz.audit.dataset.shapes import Chat, Layout, Text
from titofuzz.audit.dataset.words import known_words
from titofuzz.audit.symptoms import DataFault, Doubt, Examination, Sighting, Symptom
from titofuzz.data.case import Case, to_json
from titofuzz.data.finding import Finding, Use
from titofuzz.data.rendering import Rendered
from titofuzz.data.sequences import squeeze
from titofuzz.engine.causes import Cause
from titofuzz.engine.findings import describe, is_once, refutation, trigger_of
from titofuzz.engine.shrinking.violations import recurrence, shrink
from titofuzz.errors import TitofuzzError
from titofuzz.format.images import (
    PAYLOADS,
    Expansion,
    ImageError,
    ProcessorError,
    image_parts,
    images_of,
    without_images,
)
from titofuzz.models.model import Model
from titofuzz.properties import HELD, Fault, Property, Trial, Violation
from titofuzz.properties.preconditions import Blocked
from titofuzz.properties.trial import Scope
from titofuzz.properties.violation import Outcomes

MAPPED = DataFault(
    "needs-mapping",
    "the row is in a format that a trainer has to map to messages first, and is audited as mapped",
    "If your trainer does not, `titofuzz audit --repair FILE` writes it as messages.",
    "your-code",
    severity="note",
)
SYSTEM_COLUMN = DataFault(
    "system-column",
    "the system text is in a column beside the messages, which most trainers do not read",
    "`titofuzz audit --repair FILE` makes it the first message, as the rest of this audit does.",
    "your-code",
    severity="warning",
)
NOT_FOR_TRL = DataFault(
    "trl-ignores",
    "TRL does not read a part of the row that this audit honours",
    "`titofuzz audit --repair FILE` writes rows in TRL's columns. TRL has no weights: split such rows at the reply.",
    "library",
)
SAME_SIDES = DataFault(
    "same-preference",
    "both sides of a preference pair give the same ids, so it teaches nothing",
    "Leave it out, or see whether the template drops what tells them apart.",
    "your-code",
)

ON_ROWS = (
    *("unforgeable", "lossless", "text-roundtrip", "message-roundtrip", "tool-prefix", "prompt-prefix"),
    *("turn-prefix", "mask", "stop-token", "renders", "well-formed"),
)
"""The properties that can say something about one conversation."""
_OF_THE_PROSE = ("unforgeable", "text-roundtrip")
"""These depend on the words themselves, so no row can stand for another."""
_MAX_OUTLINES = 50_000
_OTHER_MEDIA = ("audio", "video", "input_audio", "audio_url", "video_url")
_MEDIA_KEYS = ("type", "detail", *PAYLOADS, *_OTHER_MEDIA)
_BARE_ROLES = ("user", "assistant", "system")


class Verdict(NamedTuple):
    asserted: tuple[str, ...]
    """The properties that had something to say."""
    faults: tuple[tuple[Symptom, Fault], ...]

    def plus(self, other: "Verdict") -> "Verdict":
        return Verdict(self.asserted + other.asserted, self.faults + other.faults)


class Standard(NamedTuple):
    """A conversation in the format that transformers documents."""

    case: Case
    prompt_length: int | None
    applied: Sequence[Conversion] = ()


def standardized(chat: Chat, context: Context) -> Standard:
    case, applied = convert(chat.case, context)
    sense.require_valid(case)
    length = chat.prompt_length
    if length and len(case.messages) != len(chat.case.messages):
        length = len(convert(chat.case.upto(length), context)[0].messages)
    return Standard(case, length, applied)


class DatasetExaminer:
    def __init__(
        self,
        model: Model,
        properties: Sequence[Property],
        max_length: int | None = None,
        folder: Path | None = None,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        """`folder` is where the paths of images start from."""
        self.model, self.max_length, self.folder, self.pulse = model, max_length, folder, pulse
        checks = [it for it in properties if it.name in ON_ROWS]
        self.inapplicable = {it.name: why for it in checks if it.inapplicable and (why := it.inapplicable(model))}
        self.checks = {it.name: it for it in checks if it.name not in self.inapplicable}
        self._blocked = [Doubt("blocked", why) for why in self.inapplicable.values() if isinstance(why, Blocked)]
        self.switches = frozenset(name for name, _ in model.dialect.switches)
        self._verdicts: dict[int, Verdict] = {}
        """By the hash of the outline, which itself may be as long as a row."""

    def examine(self, layout: Layout, structs: Collection[str], found: Examination) -> None:
        if layout.mapping or layout.unread or layout.other_media or self.model.spec.mask:
            self._examine_columns(layout, found)
        sides = [
            self._examine_text(it, found) if isinstance(it, Text) else self._examine_chat(it, layout, structs, found)
            for it in layout.examples
        ]
        if layout.is_pair and all(sides) and self._give_same_ids(*sides):
            found.sightings.append(Sighting(SAME_SIDES))
        if self.max_length:
            found.asserted += (truncation.CELL,)

    def _examine_columns(self, layout: Layout, found: Examination) -> None:
        if layout.mapping:
            is_beside_messages = {it.lower() for it in layout.columns} - {"tools"} == {"messages", "system"}
            found.sightings.append(
                Sighting(SYSTEM_COLUMN if is_beside_messages else MAPPED, f"it has {layout.mapping}")
            )
        found.sightings += (Sighting(unread.COLUMN, f"its column {it} is not read", it) for it in layout.unread)
        found.doubts += (Doubt("media", f"titofuzz does not look at its column {it}") for it in layout.other_media)
        if self.model.spec.mask == "trl":
            messages = (message for it in layout.examples if isinstance(it, Chat) for message in it.case.messages)
            ignored = [layout.mapping, *(f"the column {it}" for it in layout.variables)]
            ignored += ["a message with weight 0"] * any(it.get("weight") == 0 for it in messages)
            found.sightings += (Sighting(NOT_FOR_TRL, f"it has {it}") for it in ignored if it)

    def _examine_text(self, example: Text, found: Examination) -> str:
        found.sightings += texts.check_text(self.model, example, self.max_length)
        found.asserted += texts.CELLS
        return example.prompt + (example.completion or "")

    def _examine_chat(self, chat: Chat, layout: Layout, structs: Collection[str], found: Examination) -> str:
        """Gives its render."""
        model, expansion = self.model, None
        if _is_bare(chat.case) and not layout.images:
            case, length = chat
            whole = self._examine_bare(case, found)
        else:
            context = Context(model.dialect, structs)
            standard = standardized(chat, context)
            case, length = plain_data(standard.case), standard.prompt_length
            outline = Outline(model, case, self.pulse)
            _record(self._verdict_of(outline), outline, found)
            whole = outline.trial.whole
            found.sightings += self._departures(chat.case, standard.applied, context, whole, layout)
            found.sightings += (*sense.check_roles(model, case), *sense.check_calls(model, case))
            found.sightings += self._unread(outline.trial, found)
            if layout.images or any(image_parts(case)):
                expansion = self._examine_images(standard, layout.images, whole, found)
        found.doubts += self._blocked
        replies = sense.trained_replies(case, length)
        found.sightings += sense.check_replies(case, replies, length)
        if self.max_length:
            found.sightings += truncation.check_chat(model, whole, replies, self.max_length, expansion)
        return whole.text

    def _examine_images(
        self, standard: Standard, listed: list[Any], whole: Rendered, found: Examination
    ) -> Expansion | None:
        case, length, _ = standard
        # A loss on the completion takes in its tool results too.
        trained = sense.trained_replies(case, None) if length is None else range(length, len(case.messages))
        problems = [*images.check_images(self.model, case, len(listed), trained, whole.prompt)]
        found.sightings += (*problems, *images.check_template(self.model, whole))
        found.asserted += (images.CELL,)
        try:
            if whole.ok and all(it.fault is images.IN_LOSS for it in problems):
                return images.expansion_of(self.model, whole, images_of(case, listed), self.folder)
        except ImageError as error:
            found.doubts.append(Doubt("images", f"its length with its images is not known: {error}"))
        except ProcessorError as error:
            found.sightings.append(Sighting(images.REFUSED, str(error)))
        return None

    def _departures(
        self, loaded: Case, applied: Sequence[Conversion], context: Context, whole: Rendered, layout: Layout
    ) -> Iterator[Sighting]:
        """A conversion counts if the template renders the row otherwise without it."""
        # Whatever maps a foreign format to messages wraps its tools too.
        suspects = [it for it in applied if not (layout.mapping and it.apply is wrap_functions)]
        loaded = plain_data(convert(loaded, context, [it for it in applied if it not in suspects])[0])
        if not suspects or self._text_of(loaded, whole.prompt) == whole.text:
            return
        others = {it: [other for other in applied if other is not it] for it in suspects}
        renders = {
            it: self._text_of(plain_data(convert(loaded, context, others[it])[0]), whole.prompt) for it in suspects
        }
        for conversion in [it for it in suspects if renders[it] != whole.text] or suspects:
            if conversion.fault:
                yield Sighting(conversion.fault, unread.contrast(renders[conversion], whole.text))
        with_blocks = whole.case.with_messages(loaded.messages)
        yield from unread.check_texts(self.model, with_blocks, unread.blocks_in(with_blocks), whole.prompt)

    def _text_of(self, case: Case, prompt: bool) -> str:
        return self.model.renderer.render_afresh(case, prompt).text

    def _unread(self, trial: Trial, found: Examination) -> Iterator[Sighting]:
        case = trial.case
        media = {
            ("messages", at, "content", number): part["type"]
            for at, message in enumerate(case.messages)
            for number, part in enumerate(message["content"] if isinstance(message.get("content"), list) else ())
            if isinstance(part, dict) and part.get("type") in _OTHER_MEDIA
        }
        found.doubts += (Doubt("media", f"titofuzz does not look at its {it} part") for it in set(media.values()))
        skipped = {*media, *(path for path, _ in image_parts(case))}
        others = unread.other_texts(case, trial.slots, self.switches)
        others = [it for it in others if it.path[:4] not in skipped or it.path[4] not in _MEDIA_KEYS]
        return unread.check_texts(self.model, case, others, trial.awaits_reply)

    def _give_same_ids(self, first: str, second: str) -> bool:
        if first == second:
            return True
        left, right = (squeeze(unicodedata.normalize("NFKC", it)).casefold() for it in (first, second))
        return left == right and self.model.encode(first) == self.model.encode(second)

    def _examine_bare(self, case: Case, found: Examination) -> Rendered:
        plain = plain_outline(self.model, case)
        verdict = self._verdicts.get(hash(plain[0])) if plain else None
        if plain and verdict and not verdict.faults:
            found.asserted += verdict.asserted
            return plain[1]
        outline = Outline(self.model, case, self.pulse)
        if verdict is None:
            verdict = self._verdict_of(outline)
            if plain:
                self._remember(hash(plain[0]), verdict)
        _record(verdict, outline, found)
        return plain[1] if plain else outline.trial.whole

    def _verdict_of(self, outline: Outline) -> Verdict:
        return self._shared_verdict(outline).plus(self.verdict_on(outline, _OF_THE_PROSE))

    def _shared_verdict(self, outline: Outline) -> Verdict:
        names = [name for name in self.checks if name not in _OF_THE_PROSE]
        key = hash(outline.key) if names else 0
        return self._verdicts.get(key) or self._remember(key, self.verdict_on(outline, names))

    def _remember(self, key: int, verdict: Verdict) -> Verdict:
        if len(self._verdicts) > _MAX_OUTLINES:
            self._verdicts.clear()
        self._verdicts[key] = verdict
        return verdict

    def verdict_on(self, outline: Outline, names: Iterable[str]) -> Verdict:
        """What else goes wrong with a row that the template refuses, or loses a part of, follows from that."""
        checks = [self.checks[name] for name in names if name in self.checks]
        first = [it for it in checks if it.any_feature or it.name in _OF_THE_PROSE or outline.trial.is_supported]
        verdict = _verdict(outline, first)
        if any((fault.in_data or fault.severity) == "error" for _, fault in verdict.faults):
            return verdict
        return verdict.plus(_verdict(outline, [it for it in checks if it not in first]))

    def explain(self, symptom: Symptom, case: Case, uses: Collection[Use]) -> Cause[Finding]:
        """Shrunk, confirmed and blamed, as the search's findings are."""
        property = self.checks[symptom.property]

        def on_row(trial: Trial) -> Outcomes:
            yield from _outcomes(property, Outline(trial.model, trial.case, self.pulse))

        check = replace(property, check=on_row, any_feature=True)
        trial = Trial(self.model, case, scope=Scope(is_own_data=True, is_valid=sense.is_well_formed))
        violation = next((it for it in on_row(trial) if it and _symptom(check, it)[:-1] == symptom[:-1]), None)
        if violation is None:
            raise TitofuzzError(f"{symptom.kind} did not show again when its row was checked alone")
        trial, violation = shrink(check, trial, violation, self.pulse)
        trial, violation = recurrence(check, self.model, trial.case, violation, trial.scope) or (trial, violation)
        finding = describe(check, trial, violation, uses)
        if doubt := refutation(self.model, finding, violation):
            raise TitofuzzError(f"{finding.id} did not reproduce through apply_chat_template: {doubt}")
        trigger = frozenset() if is_once(violation) else trigger_of(trial.traits) & symptom.traits
        return Cause(symptom._replace(traits=trigger).general, finding, is_once(violation))


def _record(verdict: Verdict, outline: Outline, found: Examination) -> None:
    found.asserted += verdict.asserted
    for symptom, fault in verdict.faults:
        found.symptoms[symptom._replace(traits=outline.trial.traits)] = fault, outline.case


def _is_bare(case: Case) -> bool:
    """Nothing but the roles and texts of a chat, which needs no conversion and has no other field."""
    has_user = False
    for message in case.messages:
        if len(message) != 2 or type(message.get("content")) is not str or message.get("role") not in _BARE_ROLES:
            return False
        has_user |= message["role"] == "user"
    return has_user and case.tools is None and not case.kwargs


def plain_data(case: Case) -> Case:
    """Without pixels, and with a table's dates and decimals as the text that transformers makes of them."""
    case = without_images(case)
    try:
        to_json([case.messages, case.tools, case.kwargs])
    except TypeError:
        return Case(*json.loads(json.dumps([case.messages, case.tools, case.kwargs], default=str)))
    return case


def _verdict(outline: Outline, checks: Sequence[Property]) -> Verdict:
    asserted, faults = [], dict[Symptom, Fault]()
    for check in checks:
        outcomes = [None if it is None else (_symptom(check, it), it.fault) for it in _outcomes(check, outline)]
        if outcomes:
            asserted.append(check.name)
            faults.update(filter(None, outcomes))
    return Verdict(tuple(asserted), tuple(faults.items()))


def _outcomes(property: Property, outline: Outline) -> Outcomes:
    """The property, narrowed to what is true of the row."""
    outcomes: Iterable[Violation | None]
    match property.name:
        case "unforgeable":
            outcomes = typed_marks.typed_marks(outline.trial)
        case "text-roundtrip" if (text := outline.trial.whole.text) and known_words(outline.model).vouches_for(text):
            outcomes = [HELD]
        case "text-roundtrip":
            outcomes = property.outcomes(outline.trial_of_new_words())
        case "lossless":
            outcomes = [HELD, *property.outcomes(outline.trial_of_losses())] if outline.trial.whole.ok else []
        case "renders" if outline.always_renders():
            outcomes = [HELD]
        case _:
            outcomes = property.outcomes(outline.trial)
    return (it for it in outcomes if it is HELD or it.fault.of_row)


def _symptom(check: Property, violation: Violation) -> Symptom:
    return Symptom(check.name, *violation.signature, violation.place)
