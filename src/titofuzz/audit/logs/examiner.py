"""Gives a logged episode its faults, and a fault its finding."""

from collections import Counter
from collections.abc import Iterator

from titofuzz.audit.logs import faults
from titofuzz.audit.logs.episodes import Episode, Finish, Sample
from titofuzz.audit.logs.faults import Sighting
from titofuzz.audit.logs.grammar import Grammar
from titofuzz.audit.logs.replies import Replies, trained_runs
from titofuzz.audit.logs.steps import why_not_extended
from titofuzz.data.case import Case
from titofuzz.data.finding import Blame, Finding
from titofuzz.data.sequences import shared_length
from titofuzz.engine.findings import strips_of
from titofuzz.models.model import Model
from titofuzz.properties.violation import Side

REPLIES, DRIFTED = "replies", "drifted replies"


class LogExaminer:
    def __init__(self, model: Model) -> None:
        self.model, self.grammar = model, Grammar(model)
        self._last_id = max([*model.added_tokens, model.tokenizer.backend_tokenizer.get_vocab_size(False) - 1])

    def examine(self, episode: Episode, counts: Counter[str] | None = None) -> Iterator[Sighting]:
        """Steps that extend one another are checked as the one sequence that they make."""
        counts = Counter() if counts is None else counts
        for step, (ids, _, _) in enumerate(episode, 1):
            if ids and not 0 <= min(ids) <= max(ids) <= self._last_id:
                at = next(at for at, id in enumerate(ids) if not 0 <= id <= self._last_id)
                yield Sighting(faults.FOREIGN_IDS, step, at, (), f"Token {at} has the id {ids[at]}.")
                return
        joined, finishes = Sample([], []), dict[int, Finish]()
        for step, sample in enumerate(episode, 1):
            at = shared_length(joined.ids, sample.ids)
            if at < len(joined.ids):
                fault = why_not_extended(self.grammar, joined.ids, sample.ids, at)
                yield Sighting(
                    fault, step, at, (Side(f"step {step - 1}", joined.ids), Side(f"step {step}", sample.ids))
                )
                yield from self._examine_sequence(step - 1, joined, finishes, counts)
                joined, finishes = sample, {}
            else:
                joined = Sample(sample.ids, [*map(max, joined.mask, sample.mask), *sample.mask[at:]])
            finishes |= {end: sample.finish for _, end in trained_runs(sample.mask)[-1:]}
        yield from self._examine_sequence(len(episode), joined, finishes, counts)

    def _examine_sequence(
        self, step: int, sample: Sample, finishes: dict[int, Finish], counts: Counter[str]
    ) -> Iterator[Sighting]:
        ids, replies = sample.ids, Replies(self.grammar, sample.ids, sample.mask, finishes)
        logged = [Side("logged", ids, None, sample.mask)]
        if not replies.runs:
            yield Sighting(faults.NOTHING_TRAINED, step, max(0, len(ids) - 1), logged)
        for fault, at in replies.flaws():
            yield Sighting(fault, step, at, logged, self._expectation(fault))
        for start, end in replies.runs:
            counts[REPLIES] += 1
            if (again := replies.reencoded(start, end)) is not None:
                counts[DRIFTED] += 1
                at = start + shared_length(ids[start:end], again)
                yield Sighting(
                    faults.DRIFT, step, at, (Side("sampled", ids), Side("encoded again", ids[:start] + again))
                )

    def _expectation(self, fault: faults.LogFault) -> str:
        frames = {faults.BAD_OPENING: self.grammar.openings, faults.BAD_CLOSING: self.grammar.closings}.get(fault)
        return f"The template writes {' or '.join(map(repr, sorted(frames, key=len)[:4]))}." if frames else ""

    def describe(self, episode: Episode, fault: faults.LogFault) -> Finding:
        sighting = next(it for it in self.examine(episode) if it.fault is fault)
        return Finding(
            id=f"{fault.property}/{fault.kind}",
            kind=fault.kind,
            severity=fault.severity,
            tier="plain",
            summary=fault.summary,
            blame=Blame("tokenizer" if fault is faults.DRIFT else "your-code"),
            case=Case([]),
            details=[sighting.detail] if sighting.detail else [],
            strips=strips_of(self.model, sighting.sides, sighting.mark),
            hurts=["rl"],
            remedy=fault.remedy,
        )
