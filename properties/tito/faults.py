"""The ways in which a loop's step goes wrong, and how to tell which it was."""

from typing import Any

from titofuzz.data.sequences import shared_length, squeeze, starts_with
from titofuzz.models.model import Model
from titofuzz.properties.tito.oracle import Cut
from titofuzz.properties.violation import Fault

_KEEP = "Keep the sampled ids and append to them, as titofuzz.bridge does."
_FORK = "Where the history has to be rendered again, return it as titofuzz.Fork(ids) and start a new sample."
_OWN = "Take the ids after the turn's stop token from a render of the real conversation, as titofuzz.bridge does."
_CONTRACT = "Return the whole next prompt as a list of ints, or None to decline the step."


def _fault(kind: str, summary: str, remedy: str, once: bool = False, **grading: Any) -> Fault:
    return Fault(kind, summary, remedy, "your-code", once, **grading)


RETOKENIZED = _fault(
    "sample-retokenized",
    "the loop encodes a sample again, and so trains on ids that were not sampled",
    _KEEP,
    True,
    any_tier=True,
)
SAMPLE_CHANGED = _fault(
    "sample-changed",
    "the loop rewrites a sample, and so trains on ids that were not sampled",
    f"{_KEEP} {_FORK}",
    any_tier=True,
)
CONTEXT_CHANGED = _fault(
    "context-changed",
    "the loop changes the prompt that an earlier reply was sampled from",
    f"{_KEEP} {_FORK}",
    any_tier=True,
)
UNCLOSED = _fault(
    "turn-left-open",
    "the loop does not close a turn that was cut off at the length limit",
    "Add the turn's terminator, with mask 0, as titofuzz.bridge does.",
    True,
)
WHITESPACE_LOST = _fault(
    "whitespace-lost",
    "the loop loses the whitespace that the template writes after the stop token",
    f"Sampling ends at the stop token, so what follows it belongs to the bridge. {_OWN}",
    True,
)
STOP_DOUBLED = _fault(
    "stop-doubled", "the loop writes the stop token again, although the sample ends in it", _OWN, True
)
BRIDGE_SPACING = _fault("bridge-spacing", "the loop tokenizes or spaces {subject} unlike the template", _OWN)
WRONG_BRIDGE = _fault("wrong-bridge", "the ids that the loop appends for {subject} are not the template's", _OWN)
NO_BRIDGE = _fault(
    "no-bridge", "the loop appends {subject}, although the template writes it before the turn's end", _FORK
)
MISCREDITED = _fault(
    "result-miscredited",
    "the loop labels a tool result with the name of another call, as the template does",
    "Write each result under the name of its own call, as titofuzz.bridge does.",
    True,
)
WRONG_FORK = _fault("wrong-fork", "the loop starts a new sample from a prompt that is not the template's", _FORK)
RAISED = _fault("loop-raised", "the loop raises on {subject} that the template renders", _CONTRACT)
WRONG_TYPE = _fault("loop-result", "the loop returns something other than a list of ids", _CONTRACT, True)
MUTATES = _fault(
    "loop-mutates",
    "the loop changes an argument that its caller still holds",
    "Work on a copy.",
    True,
    severity="warning",
    workaround="pass it copies",
)
DECLINED = _fault(
    "step-declined",
    "the loop declines to append {subject}, so that step is not checked",
    "Start a new sample from the template's own prompt there. titofuzz.Rollout does, and a loop says so with a Fork.",
    severity="warning",
    workaround="fork at that step, as titofuzz.Rollout does",
)

LOOP_FAULTS = [
    *(RETOKENIZED, SAMPLE_CHANGED, CONTEXT_CHANGED, UNCLOSED, WHITESPACE_LOST, STOP_DOUBLED, BRIDGE_SPACING),
    *(WRONG_BRIDGE, NO_BRIDGE, MISCREDITED, WRONG_FORK, RAISED, WRONG_TYPE, MUTATES, DECLINED),
]


def history_fault(model: Model, so_far: list[int], mask: list[int], result: list[int]) -> Fault | None:
    if starts_with(result, so_far):
        return None
    at = shared_length(result, so_far)
    if not mask[at] and not (mask[at + 1 : at + 2] == [1] and model.decode(result).startswith(model.decode(so_far))):
        return CONTEXT_CHANGED
    # Any part of a character decodes alike, so there the same text does not mean the same bytes.
    text = model.decode(so_far)
    is_same_text = model.decode(result).startswith(text) and not text.endswith("\ufffd")
    return RETOKENIZED if is_same_text else SAMPLE_CHANGED


def after_closing(model: Model, added: list[int], cut: Cut) -> list[int] | None:
    """A turn that was cut off may be closed with any markup that ends in its terminator or a stop token."""
    closers = (cut.terminator, *model.stop_ids)
    end = next((at for at, id in enumerate(added) if id in closers or not model.is_filler(id)), len(added))
    return added[end + 1 :] if added[end : end + 1] and added[end] in closers else None


def bridge_fault(model: Model, added: list[int], cut: Cut) -> Fault:
    """For ids that are not the bridge."""
    lost = len(cut.bridge) - len(added)
    if lost > 0 and cut.bridge[lost:] == added and not model.decode(cut.bridge[:lost]).strip():
        return WHITESPACE_LOST
    if added == [cut.terminator, *cut.bridge]:
        return STOP_DOUBLED
    return BRIDGE_SPACING if squeeze(model.decode(added)) == squeeze(model.decode(cut.bridge)) else WRONG_BRIDGE
