"""Each file of a model, as a program sees it that reads no other. It is part of `tokenizer-config`."""

from typing import Any

from titofuzz.data.messages import reasoning_of
from titofuzz.format.chat_format import per_model
from titofuzz.models.files import read_json, saved_window
from titofuzz.models.model import Model
from titofuzz.properties.trial import Trial, Turn
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

GENERATION_STOP = Fault(
    "generation-config-stop",
    "replies end in a token that {subject} does not list, so `generate` runs on",
    "Add the token to its eos_token_id.",
    "config",
    once=True,
    workaround="pass the stop ids yourself",
    hurts=("rl", "serving"),
)
CONFIG_STOP = Fault(
    "model-config-stop",
    "replies end in a token that config.json does not list, so a converter that reads only that file loses the stop",
    "Add the token to its eos_token_id.",
    "config",
    once=True,
    severity="warning",
    excuse="generation_config.json lists the token",
    workaround="set the stop ids after converting",
    hurts=("serving",),
)
SAVED_STATE = Fault(
    "saved-state",
    "tokenizer.json has {subject} switched on, which applies to every text in a program that reads only that file",
    "Set it to null in tokenizer.json.",
    "config",
    once=True,
    severity="warning",
    excuse="transformers switches it off for each call",
    workaround="load the tokenizer with transformers",
)
MARKUP_SKIPPED = Fault(
    "markup-skipped",
    "decoding with skip_special_tokens removes {subject} from a reply before a parser sees it",
    'Set "special" to false for these tokens.',
    "tokenizer",
    severity="warning",
    excuse="the ids are right, and only one way of decoding them is not",
    workaround="decode with skip_special_tokens=False",
    hurts=("rl", "serving"),
)
FILE_FAULTS = [GENERATION_STOP, CONFIG_STOP, SAVED_STATE, MARKUP_SKIPPED]

_READ = """import json
from transformers.utils import cached_file

with open(cached_file(tokenizer.name_or_path, {name!r}, {place}), encoding="utf-8-sig") as file:
    content = json.load(file)
"""
_LISTS_STOP = """declared = content.get("eos_token_id", content.get("text_config", {{}}).get("eos_token_id"))
assert ids(messages[:{end}])[{stop}] in (declared if isinstance(declared, list) else [declared]), declared"""
_KEEPS_MARKUP = """reply = ids(messages[:{end}])[{start}:{stop}]
assert tokenizer.decode(reply, skip_special_tokens=True) == tokenizer.decode(reply), tokenizer.decode(reply)"""


def files_stand_alone(trial: Trial) -> Outcomes:
    model = trial.model
    if saved := _saved_state(model):
        script = _reading(model, "tokenizer.json") + f"assert not content[{saved[0]!r}], content[{saved[0]!r}]"
        yield Violation(SAVED_STATE, script=script, subject=" and ".join(saved))
    for turn in trial.turns[-1:] if "marker-text" not in trial.traits else ():
        if turn.start is not None and turn.stop is not None:
            yield _stop_is_listed(turn, turn.stop)
            yield _markup_survives(turn, turn.start, turn.stop)


def _reading(model: Model, name: str) -> str:
    place = f"revision={model.origin.revision!r}, subfolder={model.spec.subfolder or ''!r}"
    return _READ.format(name=name, place=place)


@per_model
def _saved_state(model: Model) -> list[str]:
    return saved_window(model.origin.folder) if model.origin.folder else []


@per_model
def _stops_by_file(model: Model) -> dict[str, list[Any]]:
    """In the order in which `generate` looks."""
    stops = {}
    for name in ("generation_config.json", "config.json") if model.origin.folder else ():
        content = read_json(model.origin.folder / name)  # type: ignore[operator]
        declared = content.get("eos_token_id", (content.get("text_config") or {}).get("eos_token_id"))
        if declared is not None:
            stops[name] = declared if isinstance(declared, list) else [declared]
    return stops


def _stop_is_listed(turn: Turn, stop: int) -> Violation | None:
    model, id = turn.model, turn.closed.ids[stop]
    # A token that nothing declares is for `stop-token` to report, and a zoo entry's stops replace the files'.
    files = _stops_by_file(model) if id in model.stop_ids and not model.spec.stop_tokens else {}
    for number, (name, declared) in enumerate(files.items()):
        if id not in declared:
            script = _reading(model, name) + _LISTS_STOP.format(end=turn.index + 1, stop=stop)
            sides = [side("finished", turn.closed)]
            return Violation(CONFIG_STOP if number else GENERATION_STOP, None, None, script, sides, stop, subject=name)
    return HELD


def _markup_survives(turn: Turn, start: int, stop: int) -> Violation | None:
    """Only the markup of calls and reasoning counts, which a parser has to find."""
    model, ids = turn.model, turn.closed.ids
    special = [at for at in range(start, stop) if (token := model.added_tokens.get(ids[at])) and token.special]
    special = [at for at in special if model.token_text(ids[at]) not in repr(turn.message)]  # A name may spell one.
    if not special or turn.is_text_only or (turn.shape == "call" and reasoning_of(turn.message)):
        return HELD
    script = _KEEPS_MARKUP.format(end=turn.index + 1, start=start, stop=stop)
    tokens = ", ".join(dict.fromkeys(model.token_text(ids[at]) for at in special))
    return Violation(
        MARKUP_SKIPPED, "assistant", turn.shape, script, [side("finished", turn.closed)], special[0], subject=tokens
    )
