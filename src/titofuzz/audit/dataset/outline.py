"""What is left of a row when its prose is cut out of its renders.

Rows differ mostly in text that the template copies. Two rows, or two turns, with the same outline were treated alike
by the template and the tokenizer, so the properties need to run on only one of them. Text that the template changes
in any way is not cut out, and so makes an outline of its own.
"""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from titofuzz.audit.dataset.words import known_words
from titofuzz.data.case import Case, Tool, to_json
from titofuzz.data.messages import calls_of
from titofuzz.data.rendering import Rendered
from titofuzz.data.sequences import shared_length, starts_with
from titofuzz.data.slots import Slot, message_slots, slots_of
from titofuzz.format.chat_format import per_model
from titofuzz.format.markers import any_of
from titofuzz.models.model import Model
from titofuzz.properties.trial import Scope, Trial
from titofuzz.strategies.traits import UNUSUAL, text_traits

WHOLE_JSON = "json"
_SEAM_CHARS = 120
_FIRST_WORD = re.compile(rf"\s*\S{{0,{_SEAM_CHARS}}}")
_NEEDS_ESCAPING = re.compile(r'["\\\n]')
_MAX_PLAIN_MESSAGES = 16
_NOT_PLAIN = UNUSUAL | {"keyword"}


class Outline:
    """One conversation, with the trials that keep the properties to what it really holds."""

    def __init__(self, model: Model, case: Case, pulse: Callable[[], None] = lambda: None) -> None:
        self.model, self.case, self._pulse = model, case, pulse
        self._all_rendered = True
        scope = Scope(self._render, lambda _: self._turns.values(), is_own_data=True)
        self.trial = Trial(model, case, thorough=True, scope=scope)

    def _render(self, case: Case, prompt: bool = False) -> Rendered:
        self._pulse()
        rendered = self.model.renderer.render_afresh(case, prompt)
        self._all_rendered &= rendered.ok
        return rendered

    @cached_property
    def key(self) -> Hashable:
        trial, whole = self.trial, self.trial.whole
        fields = tuple([(slot.path[1], slot.role, slot.field, prose.form) for slot, prose in self._values])
        shown = whole.failure or residue(whole.text, self._runs)
        return trial.traits & UNUSUAL, repr(self.case.kwargs), fields, shown, tuple(self._turns)

    def always_renders(self) -> bool:
        """True if the row and each of its prefixes did, which spares a long row their second render."""
        return self.key is not None and self._all_rendered

    @cached_property
    def _values(self) -> list[tuple[Slot, "Prose"]]:
        return [(slot, prose_of(slot, self.model)) for slot in values_of(self.case, self.trial.whole.text)]

    @cached_property
    def _runs(self) -> list[str]:
        return [run for _, prose in self._values for run in prose.runs]

    @cached_property
    def _turns(self) -> dict[Hashable, tuple[int, int]]:
        """The first turn of each outline, as the numbers of its reply and of the next."""
        messages, found = self.case.messages, dict[Hashable, tuple[int, int]]()
        render = lru_cache(2)(self.trial.render)
        by_message: list[list[Prose]] = [[] for _ in messages]
        for slot, prose in self._values:
            if slot.role != "tools":
                by_message[slot.path[1]].append(prose)
        replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        for at, end in zip(replies, [*replies[1:], len(messages)], strict=False):
            if not at:
                continue
            own = [prose for held in by_message[at:end] for prose in held]
            runs = [run for prose in own for run in prose.runs]
            prompt, closed = render(at, messages[at - 1]["role"] != "assistant"), render(at + 1, False)
            key = (
                tuple(message["role"] for message in messages[at - 1 : end]),
                tuple(prose.form for prose in own),
                growth(self.model, prompt, closed, runs),
                growth(self.model, closed, render(end, True), runs) if end > at + 1 else None,
            )
            found.setdefault(key, (at, end))
        return found

    def trial_of_losses(self) -> Trial:
        """For `lossless`: only the values that do not plainly show, and no other conversation."""
        whole = self.trial.whole

        def untokenized(case: Case, prompt: bool = False) -> Rendered:
            """Where different texts give the same ids, `text-roundtrip` says so."""
            twin = self._render(case, prompt)
            return Rendered(case, prompt, twin.text, twin.failure, lambda text: whole.ids if text == whole.text else [])

        # Of the changes to a text that seems to show, the first is to its edges.
        scope = Scope(untokenized, None, self._suspects, lambda options: options[:1], is_own_data=True)
        return Trial(self.model, self.case, thorough=True, scope=scope)

    def _suspects(self, _: Trial) -> list[Slot]:
        missing = {(slot.path, slot.field) for slot in self.trial.marked.missing}
        spans = iter(locate(self.trial.whole.text, self._runs))
        suspects: dict[Hashable, Slot] = {}
        for slot, prose in self._values:
            shows = all([next(spans) for _ in prose.runs])  # noqa: C419
            if slot.field in ("id", WHOLE_JSON):
                continue
            if (slot.path, slot.field) in missing or not shows:
                suspects[slot.path, slot.field] = slot
            elif prose.form is not True:
                # Its words are all there, so its like in other messages would add nothing.
                is_last = slot.path[1] == len(self.case.messages) - 1
                suspects.setdefault((slot.role, slot.field, prose.form, is_last), slot)
        # Arguments that show whole may be showing for another call that has the same.
        hidden = (slot for slot in self.trial.marked.missing if slot.field in ("key", "argument"))
        return list((suspects | {(slot.path, slot.field): slot for slot in hidden}).values())

    def trial_of_new_words(self) -> Trial:
        """For `text-roundtrip`: the render without the words that are known to come back unchanged."""
        whole = self.trial.whole
        text = known_words(self.model).abridge(whole.text)
        abridged = Rendered(whole.case, whole.prompt, text, whole.failure, self.model.encode)
        return Trial(self.model, self.case, scope=Scope(lambda case, prompt=False: abridged, is_own_data=True))


def plain_outline(model: Model, case: Case) -> tuple[Hashable, Rendered] | None:
    """The outline and the render of a short chat of ordinary words, for little more than its renders cost.

    It answers for every property, since no text of such a row holds a marker or a word that the tokenizer changes.
    None for any other row. The messages have a role and a text, and nothing else.
    """
    texts, roles = [it["content"] for it in case.messages], [it["role"] for it in case.messages]
    joined = " a ".join(texts)
    if len(texts) > _MAX_PLAIN_MESSAGES or not all(texts) or list(map(str.strip, texts)) != texts:
        return None
    if not _NOT_PLAIN.isdisjoint(text_traits(joined, model)) or not known_words(model).knows(joined):
        return None
    outline: list[Hashable] = [*roles, len(set(texts))]
    before, tail, merges = "", "", _seams(model)
    for end, role in enumerate(roles, 1):
        if role != "assistant" and end < len(roles) and roles[end] != "assistant":
            continue
        rendered = model.renderer.render_afresh(case.upto(end), role != "assistant")
        rest = rendered.text
        for text in texts[:end]:
            frame, found, rest = rest.partition(text)
            if not found:
                return None
            outline.append(frame)
        seam = before and rendered.text.startswith(before) and _FIRST_WORD.match(rendered.text, len(before))
        outline += (rest, seam and merges(tail, seam[0]))
        # Most prompts end alike, so that only the next word is new.
        before, tail = rendered.text, rest if " " in rest.rstrip() or _ends_apart(model)(rest) else rendered.text
        tail = tail[-_SEAM_CHARS:]
    return tuple(outline), rendered


@per_model
def _seams(model: Model) -> Callable[[str, str], bool]:
    return lru_cache(50_000)(partial(_merges, model))


@per_model
def _ends_apart(model: Model) -> Callable[[str], bool]:
    return lru_cache(256)(model.spells_control_token)


class Prose(NamedTuple):
    """One value, parted into what a template should only copy and what it may act on."""

    runs: list[str]
    form: Hashable
    """The markers and the whitespace around the runs, or else the value's type."""


def values_of(case: Case, render: str) -> list[Slot]:
    """The slots, tools first as templates write them. A schema or arguments that show whole as JSON count as one."""
    values: list[Slot] = []
    for at, tool in enumerate(case.tools or ()):
        if text := _schema_in(render, tool):
            values.append(Slot(("tools", at), "tools", WHOLE_JSON, text))
        else:
            values += (it._replace(path=("tools", at, *it.path[2:])) for it in slots_of(Case([], [tool])))
    for at, message in enumerate(case.messages):
        slots = message_slots(message, at)
        for number, call in enumerate(calls_of(message)):
            path, given = ("messages", at, "tool_calls", number), call["function"].get("arguments")
            if given and (text := given if isinstance(given, str) else to_json(given)) in render:
                slots = [it for it in slots if it.path[:4] != path or it.field in ("name", "id")]
                name = next(place for place, it in enumerate(slots) if it.path[:4] == path)
                slots.insert(name + 1, Slot(path, "assistant", WHOLE_JSON, text))
        for key in ("name", "tool_call_id") if message["role"] == "tool" else ():
            if isinstance(message.get(key), str):
                slots.insert(0, Slot(("messages", at, key), "tool", "id", message[key]))
        values += slots
    return values


def _schema_in(render: str, tool: Tool) -> str | None:
    if (text := to_json(tool["function"])) in render:
        return text
    is_indented = f"{to_json(tool['function']['name'])},\n" in render
    texts = (json.dumps(tool, ensure_ascii=False, indent=indent) for indent in (4, 2) if is_indented)
    return next((text for text in texts if text in render), None)


def prose_of(slot: Slot, model: Model) -> Prose:
    value = slot.value
    if slot.field == "required" and isinstance(value, list):
        return Prose([str(name) for name in value], len(value))
    if not isinstance(value, str):
        is_number = type(value) in (int, float) and value
        return Prose([str(value)], type(value).__name__) if is_number else Prose([], repr(value))
    if slot.field == "type":
        return Prose([], value)
    parts = _markers(model).split(value)
    runs = [part.strip() for part in parts[::2]]
    if len(parts) == 1 and len(runs[0]) == len(value):
        return Prose(runs if value else [], bool(value))
    edges = [part.replace(run, "\0") if run else part for part, run in zip(parts[::2], runs, strict=True)]
    return Prose([run for run in runs if run], (*edges, *parts[1::2]))


@per_model
def _markers(model: Model) -> re.Pattern[str]:
    return re.compile(f"({any_of([*model.dialect.markers, *model.dialect.think_markup]).pattern})")


def locate(text: str, runs: Iterable[str]) -> list[tuple[int, int] | None]:
    """Where each run is in a render, as it is or as JSON writes it. Each is first looked for after the one before."""
    spans: list[tuple[int, int] | None] = []
    at = 0
    for run in runs:
        start = text.find(run, at)
        if start < 0 and (start := text.find(run)) < 0:
            run = to_json(run)[1:-1]
            start = text.find(run, at)
            start = text.find(run) if start < 0 else start
        spans.append((start, start + len(run)) if start >= 0 else None)
        at = start + len(run) if start >= 0 else at
    return spans


def residue(text: str, runs: Sequence[str]) -> Hashable:
    """The text between the runs, with the number of the run that stood in each gap."""
    if not text:
        return ()
    parts: list[Hashable] = []
    at = 0
    for (start, end), number in sorted((span, number) for number, span in enumerate(locate(text, runs)) if span):
        # Between quotes, it matters whether a run was escaped and whether it had to be.
        quoting = text[start - 1 : start] == '"' and (
            end - start == len(runs[number]),
            frozenset(_NEEDS_ESCAPING.findall(runs[number])),
        )
        parts += (text[at:start], number, quoting, start < at)
        at = max(at, end)
    return *parts, text[at:]


def growth(model: Model, before: Rendered, after: Rendered, runs: Sequence[str]) -> Hashable:
    """How one render turns into the next."""
    if not (before.ok and after.ok):
        return before.failure, after.failure
    if not after.text.startswith(before.text):
        at = shared_length(before.text, after.text)
        return residue(before.text[at:], runs), residue(after.text[at:], runs)
    added = after.text[len(before.text) :]
    return _merges(model, before.text, added) and ("merges", added[:1].isalpha()), residue(added, runs)


def _merges(model: Model, before: str, added: str) -> bool:
    """Whether a token spans the join. No token reaches back over a control token, or on beyond a word."""
    *_, left = pieces = model.split_at_control_tokens(before[-_SEAM_CHARS:])
    left = pieces[-2] + left if len(pieces) > 1 else left[max(0, left.rstrip().rfind(" ")) :]
    right = _FIRST_WORD.findall(added[:_SEAM_CHARS])[0]
    return not starts_with(model.encode(left + right), model.encode(left))
