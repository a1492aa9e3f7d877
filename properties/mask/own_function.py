"""The mask that a user's collator or label code gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from titofuzz.data.sequences import shared_length
from titofuzz.format.chat_format import per_model
from titofuzz.format.marks import with_end_marked
from titofuzz.models.model import Model
from titofuzz.properties.mask.reference import STOP_LEFT_OUT, mask_fault
from titofuzz.properties.mask.windows import PADDING, WINDOWS, Window
from titofuzz.properties.trial import Turn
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
    workaround="pass it copies",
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


@per_model
def calls_to_function(_: Model) -> Counter[str]:
    """How many the function answered, and how many it declined."""
    return Counter()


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
        calls_to_function(model)["declined" if is_declined else "given"] += 1
    called = _CALL.format(side=side, pad=pad_id_for(model), end=len(case.messages), keywords=keywords | fitting)

    def violation(fault: Fault, assertion: str = "", note: str = "", **evidence: Any) -> Violation:
        how = ", ".join(f"{name}={it!r}" for name, it in (fitting or {"tokenizer.padding_side": side}).items())
        notes = [f"mask function: {function.name}" + f", with {how}" * bool(window), *filter(None, [note])]
        field = window and ("padded" if window.pads else "truncated")
        script = function.source and function.source + called + assertion
        return Violation(replace(fault, layer=function.layer), None, field, script, details=lambda: notes, **evidence)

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
    limit = fitting.get("max_length", function.default_of("max_length"))
    place = align(turn, reference, ids, is_full=len(ids) == limit)
    if (place.expected is None or place.lacks_header) and _is_own_limit(function, turn, keywords | fitting, len(ids)):
        place = align(turn, reference, ids, is_full=True)
        if place.expected is not None and 1 not in place.expected and 1 not in mask:
            return  # No reply is left to judge.
    if place.expected is None and _has_other_right_ids(turn, ids[place.lead :]):
        return
    # Typed tokens may rightly be kept as text, and once such ids are cut at a limit they cannot be lined up.
    if place.expected is None and len(ids) == limit and model.spells_control_token(repr(case)):
        return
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


def _has_other_right_ids(turn: Turn, ids: list[int]) -> bool:
    """Ids that are better than the template's, and that the reference mask therefore does not fit.

    They put the reply after its real prompt where the finished turn does not, or keep a typed control token as text.
    """
    model, prompt = turn.model, turn.prompt.ids
    if not turn.extends_prompt and shared_length(ids, prompt) == min(len(ids), len(prompt)):
        return True
    at = shared_length(ids, turn.closed.ids)
    parting = next(filter(model.added_tokens.__contains__, turn.closed.ids[at:]), None)
    if parting is None or parting in ids[at : at + 1]:
        return False
    token, rest = model.token_text(parting), list(takewhile(lambda id: id not in model.added_tokens, ids[at:]))
    is_spelled = token in model.decode(rest) or (at + len(rest) == len(ids) and token[0] in model.decode(rest))
    return is_spelled and ("marker-text" in turn.trial.traits or token in repr(turn.closed.case))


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


class Alignment(NamedTuple):
    expected: list[int | None] | None
    """The reference mask for the returned ids. None if they are not the template's."""
    lead: int
    """How much padding comes first."""
    needed: int
    """How many of the template's ids have to follow it. The rest is whitespace and closing tokens."""
    extras: set[int]
    """The ids that may come after those."""
    lacks_header: bool = False
    """Generation stops on the next message's header, and no stop token was added in its place."""


@per_model
def pad_id_for(model: Model) -> int | None:
    """Where the tokenizer has no pad token, a training script would choose one: a spare if there is one, or EOS."""
    taken = {model.bos_id, *model.stop_ids, *(model.control_ids.get(it) for it in model.dialect.markers)}
    spare = (id for id, token in model.added_tokens.items() if token.special and id not in taken)
    return next(spare, model.eos_id) if model.pad_id is None else model.pad_id


def _is_own_limit(function: Subject, turn: Turn, keywords: dict[str, Any], length: int) -> bool:
    """Whether the function cuts at this length: a conversation of twice that comes back just as long."""
    case = turn.closed.case
    asked = next((at for at, message in enumerate(case.messages) if message["role"] == "user"), 0)
    longer = case.put(("messages", asked), with_end_marked(case.messages[asked], " more" * (length + 1)))
    sample = _as_sample(function.call({"messages": longer.messages, "tools": case.tools}, keywords).value)
    return sample is not None and len(sample[0]) == length


def align(turn: Turn, reference: Sequence[int | None], ids: list[int], is_full: bool) -> Alignment:
    """`turn` is the conversation's last. `is_full` says that the ids are as long as the function's limit."""
    model, whole = turn.model, turn.closed.ids
    pads = {pad_id_for(model), model.eos_id} - {None}
    lead = max(0, _leading(ids, pads) - _leading(whole, pads))
    if lead == 1 and ids[0] == model.bos_id and not is_full:
        lead = 0  # A second BOS, not padding.
    body, needed = ids[lead:], len(whole) if turn.stop is None else turn.stop + 1
    needed = min(needed, len(body)) if is_full else needed
    extras = {*whole[needed:], *model.stop_ids, *(id for id in pads if id is not None)}
    if is_full and len(ids) < len(whole) and whole[-len(ids) :] == ids:
        return Alignment(list(reference[-len(ids) :]), 0, needed, extras)
    shared = shared_length(body, whole)
    if shared < needed or not extras.issuperset(body[needed:]):
        return Alignment(None, lead, needed, extras)
    expected: list[int | None] = [*[0] * lead, *reference[:shared], *[0] * (len(body) - shared)]
    is_open = turn.stop is None and shared == len(whole)
    wants_header = is_open and turn.next_header is not None
    if is_open and body[shared : shared + 1] and body[shared] in model.stop_ids:
        # Where the template ends a reply with nothing at all, adding a stop token is right.
        expected[lead + shared] = 1 if wants_header else None
        return Alignment(expected, lead, needed, extras)
    return Alignment(expected, lead, needed, extras, wants_header and not (is_full and len(body) == shared))


def _leading(ids: list[int], pads: set[int | None]) -> int:
    return next((at for at, id in enumerate(ids) if id not in pads), len(ids))
