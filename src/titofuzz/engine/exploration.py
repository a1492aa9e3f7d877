"""Chooses the cases for one model, guided by the branches of its template. No property has a say in that."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import IntEnum
from itertools import combinations, islice
from random import Random
from typing import NamedTuple

from titofuzz.data.case import Case
from titofuzz.data.messages import calls_of, is_valid
from titofuzz.data.spec import Settings
from titofuzz.models.model import Model
from titofuzz.models.template import Template
from titofuzz.properties import Trial
from titofuzz.strategies.deepening import saturated, widened
from titofuzz.strategies.guesses import Guesser
from titofuzz.strategies.ladder import ladder
from titofuzz.strategies.mutation import mutate
from titofuzz.strategies.sketch import Sketch
from titofuzz.strategies.traits import GUESSED

_THOROUGH_RUNGS = 36
"""On the smallest cases every option is tried, so that what they show does not depend on luck."""
_GUESSES_PER_EXAMPLE = 10
_SHORT = 4
_MAX_PARENTS = 2_000
_MAX_REMEMBERED = 2_000_000
_BATCH_CASES, _TIMED_BATCH_CASES = 1_500, 50
_BATCH_CHARS = 30_000_000
"""The renders of a batch are held until every cell has had it."""


class Novelty(IntEnum):
    """What a case has that no case before it had, most promising first."""

    FEATURE = 0
    """A branch of the template, a pair of traits, or the roles and calls of a short case. Or it is thorough."""
    SHAPE = 1
    """Its fields, the traits of each message, or its way through the template."""
    VALUE = 2


class Candidate(NamedTuple):
    trial: Trial
    novelty: Novelty = Novelty.FEATURE
    can_breed: bool = False
    is_repeat: bool = False
    """It may come up again, so it is not counted."""


class Explorer:
    def __init__(self, model: Model, settings: Settings, pulse: Callable[[], None]) -> None:
        self.model, self.settings, self.pulse = model, settings, pulse
        self.corpus: list[Case] = []
        """The cases that reached a branch first, valid or not."""
        self._random = Random(settings.seed)
        self._seen: dict[int, bool] = {}
        """By the hash of a case, whether it was thorough."""
        self._parents: list[Case] = []
        self._firsts: list[Case] = []
        """The parents that reached a branch first."""
        self._deepened = 0
        self._by_offered: dict[Template, set[int]] = defaultdict(set)
        self._by_others: dict[Template, set[int]] = defaultdict(set)
        """The branches that cases reached which were only rendered, mostly because they are invalid."""
        self._features: set[Hashable] = set()
        self._shapes: dict[Hashable, Trial] = {}

    def batches(
        self, sketches: Iterable[Sketch], stored: Iterable[Case], carried: Iterable[Case], deadline: float | None
    ) -> Iterator[list[Candidate]]:
        """The first is small, so that the plainest faults are reported at once."""
        for template in self.model.templates.values():
            template.covered.clear()
        rungs = ladder(self.model.dialect)
        yield from self._batched(self._first_cases(stored, rungs), _BATCH_CASES)
        yield from self._batched(self._main_cases(rungs, sketches, carried), _BATCH_CASES)
        if deadline:
            yield from self._batched(self._cases_until(deadline), _TIMED_BATCH_CASES)

    def has_offered(self, case: Case, thorough: bool = False) -> bool:
        return self._seen.get(hash(case.key()), -1) >= thorough

    def _batched(self, candidates: Iterator[Candidate], size: int) -> Iterator[list[Candidate]]:
        is_last = False
        while not is_last:
            self.model.renderer.forget()  # What a property rendered would be remembered, and reach no branch here.
            batch, chars = [], 0
            for candidate in candidates:
                batch.append(candidate)
                chars += len(candidate.trial.whole.text) * len(candidate.trial.case.messages)
                if len(batch) >= size or chars > _BATCH_CHARS:
                    break
            else:
                is_last = True
            yield batch
            self._shapes.clear()
            for candidate in batch:
                candidate.trial.release()

    def _first_cases(self, stored: Iterable[Case], rungs: Iterator[Case]) -> Iterator[Candidate]:
        cases = islice(rungs, _THOROUGH_RUNGS)
        smallest = [it for case in cases for it in self.offer(case, thorough=case.tools is None)]
        # These steer nothing, so that a seed gives the same cases with a baseline as without.
        for case in filter(is_valid, stored):
            self.pulse()
            yield Candidate(Trial(self.model, case, thorough=True), is_repeat=True)
        yield from smallest

    def _main_cases(
        self, rungs: Iterator[Case], sketches: Iterable[Sketch], carried: Iterable[Case]
    ) -> Iterator[Candidate]:
        examples = self.settings.examples
        for case in rungs:
            yield from self.offer(case)
        yield from self._deepen()
        for case in carried:
            yield from self._offer_if_new(case)
        for sketch in sketches:
            yield from self.offer(sketch.bind(self.model.dialect))
        yield from self._deepen()
        yield from self._guess(examples * _GUESSES_PER_EXAMPLE)
        # A case that all cells share costs less than one that a cell has to make for itself.
        for _ in range(max(examples // 3, examples * 3 // 2 - len(self._seen))):
            yield from self._mutant()

    def _cases_until(self, deadline: float) -> Iterator[Candidate]:
        yield from self._guess(self.settings.examples * _GUESSES_PER_EXAMPLE * 10)
        while self._parents and time.monotonic() < deadline:
            yield from self._mutant()

    def offer(self, case: Case, *, thorough: bool = False, is_bulky: bool = False) -> list[Candidate]:
        """Nothing for a case that is invalid, or was offered before."""
        key = hash(case.key())
        if key in self._seen or not is_valid(case):
            return []
        if len(self._seen) < _MAX_REMEMBERED:
            self._seen[key] = thorough
        self.pulse()
        trial = Trial(self.model, case, thorough=thorough)
        template = self.model.renderer.template_for(case)
        template.reached.clear()
        trial.whole  # noqa: B018
        path = frozenset(template.reached)
        trial.turns  # noqa: B018
        can_breed = trial.is_supported and GUESSED not in trial.traits
        novelty = self._novelty(trial, path)
        if _counts_as_covering(trial):
            template.covered |= template.reached
        if not template.reached <= self._by_offered[template]:
            novelty = Novelty.FEATURE
            self._by_offered[template] |= template.reached
            self.corpus.append(case)
            self._firsts += [case] * can_breed
        if can_breed and not is_bulky:
            keep_some(self._parents, case, self._random)
        return [Candidate(trial, novelty, can_breed and not is_bulky)]

    def _novelty(self, trial: Trial, path: frozenset[int]) -> Novelty:
        parts = tuple([(part.shape, len(part.slots)) for part in trial.parts])
        shape = (path, trial.traits, repr(trial.case.kwargs), parts)
        # A render that was remembered has left no path.
        if path and not trial.thorough and (like := self._shapes.get(shape)):
            trial.like = like
            return Novelty.VALUE
        self._shapes[shape] = trial
        messages, known = trial.case.messages, len(self._features)
        self._features.update(combinations(("", *sorted(trial.traits)), 2))
        if len(messages) <= _SHORT:
            self._features.add(
                tuple((it["role"], len({call["function"]["name"] for call in calls_of(it)})) for it in messages)
            )
        return Novelty.FEATURE if len(self._features) > known or trial.thorough else Novelty.SHAPE

    def _offer_if_new(self, case: Case) -> list[Candidate]:
        """Only renders the case, unless that reaches a new branch. An invalid one can lead on to other guesses."""
        self.pulse()
        template = self.model.renderer.template_for(case)
        template.reached.clear()
        self.model.renderer.render_afresh(case, True)
        known = self._by_offered[template]
        if template.reached <= known:
            return []
        reached = set(template.reached)
        offered, kept = self.offer(case), self.corpus[-1:]
        if offered:
            known |= reached
            template.covered |= reached if _counts_as_covering(offered[0].trial) else set()
        elif reached - known <= self._by_others[template]:
            return []
        self._by_others[template] |= reached
        if not kept or kept[0] is not case:
            self.corpus.append(case)
            self._firsts += [case for it in offered if it.can_breed]
        return [it._replace(novelty=Novelty.FEATURE) for it in offered]

    def _deepen(self) -> Iterator[Candidate]:
        """Follows up each case that reached a new branch, and in turn those of its follow-ups that do."""
        while self._deepened < len(self._firsts):
            case = self._firsts[self._deepened]
            self._deepened += 1
            for harder in saturated(case, self.model.dialect):
                yield from (it._replace(novelty=Novelty.FEATURE) for it in self.offer(harder, is_bulky=True))
            for wider in widened(case, self.model.dialect):
                yield from self._offer_if_new(wider)

    def _guess(self, budget: int) -> Iterator[Candidate]:
        guesser, templates = Guesser(self.model), self.model.templates.values()
        pending = sorted(self.corpus, key=lambda case: -len(case.key()))
        while pending and budget > 0 and any(len(self._by_offered[it]) < len(it.branches) for it in templates):
            for guess in guesser.around(pending.pop()):
                budget, kept = budget - 1, len(self.corpus)
                yield from self._offer_if_new(guess)
                pending += self.corpus[kept:]

    def _mutant(self) -> Iterator[Candidate]:
        """Half of the parents come from the cases that reached new branches."""
        random = self._random
        if self._parents:
            case, mate = (random.choice(random.choice((self._parents, self._firsts)) or self._parents) for _ in "ab")
            yield from self.offer(mutate(case, mate, self.model.dialect, random))
            yield from self._deepen()


def _counts_as_covering(trial: Trial) -> bool:
    """A guess that the template rejects was no valid input."""
    return trial.whole.ok or GUESSED not in trial.traits


def keep_some(parents: list[Case], case: Case, random: Random) -> None:
    if len(parents) < _MAX_PARENTS:
        parents.append(case)
    else:
        parents[random.randrange(_MAX_PARENTS)] = case
