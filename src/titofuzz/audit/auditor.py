"""What a worker does with rows of any sort."""

import gc
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from titofuzz.audit.dataset.checks import chosen_properties, row_checks
from titofuzz.audit.dataset.examiner import ConversationExaminer
from titofuzz.audit.dataset.shapes import Conversation, conversations_in
from titofuzz.audit.files.rows import BadRowError, Row
from titofuzz.audit.logs import faults
from titofuzz.audit.logs.episodes import episodes_in, is_log_without_ids
from titofuzz.audit.logs.examiner import LogExaminer
from titofuzz.audit.logs.reducer import reduce_episode
from titofuzz.audit.problems import MISREAD, UNCHECKED, problem_finding
from titofuzz.audit.symptoms import ROWS, Cause, Symptom, Tally
from titofuzz.data.finding import Use
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.job import load_guarded
from titofuzz.engine.pool import PATIENCE_SECONDS
from titofuzz.engine.worker import Link
from titofuzz.errors import TitofuzzError, first_line
from titofuzz.models.model import Model

CONVERSATIONS, EPISODES, TEXT_LOGS = "conversations", "episodes", "logs without ids"


@dataclass(frozen=True)
class Brief:
    """What to check on each row."""

    spec: ModelSpec
    properties: tuple[str, ...] = ()
    uses: tuple[Use, ...] = Settings.uses
    max_length: int | None = None
    from_arrow: bool = False

    def log_properties(self) -> list[str]:
        chosen = {property.name for property in chosen_properties(self.properties)}
        return [name for name in faults.PROPERTIES if not self.properties or name in chosen]


class Auditor:
    def __init__(self, model: Model, brief: Brief, pulse: Callable[[], None] = lambda: None) -> None:
        self.model, self.brief, self.pulse = model, brief, pulse
        self.dataset = ConversationExaminer(model, row_checks(brief.properties, brief.max_length), pulse)
        self._log_properties = brief.log_properties()

    @cached_property
    def logs(self) -> LogExaminer:
        if self.model.stand_in:
            raise TitofuzzError("it holds token ids, which need the model's own tokenizer, not a bare template")
        return LogExaminer(self.model)

    def examine(self, row: Row, tally: Tally) -> str | None:
        """Adds the row to the tally. Gives the reason, if it could not be checked."""
        self.pulse()
        tally.checked[ROWS] += 1
        try:
            symptoms, problem = set(self._symptoms(row, tally.checked, tally.counts)), None
        except BadRowError as error:
            symptoms, problem = {Symptom(ROWS, error.kind)}, str(error)
        except TitofuzzError as error:
            symptoms, problem = {Symptom(ROWS, UNCHECKED)}, str(error)
        except Exception as error:  # Rows hold anything, and no one of them may end the audit.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            symptoms, problem = {Symptom(ROWS, UNCHECKED)}, f"{type(error).__name__} at {place}: {first_line(error)}"
        for symptom in symptoms:
            tally.add(symptom, row._replace(problem=problem) if problem else row)
        return problem

    def _symptoms(self, row: Row, checked: Counter[str], counts: Counter[str]) -> Iterator[Symptom]:
        value = row.value()
        if (episodes := episodes_in(value)) is not None:
            seen = [sighting.fault for episode in episodes for sighting in self.logs.examine(episode, counts)]
            yield from (Symptom(it.property, it.kind) for it in seen if it.property in self._log_properties)
            counts[EPISODES] += 1
            checked.update(self._log_properties)
        elif is_log_without_ids(value):
            counts[TEXT_LOGS] += 1
        else:
            asserted: set[str] = set()
            for conversation in conversations_in(value, self.brief.from_arrow):
                verdict = self.dataset.examine(conversation.case)
                asserted.update(verdict.asserted)
                yield from verdict.faults
                if self._is_misread(conversation):
                    yield Symptom(ROWS, MISREAD)
            counts[CONVERSATIONS] += 1
            checked.update(asserted)

    def _is_misread(self, conversation: Conversation) -> bool:
        if conversation.as_written is None:
            return False
        standard, written = (self.model.renderer.render_afresh(case, False) for case in conversation if case)
        return standard.text != written.text

    def explain(self, symptom: Symptom, row: Row) -> Cause:
        if symptom.property == ROWS:
            return Cause(problem_finding(symptom.kind, row.number, row.problem or self._misreading(row)), symptom)
        value = row.value()
        if (episodes := episodes_in(value)) is not None:
            sightings = ((episode, it.fault) for episode in episodes for it in self.logs.examine(episode))
            episode, fault = next(pair for pair in sightings if pair[1].kind == symptom.kind)
            return Cause(self.logs.describe(reduce_episode(self.logs, episode, fault, self.pulse), fault), symptom)
        cases = [conversation.case for conversation in conversations_in(value, self.brief.from_arrow)]
        case = next((it for it in cases[:-1] if symptom in self.dataset.examine(it).faults), cases[-1])
        return self.dataset.explain(symptom, case, self.brief.uses)

    def _misreading(self, row: Row) -> str:
        pairs = (
            (written["role"], standard["role"])
            for case, as_written in conversations_in(row.value(), self.brief.from_arrow)
            for standard, written in zip(case.messages, (as_written or case).messages, strict=True)
        )
        return "it has " + ", ".join(
            f"{ours!r} for {theirs!r}" for ours, theirs in dict(pairs).items() if ours != theirs
        )


_LOADED: dict[str, Auditor] = {}


def auditor_for(brief: Brief, link: Link) -> Auditor:
    """In a worker, which loads the model once for all its tasks."""
    key = repr(brief)
    if key not in _LOADED:
        _LOADED[key] = Auditor(load_guarded(brief.spec, link), brief, link.pulse)
        gc.freeze()  # Or every collection would walk all of transformers.
    link.begin("the template", PATIENCE_SECONDS)
    return _LOADED[key]
