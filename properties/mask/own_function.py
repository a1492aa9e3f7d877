"""The mask that a user's collator or label code gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from titofuzz.properties.mask.alignment import align, pad_id_for
from titofuzz.properties.mask.reference import STOP_LEFT_OUT, mask_fault
from titofuzz.properties.mask.windows import PADDING, WINDOWS, Window
from titofuzz.properties.turn import Turn
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation
from titofuzz.runtime.errors import RemedyError
from titofuzz.subjects.subjects import Subject

_CONTRACT = "Return (ids, mask): two lists of one length, the mask made of 0 and 1. Or return None to decline."
IDS_DIFFER = Fault(
    "ids-differ",
    "the mask function's ids are not those of apply_chat_template",
    "Render the whole conversation and encode it once, without special tokens, as titofuzz.assistant_mask does.",
    "your-code",
)
PADDING_TRAINED = Fault(
    "padding-trained", "the mask takes in padding", "Pad the mask together with the ids.", "your-code", True
)
RAISED = Fault("mask-raised", "the mask function raises on a conversation that renders", _CONTRACT, "your-code")
WRONG_TYPE = Fault("mask-result", "the mask function does not return ids and a mask", _CONTRACT, "your-code", True)
MUTATES = Fault(
    "mask-mutates",
    "the mask function changes an argument that its caller holds",
    "Work on a copy.",
    "your-code",
    True,
    severity="warning",
)
FUNCTION_FAULTS = [IDS_DIFFER, PADDING_TRAINED, RAISED, WRONG_TYPE, MUTATES]

_CALL = """
tokenizer = copy.copy(tokenizer)
vars(tokenizer).update({{name: it.copy() for name, it in vars(tokenizer).items() if isinstance(it, dict)}})
tokenizer.padding_side, tokenizer.pad_token_id = {side!r}, {pad}
given = copy.deepcopy([messages[:{end}], tools])
try:
    result = mask(tokenizer, *given, **{keywords!r})
    got, trained = (it.tolist() if hasattr(it, "tolist") else list(it) for it in result)
except (Exception, SystemExit) as error:
    raise AssertionError(f"no ids and mask: {{error!r}}") from error
assert len(got) == len(trained) and all(type(id) is int for id in got) and all(it in (0, 1) for it in trained)
"""
_SAME_IDS = """want, body = ids(messages[:{end}]), got[{lead}:]
assert body[:{needed}] == want[:{needed}] and set(body[{needed}:]) <= {extras}, (got, want)"""
_SAME_MASK = """expected = {expected!r}  # None: either is fine
wrong = [(at, tokenizer.decode([id])) for at, (id, want, it) in enumerate(zip(got, expected, trained))
         if want not in (None, it)]
assert not wrong, f"the mask is wrong at {{wrong}}\""""
_ENDS_IN_STOP = 'assert [id for id, it in zip(got, trained) if it][-1:] in {stops}, "no stop token is trained"'


def function_outcomes(function: Subject, turn: Turn, reference: Sequence[int | None]) -> Outcomes:
    """On the conversation up to that turn. Padding and truncation are tried once it is right without them."""
    keywords = function.keywords(turn.closed.case.kwargs)
    if keywords is None:
        return
    outcomes = list(_checked(function, turn, reference, keywords, None))
    yield from outcomes
    windows = [it for it in WINDOWS if function.names("max_length") or it == Window(True, "left")]
    for window in turn.trial.some(windows) if outcomes and not any(outcomes) else ():
        if pad_id_for(turn.model) is not None or not window.pads:
            yield from _checked(function, turn, reference, keywords, window)


def _checked(
    function: Subject, turn: Turn, reference: Sequence[int | None], keywords: dict[str, Any], window: Window | None
) -> Outcomes:
    model, case, side = turn.model, turn.closed.case, window.side if window else "right"
    wanted: dict[str, Any] = {
        "padding_side": side,
        "max_length": window.length(list(reference)) if window else len(reference) + PADDING,
    }
    fitting = {name: it for name, it in wanted.items() if function.names(name) and (window or function.needs(name))}
    function.tokenizer.padding_side, function.tokenizer.pad_token_id = side, pad_id_for(model)
    result, error, changed, raised_at = function.call(
        {"messages": case.messages, "tools": case.tools}, keywords | fitting
    )
    is_declined = result is None or isinstance(result, RemedyError)
    if not turn.trial.focus:
        model.memo.setdefault("masks", Counter())["declined" if is_declined else "given"] += 1
    called = _CALL.format(side=side, pad=pad_id_for(model), end=len(case.messages), keywords=keywords | fitting)

    def violation(fault: Fault, assertion: str = "", note: str = "", **evidence: Any) -> Violation:
        how = ", ".join(f"{name}={it!r}" for name, it in (fitting or {"tokenizer.padding_side": side}).items())
        notes = [f"mask function: {function.name}" + f", with {how}" * bool(window), *filter(None, [note])]
        field = window and ("padded" if window.pads else "truncated")
        script = function.source and function.source + called + assertion
        return Violation(replace(fault, layer="your-code"), None, field, script, details=lambda: notes, **evidence)

    if is_declined:
        return
    if changed:
        unchanged = f'assert given == [messages[:{len(case.messages)}], tools], "an argument was changed"'
        yield violation(MUTATES, unchanged, f"it changed `{changed}`")
    if error or (sample := _as_sample(result)) is None:
        yield violation(
            RAISED if error else WRONG_TYPE, note=error or f"it returned {repr(result)[:80]}", place=raised_at
        )
        return
    ids, mask = sample
    place = align(turn, reference, ids, fitting.get("max_length", function.default_of("max_length")))
    if place.expected is None:
        assertion = _SAME_IDS.format(
            end=len(case.messages), **place._asdict() | {"extras": f"set({sorted(place.extras)})"}
        )
        yield violation(
            IDS_DIFFER, assertion, sides=(Side("yours", ids[place.lead :]), Side("template", turn.closed.ids))
        )
        return
    should_be = [got if want is None else want for want, got in zip(place.expected, mask, strict=True)]
    sides = (Side("mask", ids, None, mask), Side("should be", ids, None, should_be))
    # One closing token too many is a milder fault than padding.
    padding = [*range(place.lead), *range(place.lead + len(reference) + 1, len(ids))]
    found = next(((PADDING_TRAINED, at) for at in padding if mask[at]), None)
    if found := found or mask_fault(model, ids, place.expected, mask):
        yield violation(found[0], _SAME_MASK.format(expected=place.expected), sides=sides, mark=found[1])
    if place.lacks_header:
        note = f"generation stops on {model.token_text(turn.next_header or 0)}, which has to follow the last reply"
        yield violation(
            STOP_LEFT_OUT, _ENDS_IN_STOP.format(stops=[[id] for id in model.stop_ids]), note, sides=sides[:1]
        )
    elif not found:
        yield HELD


def _as_sample(result: Any) -> tuple[list[int], list[int]] | None:
    """Arrays and tensors will do."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        return None
    ids, mask = (it.tolist() if hasattr(it, "tolist") else it for it in result)
    if not isinstance(ids, list | tuple) or not isinstance(mask, list | tuple) or len(ids) != len(mask):
        return None
    if not set(map(type, ids)) <= {int} or not all(it in (0, 1) for it in mask):
        return None
    return list(ids), [int(it) for it in mask]
