"""One episode of multi-turn RL, with a scripted policy and the loop under test."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from titofuzz.data.case import Case, Message
from titofuzz.data.sequences import shared_length
from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model
from titofuzz.properties.preconditions import lacks_replies
from titofuzz.properties.registry import register_property
from titofuzz.properties.tito import faults, journal
from titofuzz.properties.tito.faults import DECLINED, LOOP_FAULTS
from titofuzz.properties.tito.oracle import (
    Cut,
    NoCut,
    answers_fit,
    credited_bridge,
    keeps_typed_tokens_as_text,
    miscredits,
    specimen,
    true_bridge,
)
from titofuzz.properties.tito.policy import Sample, Style, sample, with_room_for
from titofuzz.properties.trial import Trial, Turn
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation
from titofuzz.runtime.errors import RemedyError
from titofuzz.strategies.traits import tier_of
from titofuzz.subjects.fork import Fork
from titofuzz.subjects.loops import loop_of
from titofuzz.subjects.subjects import Subject


class Episode:
    """`trial` is the script: the messages that the policy and the environment are going to write."""

    def __init__(self, trial: Trial, loop: Subject, keywords: dict[str, Any], reports_declines: bool = False) -> None:
        self.trial, self.model, self.loop, self.keywords = trial, trial.model, loop, keywords
        self.reports_declines = reports_declines
        self.ids: list[int] = []
        self.mask: list[int] = []
        """What a trainer has for `ids`: 1 where it put a sample."""
        self.events: list[journal.Event] = []
        self.tally: Counter[str] = Counter()
        self.shown: Case | None = None
        """The script, if it is not the case that was asked for."""
        self._covers: int | None = None
        """How many messages `ids` is the prompt for."""

    def follow(self, case: Case) -> None:
        """Takes a script that differs only from the next reply on."""
        self.trial = Trial(self.model, case)

    def rewrite(self, messages: list[Message]) -> None:
        """The environment replaces the history, so the next reply starts a new sample."""
        self.follow(self.trial.case.with_messages(messages))
        self.events.append(journal.Rewrote(messages))
        self._covers = None

    def step(self, index: int, style: Style) -> Outcomes:
        """The policy writes that message, and the loop appends the answers to it. Where the template gives no
        verdict, or the loop declines, nothing is asserted and the next reply starts a new sample."""
        turn = self._turn(index)
        sampled = sample(turn, style) if turn else None
        if turn is None or sampled is None:
            return
        script, is_altered = self.trial, sampled.message is not turn.message
        if is_altered:
            self.trial = Trial(self.model, script.case.put(("messages", index), sampled.message))
            turn = self._turn(index)
        cut = true_bridge(turn) if turn else NoCut.UNKNOWN
        if turn is None or (cut is NoCut.UNKNOWN and not self._is_plain(turn, sampled)):
            self.trial = script
            return
        if self._covers != index:
            self.ids, self.mask = turn.prompt.ids, [0] * len(turn.prompt.ids)
            self.events.append(journal.Started(index, len(self.ids)))
        self.ids, self.mask = self.ids + sampled.ids, self.mask + [1] * len(sampled.ids)
        yield from self._append(turn, sampled, is_altered, cut)

    def _is_plain(self, turn: Turn, sampled: Sample) -> bool:
        """Whether declining this step is a fault."""
        is_usual = sampled.style is Style.CANONICAL and tier_of(self.trial.traits) == "plain"
        return self.reports_declines and is_usual and turn.next_prompt.ok

    def _turn(self, index: int) -> Turn | None:
        """None unless a model could write that message, and an environment could give those answers."""
        turn = next((turn for turn in self.trial.turns if turn.index == index), None)
        return turn if turn and answers_fit(turn) else None

    def _append(self, turn: Turn, sampled: Sample, is_altered: bool, found: Cut | NoCut) -> Outcomes:
        case, cut = turn.closed.case, found if isinstance(found, Cut) else None
        data = {"messages": case.messages, "ids": self.ids, "new_messages": turn.following, "tools": case.tools}
        result, error, changed, place = self.loop.call(data, self.keywords)
        # A helper of ours that raises has declined, and says why.
        reason, result = (str(result), None) if isinstance(result, RemedyError) and not error else (None, result)
        is_ids = not error and (self.loop.is_ours or result is None or self._is_ids(result))
        kind = "declined" if result is None else "forked" if isinstance(result, Fork) else "appended"
        outcome = f"raises {error}" if error else _outcome(kind if is_ids else "", result)
        self.events.append(journal.Stepped(turn.index, turn.end, sampled, is_altered, turn.following, outcome))
        self.tally[kind] += 1
        if changed:
            yield self._violation(faults.MUTATES, turn, cut, note=f"it changed `{changed}`")
        if not is_ids:
            yield replace(self._violation(faults.RAISED if error else faults.WRONG_TYPE, turn, cut), place=place)
        elif result is None:
            if self._is_plain(turn, sampled):
                yield self._violation(faults.DECLINED, turn, cut, note=reason)
        elif found is NoCut.UNKNOWN and kind == "appended":
            self.tally.update(appended=-1, unjudged=1)
        else:
            yield from self._judge(turn, sampled, cut, result)
            self.mask = [] if kind == "forked" else self.mask
            self.ids, self.mask, self._covers = list(result), self.mask + [0] * (len(result) - len(self.mask)), turn.end

    def _is_ids(self, result: Any) -> bool:
        if not isinstance(result, list) or not set(map(type, result)) <= {int}:
            return False
        return not any(self.model.token_text(id).startswith("<unknown id") for id in set(result).difference(self.ids))

    def _judge(self, turn: Turn, sampled: Sample, cut: Cut | None, result: list[int]) -> Outcomes:
        if isinstance(result, Fork):
            is_right = result == turn.next_prompt.ids or keeps_typed_tokens_as_text(turn, result, turn.next_prompt.ids)
            yield HELD if is_right else self._differs(faults.WRONG_FORK, turn, cut, result, turn.next_prompt.ids)
            return
        if fault := faults.history_fault(self.model, self.ids, self.mask, result):
            yield self._differs(fault, turn, cut, result, self._expected(sampled, cut))
        elif cut is None:
            sides = Side("loop", result), Side("template", turn.next_prompt.ids)
            yield self._violation(faults.NO_BRIDGE, turn, cut, sides)
        else:
            yield from self._judge_bridge(turn, sampled, cut, result)

    def _judge_bridge(self, turn: Turn, sampled: Sample, cut: Cut, result: list[int]) -> Outcomes:
        model, appended = self.model, result[len(self.ids) :]
        added = faults.after_closing(model, appended, cut) if sampled.is_cut_off else appended
        if added is not None and miscredits(turn):
            if added == cut.bridge:
                yield self._violation(faults.MISCREDITED, turn, cut, note=f"it appends {model.decode(added)!r}")
                return
            credited = credited_bridge(turn)
            if credited is None or "marker-text" in self.trial.traits:
                return
            cut = cut._replace(bridge=credited)
        if added is not None and (added == cut.bridge or keeps_typed_tokens_as_text(turn, added, cut.bridge)):
            yield HELD
        else:
            fault = faults.UNCLOSED if added is None else faults.bridge_fault(model, added, cut)
            yield self._differs(fault, turn, cut, result, self._expected(sampled, cut))

    def _expected(self, sampled: Sample, cut: Cut | None) -> list[int]:
        return [*self.ids, *[cut.terminator] * sampled.is_cut_off, *cut.bridge] if cut else self.ids

    def _differs(self, fault: Fault, turn: Turn, cut: Cut | None, result: list[int], expected: list[int]) -> Violation:
        mask = None if isinstance(result, Fork) else self.mask + [0] * (len(expected) - len(self.mask))
        note = journal.first_wrong_id(self.model, shared_length(result, expected), result, expected)
        return self._violation(fault, turn, cut, (Side("loop", result), Side("should be", expected, None, mask)), note)

    def _violation(
        self, fault: Fault, turn: Turn, cut: Cut | None, sides: tuple[Side, ...] = (), note: str | None = None
    ) -> Violation:
        model, loop, events = self.model, self.loop, list(self.events)
        styles = {it.sample.style for it in events if isinstance(it, journal.Stepped)}
        is_unusual = not styles.isdisjoint((Style.SPLIT, Style.SPACING))
        script = loop.source and journal.script(model, loop.source, self.keywords, events, cut, fault)
        return Violation(
            replace(fault, layer=loop.layer),
            None if fault.once else turn.following[0]["role"],
            None if fault.once else "message",
            script,
            sides,
            case=self.shown,
            tier="hostile" if is_unusual else None,
            details=lambda: [f"loop: {loop.name}", *journal.print_out(model, events), *filter(None, [note])],
        )


def _outcome(kind: str, result: Any) -> str:
    if not kind:
        return f"returns {type(result).__name__} {repr(result)[:60]}"
    return "declines" if result is None else f"{'forks with' if kind == 'forked' else 'returns'} {len(result)} ids"


_REWRITE = "rewrite"
_PLANS: Sequence[str] = (*Style, _REWRITE)


def lacks_cuts(model: Model) -> str | None:
    if reason := lacks_replies(model):
        return reason
    if not any(isinstance(true_bridge(turn), Cut) for trial in _specimens(model) for turn in trial.turns):
        return "no stop token stands between a reply and the next message, so there is nothing to append to"
    return None


@per_model
def _takes_steps(model: Model) -> bool:
    """A loop that declines even the simplest asserts nothing, so its cell is unchecked and not merely warned about."""
    return takes_a_step(model, loop_of(model))


@per_model
def _steps(_: Model) -> Counter[str]:
    """How many the loop appended, forked and declined, and how many it appended where the template gives no verdict."""
    return Counter()


def takes_a_step(model: Model, loop: Subject) -> bool:
    return any(list(_played(trial, loop, Style.CANONICAL, Counter())) for trial in _specimens(model))


def _specimens(model: Model) -> list[Trial]:
    return [trial for shape in ("uau", "u1") if (trial := specimen(model, shape)).is_supported]


def _declines(model: Model) -> str | None:
    tally = _steps(model)
    words = {"declined": "declined", "forked": "forked", "unjudged": "went unjudged on"}
    counts = [f"{word} {tally[kind]:,}" for kind, word in words.items() if tally[kind]]
    return f"{loop_of(model).name} {' and '.join(counts)} of {tally.total():,} steps" if counts else None


@register_property(
    "rollout",
    family="tito",
    uses=["rl"],
    inapplicable=lacks_cuts,
    faults=LOOP_FAULTS,
    prepare=loop_of,
    remark=_declines,
    is_costly=True,
)
def rollout(trial: Trial) -> Outcomes:
    """A simulated multi-turn loop trains on exactly what was sampled, in the context it was sampled in.

    After every step the ids so far are unchanged, so the mask is 1 on the sampled ids alone, and the ids that the
    loop appends are the template's own. Samples include other token splits, other JSON spacing, and replies cut off
    at a length limit. --bridge chooses the loop. A step that it declines is no pass, and on plain input a warning.
    """
    loop = loop_of(trial.model)
    tally = Counter() if trial.focus else _steps(trial.model)
    # Somebody else's loop meets every style on the shortest cases, so its first finding is the plainest there is.
    plans = _PLANS if not loop.is_ours and len(trial.case.messages) <= 3 else trial.some(_PLANS)
    for plan in plans:
        outcomes = list(_played(trial, loop, plan, tally, _takes_steps(trial.model)))
        # What goes wrong with the usual ids too is not the fault of an unusual sample.
        if Style.CANONICAL not in plans and any(outcomes):
            yield from _played(trial, loop, Style.CANONICAL, Counter())
        yield from outcomes


def _played(trial: Trial, loop: Subject, plan: str, tally: Counter[str], reports_declines: bool = False) -> Outcomes:
    """Ends at the first step that goes wrong."""
    keywords = loop.keywords(trial.case.kwargs)
    replies = [turn.index for turn in trial.turns if turn.following]
    if keywords is None or not replies:
        return
    played = Episode(trial, loop, keywords, reports_declines)
    style = Style.CANONICAL if plan == _REWRITE else Style(plan)
    if not loop.is_ours and (case := with_room_for(style, trial)) is not trial.case:
        played.follow(case)
        played.shown = case
    dropped = 0
    # A loop of ours keeps no state, so each step stands alone. The last has the most history to get wrong.
    for index in [*trial.some(replies[:-1]), replies[-1]] if loop.is_ours else replies:
        if plan == _REWRITE and index != replies[0] and not dropped:
            dropped = _forget(played, index)
        outcomes: list[Violation | None] = list(played.step(index - dropped, style))
        yield from outcomes
        if outcomes and outcomes[-1] and outcomes[-1].fault.kind != DECLINED.kind:
            break
    tally.update(played.tally)


def _forget(played: Episode, index: int) -> int:
    """The environment drops the exchanges before the latest user turn, and says how many messages that was."""
    messages = played.trial.case.messages
    users = [at for at in range(index) if messages[at]["role"] == "user"]
    if len(users) > 1:
        played.rewrite([*messages[: users[0]], *messages[users[-1] :]])
    return users[-1] - users[0] if users else 0
