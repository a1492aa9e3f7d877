"""Generation stops where the reply ends."""

from titofuzz.data.messages import reasoning_of
from titofuzz.data.sequences import first_of, shared_length
from titofuzz.errors import LoadError
from titofuzz.models.model import Model
from titofuzz.properties.preconditions import lacks_replies
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial, Turn
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

MISSING = Fault("no-stop", "{subject} ends in no stop token", "End every assistant turn with a stop token.")
UNDECLARED = Fault(
    "stop-undeclared",
    "{subject} ends in a token that generation does not stop on",
    "Add the token to eos_token_id in generation_config.json, as `titofuzz fix` offers to.",
    "config",
    workaround="add the token to the stop ids",
)
EARLY = Fault(
    "early-stop", "{subject} holds a stop token before its end", "Write the stop token once, at the very end."
)
NEXT_HEADER = Fault(
    "stop-is-next-header",
    "a reply has no stop token of its own: generation stops on the next message's header",
    "Train on that header too, and add it after the last reply. titofuzz.assistant_mask does both.",
    once=True,
    severity="warning",
    excuse="generation does stop, on the token that opens the next message",
    workaround="mask with titofuzz.assistant_mask",
    of_row=False,
    hurts=("rl", "sft"),
)
UNKNOWN = Fault(
    "stop-unknown",
    "replies end in no token that looks like a stop token",
    "Check the template with its real tokenizer, or set stop_tokens in zoo.toml.",
    once=True,
    severity="warning",
    excuse="the template writes no token that could be a stop, and its real tokenizer was not given",
    workaround="stop on a string",
    of_row=False,
)
_SCRIPT = """{stops}
prompt = ids(messages[:{index}], add_generation_prompt=True)
finished = ids(messages[:{index} + 1])
reply = finished[next((at for at, pair in enumerate(zip(prompt, finished)) if pair[0] != pair[1]), len(prompt)) :]
"""
_HAS_STOP = 'assert set(reply) & set(stop_ids), f"no stop token in {tokenizer.decode(reply)!r}"'
_STOPS_LAST = """first = next(at for at, id in enumerate(reply) if id in stop_ids)
cut_off = [id for id in reply[first + 1 :] if id not in stop_ids and tokenizer.decode([id]).strip()]
assert not cut_off, f"generation stops before {tokenizer.decode(reply[first + 1 :])!r}\""""


def _require_known_stops(model: Model) -> None:
    """Generation stops on eos_token in any case. For any other token, only generation_config.json can tell."""
    if model.origin.stops_unknown and model.stops_inferred and set(model.stop_ids) != {model.eos_id}:
        raise LoadError("the hub cache lacks its generation_config.json; run once without HF_HUB_OFFLINE")


@register_property(
    "stop-token",
    family="mask",
    prepare=_require_known_stops,
    inapplicable=lacks_replies,
    faults=[MISSING, UNDECLARED, EARLY, NEXT_HEADER, UNKNOWN],
)
def stop_token(trial: Trial) -> Outcomes:
    """Every reply ends in an id that generation stops on, and holds none earlier."""
    model = trial.model
    for turn in trial.turns:
        ids = turn.closed.ids
        if turn.start is None or turn.start >= len(ids):
            continue
        stop = first_of(ids, model.stop_ids, turn.start)
        if stop is not None and (all(map(model.is_filler, ids[stop + 1 :])) or not _goes_on_after_stop(turn)):
            yield HELD
            continue
        # Reasoning may be a message of its own, and then an inferred stop is only its separator.
        if stop is not None and model.stops_inferred and reasoning_of(turn.message):
            continue
        fault = EARLY if stop is not None else _why_missing(turn)
        script = _SCRIPT.format(stops=_stop_ids_source(model), index=turn.index)
        script += _STOPS_LAST if fault is EARLY else _HAS_STOP
        stops = ", ".join(map(model.token_text, model.stop_ids)) or "nothing"
        yield Violation(
            fault,
            "assistant",
            turn.shape,
            script,
            [side("finished", turn.closed)],
            mark=len(ids) - 1 if stop is None else stop,
            details=lambda: [f"Generation stops on: {stops}{' (inferred)' * model.stops_inferred}"],  # noqa: B023
        )


def _stop_ids_source(model: Model) -> str:
    """A script reads the configuration where there is one, so that it passes once that is mended."""
    folder = model.origin.folder
    if model.spec.stop_tokens or not (folder and (folder / "generation_config.json").exists()):
        return f"stop_ids = [tokenizer.eos_token_id, *{model.stop_ids}]"
    place = f"revision={model.origin.revision!r}, subfolder={model.spec.subfolder or ''!r}"
    return f"""from transformers import GenerationConfig

declared = GenerationConfig.from_pretrained(tokenizer.name_or_path, {place}).eos_token_id
stop_ids = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]"""


def _goes_on_after_stop(turn: Turn) -> bool:
    """Whether any of the reply's own text or calls comes after its first stop token."""
    marked = Trial(turn.model, turn.closed.case).marked
    own = [marked.places.get(word, 0) for slot, word in marked.marks if slot.path[:2] == ("messages", turn.index)]
    prompt = turn.model.render(marked.rendered.case.upto(turn.index), True)
    start = shared_length(prompt.text, marked.rendered.text)
    # A template may hold the system text back until a message follows. The stop after that text is not the reply's.
    if any(
        start <= marked.places.get(word, -1) < min(own, default=0)
        for slot, word in marked.marks
        if slot.role == "system"
    ):
        start = min(own)
    return bool(turn.model.stop_text.search(marked.rendered.text, start, max(own, default=0)))


def _why_missing(turn: Turn) -> Fault:
    model = turn.model
    if turn.stop is not None:
        return UNDECLARED
    if turn.next_header is not None:
        return NEXT_HEADER
    has_real_stops = not model.stand_in or any(model.token_text(id) in model.dialect.markers for id in model.stop_ids)
    return MISSING if has_real_stops else UNKNOWN
