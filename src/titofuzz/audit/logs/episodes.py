"""From the fields that RL libraries log to sequences of ids with masks."""

from math import isfinite
from typing import Any, Literal, NamedTuple

from titofuzz.audit.files.rows import BadRowError

type Finish = Literal["stop", "length"] | None

_STEPS = ("steps", "trajectory")
_PROMPTS = ("prompt_ids", "prompt_token_ids")
_REPLIES = ("completion_ids", "response_ids", "completion_token_ids", "token_ids")
_REPLY_MASKS = ("response_mask", "env_mask", "completion_mask", "loss_mask")
_SEQUENCES = ("ids", "token_ids", "tokens", "input_ids")
_MASKS = ("mask", "loss_mask", "assistant_masks", "completion_mask", "labels")
_FINISHES: dict[str, Finish] = {"stop": "stop", "tool_calls": "stop", "completed": "stop"}
_FINISHES |= {"length": "length", "truncated": "length", "abort": "length", "aborted": "length"}
_IGNORED_LABEL = -100


class Sample(NamedTuple):
    ids: list[int]
    mask: list[int]
    finish: Finish = None
    """Why its last reply ended, if the log says."""


type Episode = list[Sample]
"""Each sample should extend the one before it."""


def episodes_in(row: Any) -> list[Episode] | None:
    """None if the row holds no ids. A batch, or a request with several choices, gives several."""
    steps = next((row[it] for it in _STEPS if it in row), None) if isinstance(row, dict) else row
    if isinstance(steps, list) and steps and _has_ids(steps[0]):
        return [[_samples(step)[0] for step in steps]]
    return [[sample] for sample in _samples(row)] if _has_ids(row) else None


def is_log_without_ids(row: Any) -> bool:
    """Its prompts went through the template already, so they are no conversations either."""
    if not isinstance(row, dict) or not isinstance(row.get("prompt") or row.get("input"), str):
        return False
    return (
        "advantage" in row or "step" in row or ({"input", "output", "score"} <= row.keys() and "instruction" not in row)
    )


def as_row(episode: Episode) -> dict[str, Any]:
    """In the plain format."""
    steps = [{"ids": it.ids, "mask": it.mask} | ({"finish_reason": it.finish} if it.finish else {}) for it in episode]
    return steps[0] if len(steps) == 1 else {"steps": steps}


def _has_ids(step: Any) -> bool:
    if not isinstance(step, dict):
        return False
    if isinstance(step.get("tokens"), dict):
        return _has_ids(step["tokens"])
    if _first(step, _PROMPTS) is not None:
        return True
    # A dataset may have a column of that name for something else, but then it has no mask.
    return isinstance(_first(step, _SEQUENCES), list) and (
        _first(step, _MASKS) is not None or "response_length" in step
    )


def _first(step: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((step[name] for name in names if step.get(name) is not None), None)


def _samples(step: Any) -> list[Sample]:
    if not _has_ids(step):
        raise BadRowError("one of its steps has no token ids")
    if isinstance(step.get("tokens"), dict):
        step = step | step["tokens"]
    prompts, choices = _first(step, _PROMPTS), step.get("choices")
    if choices and isinstance(choices, list) and all(isinstance(choice, dict) for choice in choices):
        return [_sample(step | choice) for choice in choices]
    if prompts and isinstance(prompts, list) and isinstance(prompts[0], list):
        columns = {key: it for key, it in step.items() if isinstance(it, list) and len(it) == len(prompts)}
        return [_sample({key: column[at] for key, column in columns.items()}) for at in range(len(prompts))]
    return [_sample(step)]


def _sample(step: dict[str, Any]) -> Sample:
    if (prompt := _first(step, _PROMPTS)) is not None:
        prompt, reply = _ids(prompt, "the prompt"), _ids(_first(step, _REPLIES), "the completion")
        mask = _mask(step.get("prompt_mask"), len(prompt), 0) + _mask(_first(step, _REPLY_MASKS), len(reply), 1)
        return Sample(prompt + reply, mask, _finish(step))
    ids, given = _ids(_first(step, _SEQUENCES), "the sequence"), _first(step, _MASKS)
    if given is step.get("labels") and isinstance(given, list):
        given = [label != _IGNORED_LABEL for label in given]
    covered = step.get("response_length")
    covered = len(ids) if covered is None else covered
    if type(covered) is not int or not 0 <= covered <= len(ids):
        raise BadRowError(f"response_length is not a number from 0 to {len(ids)}")
    return Sample(ids, [0] * (len(ids) - covered) + _mask(given, covered, 1), _finish(step))


def _ids(value: Any, what: str) -> list[int]:
    if isinstance(value, list) and set(map(type, value)) <= {int}:
        return value
    # A data frame turns whole numbers into floats.
    if isinstance(value, list) and all(type(it) in (int, float) and it % 1 == 0 for it in value):
        return [int(it) for it in value]
    raise BadRowError(f"{what} is not a list of whole numbers")


def _mask(value: Any, size: int, default: int) -> list[int]:
    if value is None:
        return [default] * size
    if not isinstance(value, list) or not set(map(type, value)) <= {int, bool, float} or not isfinite(sum(value)):
        raise BadRowError("a mask is not a list of numbers")
    if len(value) != size:
        raise BadRowError(f"a mask has {len(value):,} entries for {size:,} ids", "mask-length")
    return [1 if it else 0 for it in value]


def _finish(step: dict[str, Any]) -> Finish:
    if isinstance(step.get("is_truncated"), bool):
        return "length" if step["is_truncated"] else "stop"
    reason = step.get("finish_reason") or step.get("status")
    return _FINISHES.get(reason.strip().lower()) if isinstance(reason, str) else None
