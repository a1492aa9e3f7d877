"""One episode of multi-turn RL, with a scripted policy and the loop under test."""

from collections import Counter
from dataclasses import replace
from typing import Any

from titofuzz.data.case import Case, Message
from titofuzz.data.sequences import shared_length
from titofuzz.properties.tito import faults, journal
from titofuzz.properties.tito.oracle import Cut, NoCut, answers_fit, miscredits, true_bridge
from titofuzz.properties.tito.policy import Sample, Style, sample
from titofuzz.properties.trial import Trial
from titofuzz.properties.turn import Turn
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation
from titofuzz.subjects.fork import Fork
from titofuzz.subjects.subjects import Subject


class Rollout:
    """`trial` is the script: the messages that the policy and the environment are going to write."""

    def __init__(self, trial: Trial, loop: Subject, keywords: dict[str, Any]) -> None:
        self.trial, self.model, self.loop, self.keywords = trial, trial.model, loop, keywords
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
        cut = true_bridge(turn) if turn else NoCut.UNKNOWN
        if turn is None or cut is NoCut.UNKNOWN:
            return
        sampled = sample(turn, style, cut.terminator if isinstance(cut, Cut) else None)
        if sampled is None:
            return
        is_altered = sampled.message is not turn.message
        if is_altered:
            script, self.trial = (
                self.trial,
                Trial(self.model, self.trial.case.put(("messages", index), sampled.message)),
            )
            turn = self._turn(index)
            cut = true_bridge(turn) if turn else NoCut.UNKNOWN
            if turn is None or cut is NoCut.UNKNOWN:
                self.trial = script
                return
        if self._covers != index:
            self.ids, self.mask = turn.prompt.ids, [0] * len(turn.prompt.ids)
            self.events.append(journal.Started(index, len(self.ids)))
        self.ids, self.mask = self.ids + sampled.ids, self.mask + [1] * len(sampled.ids)
        yield from self._append(turn, sampled, is_altered, cut if isinstance(cut, Cut) else None)

    def _turn(self, index: int) -> Turn | None:
        """None unless a model could write that message, and an environment could give those answers."""
        turn = next((turn for turn in self.trial.turns if turn.index == index), None)
        return turn if turn and answers_fit(turn) else None

    def _append(self, turn: Turn, sampled: Sample, is_altered: bool, cut: Cut | None) -> Outcomes:
        case = turn.closed.case
        data = {"messages": case.messages, "ids": self.ids, "new_messages": turn.following, "tools": case.tools}
        result, error, changed, place = self.loop.call(data, self.keywords)
        is_ids = not error and (self.loop.is_ours or result is None or self._is_ids(result))
        kind = "declined" if result is None else "forked" if isinstance(result, Fork) else "appended"
        outcome = f"raises {error}" if error else _outcome(kind if is_ids else "", result)
        self.events.append(journal.Stepped(turn.index, turn.end, sampled, is_altered, turn.following, outcome))
        self.tally[kind] += 1
        if changed:
            yield self._violation(faults.MUTATES, turn, cut, note=f"it changed `{changed}`")
        if not is_ids:
            yield replace(self._violation(faults.RAISED if error else faults.WRONG_TYPE, turn, cut), place=place)
        elif result is not None:
            yield from self._judge(turn, sampled, cut, result)
            self.mask = [] if kind == "forked" else self.mask
            self.ids, self.mask, self._covers = list(result), self.mask + [0] * (len(result) - len(self.mask)), turn.end

    def _is_ids(self, result: Any) -> bool:
        if not isinstance(result, list) or not set(map(type, result)) <= {int}:
            return False
        return not any(self.model.token_text(id).startswith("<unknown id") for id in set(result).difference(self.ids))

    def _judge(self, turn: Turn, sampled: Sample, cut: Cut | None, result: list[int]) -> Outcomes:
        if isinstance(result, Fork):
            is_right = result == turn.next_prompt.ids
            yield HELD if is_right else self._differs(faults.WRONG_FORK, turn, cut, result, turn.next_prompt.ids)
            return
        expected = [*self.ids, *[cut.terminator] * sampled.is_cut_off, *cut.bridge] if cut else self.ids
        if fault := faults.history_fault(self.model, self.ids, self.mask, result):
            yield self._differs(fault, turn, cut, result, expected)
        elif cut is None:
            sides = Side("loop", result), Side("template", turn.next_prompt.ids)
            yield self._violation(faults.NO_BRIDGE, turn, cut, sides)
        else:
            fault = faults.bridge_fault(self.model, result[len(self.ids) :], cut, sampled.is_cut_off)
            if not miscredits(turn):
                yield self._differs(fault, turn, cut, result, expected) if fault else HELD
            elif fault is None:  # The template is wrong here, so only a loop that agrees with it is known to be.
                note = f"it appends {self.model.decode(cut.bridge)!r}"
                yield self._violation(faults.MISCREDITED, turn, cut, note=note)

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
