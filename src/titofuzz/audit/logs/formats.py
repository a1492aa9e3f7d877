"""From the fields that trainers and servers log to sequences of ids with masks."""

from collections.abc import Iterator
from itertools import accumulate, compress, pairwise
from math import isfinite
from typing import Any, Literal, NamedTuple

from titofuzz.audit.files.rows import BadRowError

type Finish = Literal["stop", "length"] | None
type Step = dict[str, Any]

_STEPS = ("steps", "trajectory")
_PROMPTS = ("prompt_ids", "prompt_token_ids", "prompts")
_REPLIES = (
    *("completion_ids", "response_ids", "responses", "completion_token_ids"),
    *("response_token_ids", "output_ids", "token_ids"),
)
_SIDES = ("chosen_ids", "rejected_ids")
_REPLY_MASKS = ("response_mask", "env_mask", "tool_mask", "completion_mask", "loss_mask", "loss_masks")
_SEQUENCES = ("ids", "token_ids", "tokens", "input_ids")
_MASKS = ("mask", "loss_mask", "assistant_masks", "completion_mask")
_FINISHES: dict[str, Finish] = dict.fromkeys(("stop", "tool_calls", "function_call", "completed"), "stop")
_FINISHES |= dict.fromkeys(("length", "truncated", "abort", "aborted"), "length")
_ID_COLUMNS = frozenset({*_STEPS, *_PROMPTS, *_SEQUENCES, "choices", "traces", "nodes"})
_IGNORED_LABEL = -100


class Sample(NamedTuple):
    ids: list[int]
    mask: list[int]
    finish: Finish = None
    """Why its last reply ended, if the log says."""
    stopped_on: str | int | None = None
    """The stop string or stop id of the request, if that is what ended it."""


type Episode = list[Sample]
"""Each sample should extend the one before it."""


def episodes_in(row: Any) -> list[Episode] | None:
    """None if the row holds no ids. A batch, pack, tree, pair, or request with several choices gives several."""
    if isinstance(row, dict) and _ID_COLUMNS.isdisjoint(row):
        return None
    steps = _first(row, _STEPS) if isinstance(row, dict) else row
    if isinstance(steps, list) and any(map(_has_ids, steps)):
        # The episode goes on from the first choice of each step.
        choices = [_samples(step) for step in steps]
        return [[it for samples in choices for it in samples[:1]], *([it] for samples in choices for it in samples[1:])]
    if not isinstance(row, dict):
        return None
    if traces := _traces(row):
        return [[sample] for trace in traces for sample in _branches(trace)]
    if not _has_ids(row):
        return None
    samples, ends = _samples(row), row.get("is_last_step")
    if not isinstance(ends, list) or len(ends) != len(samples):
        return [[sample] for sample in samples]
    cuts = [0, *(at for at, is_last in enumerate(ends[:-1], 1) if is_last), len(samples)]
    return [samples[start:end] for start, end in pairwise(cuts)]


def is_pair(row: Any) -> bool:
    return isinstance(row, dict) and all(_is_ids(row.get(name)) for name in _SIDES)


def is_log_without_ids(row: Any) -> bool:
    """It records what a model wrote during a run, and is no data to train on."""
    if not isinstance(row, dict) or "messages" in row:
        return False
    keys = row.keys()
    if {"traces", "output_response"} & keys or (isinstance(row.get("choices"), list) and {"object", "usage"} & keys):
        return True
    if keys >= {"prompt", "completion", "advantage"}:
        return True
    return isinstance(row.get("input"), str) and keys >= {"output", "score"} and "instruction" not in row


def as_row(episode: Episode) -> dict[str, Any]:
    """In the plain format."""
    names = ("ids", "mask", "finish_reason", "stop_reason")
    steps = [{name: value for name, value in zip(names, it, strict=True) if value is not None} for it in episode]
    return steps[0] if len(steps) == 1 else {"steps": steps}


def _first(step: Step, names: tuple[str, ...]) -> Any:
    return next((step[name] for name in names if step.get(name) is not None), None)


def _is_ids(value: Any) -> bool:
    """One sequence or a batch. Other data has columns of these names that hold texts."""
    while isinstance(value, list) and value:
        value = value[0]
    return type(value) in (int, float, list)


def _choices(step: Step) -> list[Step]:
    choices = step.get("choices")
    return choices if isinstance(choices, list) and all(isinstance(it, dict) for it in choices) else []


def _has_ids(step: Any) -> bool:
    if not isinstance(step, dict):
        return False
    if isinstance(step.get("tokens"), dict):
        return _has_ids(step["tokens"])
    if _first(step, _PROMPTS[:-1]) is not None or any(map(_has_ids, _choices(step))):
        return True
    if isinstance(prompts := step.get("prompts"), list) and prompts and _is_ids(prompts):
        return True
    # Other data has columns named ids or tokens, but no mask. With no labels, a trainer trains on all the input_ids.
    sequence, mask = _first(step, _SEQUENCES), _first(step, ("labels", *_MASKS, "response_length"))
    return isinstance(sequence, list) and _is_ids(sequence) and (mask is not None or "input_ids" in step)


def _samples(step: Any) -> list[Sample]:
    if not _has_ids(step):
        raise BadRowError("one of its steps has no token ids")
    if isinstance(step.get("tokens"), dict):
        step = step | step["tokens"]
    if choices := _choices(step):
        return [_exchange(step | {key: it for key, it in choice.items() if it is not None}) for choice in choices]
    if size := batch_size(step):
        return [sample for item in unbatched(step, size) for sample in _samples(item)]
    if is_pair(step):
        return [_exchange(step | {"completion_ids": step[name]}) for name in _SIDES]
    return list(_sequences(step)) if _first(step, _PROMPTS) is None else [_exchange(step)]


def batch_size(step: Step) -> int | None:
    leading = _first(step, (*_PROMPTS, *_SEQUENCES))
    return len(leading) if leading and isinstance(leading, list) and isinstance(leading[0], list) else None


def unbatched(batch: Step, size: int) -> list[Step]:
    columns = {key: it for key, it in batch.items() if isinstance(it, list) and len(it) == size}
    for name in ("labels", "attention_mask", *_MASKS, *_REPLY_MASKS, *_REPLIES):
        if isinstance(batch.get(name), list) and name not in columns:
            raise BadRowError(f"{name} has {len(batch[name]):,} entries for a batch of {size:,}", "mask-length")
    return [{key: column[at] for key, column in columns.items()} for at in range(size)]


def _exchange(step: Step) -> Sample:
    """A prompt and what followed it."""
    prompt, reply = _ids(_first(step, _PROMPTS), "the prompt"), _ids(_first(step, _REPLIES), "the completion")
    ids, of_prompt = prompt + reply, _mask(step, ("prompt_mask",), len(prompt), 0)
    attended = _mask(step, ("attention_mask",), len(ids), 1)
    # In verifiers, prompt_mask is a loss mask. In TRL's batches it tells a prompt from its padding.
    if "tokens" not in step and any(of_prompt) and of_prompt == sorted(of_prompt):
        attended[: len(prompt)], of_prompt = of_prompt, [0] * len(prompt)
    is_masked = _first(step, _REPLY_MASKS) is not None
    of_reply = _mask(step, _REPLY_MASKS, len(reply), 1) if is_masked else attended[len(prompt) :]
    return _unpadded(Sample(ids, of_prompt + of_reply, *_ending(step)), attended)


def _sequences(step: Step) -> Iterator[Sample]:
    """Whole sequences, of which a pack holds several."""
    ids = _ids(_first(step, _SEQUENCES), "the sequence")
    covered = len(ids) if step.get("response_length") is None else step["response_length"]
    if type(covered) is not int or not 0 <= covered <= len(ids):
        raise BadRowError(f"response_length is not a number from 0 to {len(ids)}")
    if step.get("labels") is None:
        mask = [0] * (len(ids) - covered) + _mask(step, _MASKS, covered, 1)
    else:
        mask = _labelled(ids, _ids(step["labels"], "labels"))
    attended = _mask(step, ("attention_mask",), len(ids), 1)
    cuts = _cuts(step, attended)
    for start, end in pairwise(cuts):
        ending = _ending(step) if end == len(ids) else ()
        sample = _unpadded(Sample(ids[start:end], mask[start:end], *ending), attended[start:end])
        # A packed batch has no attention mask, and its padding counts as one more sequence.
        if len(cuts) == 2 or any(sample.mask) or len(set(sample.ids)) > 1:
            yield sample


def _labelled(ids: list[int], labels: list[int]) -> list[int]:
    if len(labels) != len(ids):
        raise BadRowError(f"labels has {len(labels):,} entries for {len(ids):,} ids", "mask-length")
    for at, (id, label) in enumerate(zip(ids, labels, strict=True)):
        if label not in (id, _IGNORED_LABEL):
            raise BadRowError(f"token {at} has the id {id} and the label {label}", "labels-differ")
    return [int(label != _IGNORED_LABEL) for label in labels]


def _cuts(step: Step, attended: list[int]) -> list[int]:
    """Where each sequence of a pack starts, and where the last one ends."""
    size, positions = len(attended), step.get("position_ids")
    if step.get("seq_lengths") is not None:
        cuts = [0, *accumulate(_ids(step["seq_lengths"], "seq_lengths"))]
        if cuts != sorted(cuts) or not sum(attended) <= cuts[-1] <= size:
            raise BadRowError(f"seq_lengths adds up to {cuts[-1]:,} for {size:,} ids", "mask-length")
        return [*cuts[:-1], size]
    if isinstance(positions, list) and len(positions) == size:
        starts = [at for at in range(1, size) if positions[at] == 0 and attended[at - 1] and attended[at]]
    else:  # Some collators number the sequences in the attention mask.
        numbers = step.get("attention_mask") or ()
        starts = [at for at, (left, right) in enumerate(pairwise(numbers), 1) if left and right and left != right]
    return [0, *starts, size]


def _unpadded(sample: Sample, attended: list[int]) -> Sample:
    if all(attended):
        return sample
    if padded := [at for at, (bit, is_real) in enumerate(zip(sample.mask, attended, strict=True)) if bit > is_real]:
        raise BadRowError(f"token {padded[0]} is trained, and its attention mask is 0", "padding-trained")
    return sample._replace(ids=list(compress(sample.ids, attended)), mask=list(compress(sample.mask, attended)))


def _traces(row: Step) -> list[Step]:
    traces = row.get("traces", [row])
    return [
        trace
        for trace in (traces if isinstance(traces, list) else ())
        if isinstance(trace, dict) and isinstance(nodes := trace.get("nodes"), list)
        if all(isinstance(it, dict) for it in nodes) and any(it.get("token_ids") for it in nodes)
    ]


def _branches(trace: Step) -> Iterator[Sample]:
    """A trace of verifiers is a tree of messages. Each path from a root to a leaf is a sample."""
    nodes = trace["nodes"]
    for at, node in enumerate(nodes):
        if node.get("parent") not in (None, *range(at)):
            raise BadRowError(f"node {at} has a parent that is not an earlier node")
    endings = {it.get("node"): _ending(it) for it in trace.get("calls") or () if isinstance(it, dict)}
    parents = {node.get("parent") for node in nodes}
    for leaf in (at for at in range(len(nodes)) if at not in parents):
        path = [leaf]
        while (parent := nodes[path[-1]].get("parent")) is not None:
            path.append(parent)
        ids, mask, ending = list[int](), list[int](), _ending({})
        for at in reversed(path):
            own = _ids(nodes[at].get("token_ids") or [], f"token_ids of node {at}")
            ids += own
            mask += _mask(nodes[at], ("mask",), len(own), 0)
            ending = endings.get(at, _ending({})) if nodes[at].get("sampled") else ending
        yield Sample(ids, mask, *ending)


def _ids(value: Any, what: str) -> list[int]:
    if isinstance(value, list) and set(map(type, value)) <= {int}:
        return value
    # A data frame turns whole numbers into floats.
    if isinstance(value, list) and all(type(it) in (int, float) and it % 1 == 0 for it in value):
        return [int(it) for it in value]
    raise BadRowError(f"{what} is not a list of whole numbers")


def _mask(step: Step, names: tuple[str, ...], size: int, default: int) -> list[int]:
    """1 where all of these masks that the step has are."""
    mask = None
    for name in names:
        if (value := step.get(name)) is None:
            continue
        if not isinstance(value, list) or not set(map(type, value)) <= {int, bool, float} or not isfinite(sum(value)):
            raise BadRowError(f"{name} is not a list of numbers")
        if len(value) != size:
            raise BadRowError(f"{name} has {len(value):,} entries for {size:,} ids", "mask-length")
        bits = [1 if it else 0 for it in value]
        mask = bits if mask is None else list(map(min, mask, bits))
    return [default] * size if mask is None else mask


def _ending(step: Step) -> tuple[Finish, str | int | None]:
    """SkyRL's `stop_reason` is a finish reason. In vLLM, which gives both, it is the string that matched."""
    if isinstance(step.get("is_truncated"), bool):
        return "length" if step["is_truncated"] else "stop", None
    step = step | step["meta_info"] if isinstance(step.get("meta_info"), dict) else step
    reason: Any = _first(step, ("finish_reason", "status"))
    matched = _first(step, ("matched_stop", "stop_reason"))
    if isinstance(reason, dict):
        matched, reason = reason.get("matched"), reason.get("type")
    elif reason is None:
        reason, matched = _first(step, ("stop_reasons", "stop_reason")), None
    finish = _FINISHES.get(reason.strip().lower()) if isinstance(reason, str) else None
    return finish, matched if type(matched) in (str, int) and finish == "stop" else None
