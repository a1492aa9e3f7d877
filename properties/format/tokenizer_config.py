"""The tokenizer, its configuration and the template fit together."""

from titofuzz.format.chat_format import per_model
from titofuzz.format.markers import markers_in
from titofuzz.models.model import Model
from titofuzz.properties.format.config_files import FILE_FAULTS, files_stand_alone
from titofuzz.properties.format.processor import OTHER_TEMPLATE, processor_agrees
from titofuzz.properties.format.untrained import UNTRAINED, UNTRAINED_STOP, read_embeddings, tokens_are_trained
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation, side

TWO_BOS = Fault("double-bos", "the template writes the BOS token twice", "Write it once.", once=True)
BOS_AGAIN = Fault(
    "bos-added-again",
    "rendering to text and then tokenizing with the defaults gives two BOS tokens",
    "Tokenize rendered text with add_special_tokens=False.",
    "config",
    once=True,
    severity="warning",
    workaround="tokenize with add_special_tokens=False",
)
NO_BOS = Fault(
    "bos-missing",
    "the tokenizer starts every text with BOS, but a chat gets none",
    "Start the template with `{{ bos_token }}`.",
    once=True,
    severity="warning",
    workaround="add BOS yourself if the model was trained with it",
)
PAD_IS_STOP = Fault(
    "pad-is-stop",
    "the pad token ends replies too, so a collator that ignores padding never trains the stop",
    "Give pad_token a token of its own. `titofuzz fix` does, if the vocabulary has a spare one.",
    "config",
    once=True,
    severity="warning",
    workaround="give pad a token of its own",
)
MARKER_SPLIT = Fault(
    "marker-split",
    "a marker in the template is not a single token of this vocabulary",
    "Check that the template belongs to this tokenizer, or add the marker as a special token and train it.",
    "config",
    once=True,
    severity="warning",
    workaround="add the marker as a special token",
)
LOADER = Fault(
    "loader-disagrees",
    "AutoTokenizer gives other ids than tokenizer.json, which other runtimes read",
    "Load with PreTrainedTokenizerFast, or set tokenizer_class to it.",
    "library",
    once=True,
    severity="warning",
    workaround="load with PreTrainedTokenizerFast",
)
BYTE_ORDER_MARK = Fault(
    "byte-order-mark",
    "the template starts with a byte-order mark, which goes into every conversation as text",
    "Save the template as UTF-8 without a BOM, as `titofuzz fix` does.",
    once=True,
)
EOS_UNUSED = Fault(
    "eos-unused",
    "replies do not end in eos_token, so code that looks for it finds no stop",
    layer="config",
    severity="note",
)


def _nothing_to_compare(model: Model) -> str | None:
    has_bos = model.tokenizer.bos_token in model.dialect.markers
    return (
        "a bare template has no configuration, and this one writes no BOS" if model.stand_in and not has_bos else None
    )


@register_property(
    "tokenizer-config",
    family="format",
    inapplicable=_nothing_to_compare,
    faults=[
        TWO_BOS,
        BOS_AGAIN,
        NO_BOS,
        PAD_IS_STOP,
        MARKER_SPLIT,
        LOADER,
        OTHER_TEMPLATE,
        BYTE_ORDER_MARK,
        EOS_UNUSED,
        UNTRAINED_STOP,
        UNTRAINED,
        *FILE_FAULTS,
    ],
    prepare=read_embeddings,
)
def tokenizer_config(trial: Trial) -> Outcomes:
    """One BOS, pad is not a stop token, markers are single tokens, and AutoTokenizer agrees with tokenizer.json.

    Each config file is also right for a program that reads no other, and a processor's template gives the same ids.
    With --weights, the control tokens that the template writes have trained embeddings too.
    """
    if not trial.whole.ok or not trial.whole.text:
        return
    yield _one_bos(trial)
    yield _no_byte_order_mark(trial)
    if not trial.model.stand_in:
        yield from _stop_is_distinct(trial)
        yield _markers_are_tokens(trial)
        yield _file_agrees(trial)
        yield from files_stand_alone(trial)
        yield from processor_agrees(trial)
        yield from tokens_are_trained(trial)


def _one_bos(trial: Trial) -> Violation | None:
    bos, whole = trial.model.bos_id, trial.whole
    start = f"ids(messages{trial.how})"
    if whole.ids[:2] == [bos, bos] and "marker-text" not in trial.traits:
        fault, script = TWO_BOS, f"assert {start}[:2] != [tokenizer.bos_token_id] * 2"
    elif not trial.model.adds_bos:
        return HELD
    elif whole.ids[0] == bos:
        fault = BOS_AGAIN
        script = f"assert tokenizer.encode(text(messages{trial.how}))[:2] != [tokenizer.bos_token_id] * 2"
    else:
        fault, script = (
            NO_BOS,
            f"assert {start}[0] == tokenizer.bos_token_id or tokenizer.bos_token_id not in tokenizer.encode('a')",
        )
    return Violation(fault, script=script, sides=[side("ids", whole)], mark=0)


def _no_byte_order_mark(trial: Trial) -> Violation | None:
    source = trial.model.renderer.template_for(trial.case).source
    if not (source.startswith("\ufeff") and trial.whole.text.startswith("\ufeff")):
        return HELD
    script = f"assert not text(messages{trial.how}).startswith('\\ufeff')"
    return Violation(BYTE_ORDER_MARK, script=script, sides=[side("ids", trial.whole)], mark=0)


def _stop_is_distinct(trial: Trial) -> Outcomes:
    model = trial.model
    for turn in trial.turns[-1:]:
        if turn.stop is None or turn.shape != "reply":
            continue
        ending, sides = f"ids(messages[:{turn.index + 1}])[{turn.stop}]", [side("ids", turn.closed)]
        if turn.closed.ids[turn.stop] == model.pad_id:
            yield Violation(
                PAD_IS_STOP, script=f"assert {ending} != tokenizer.pad_token_id", sides=sides, mark=turn.stop
            )
        if turn.closed.ids[turn.stop] != model.eos_id:
            yield Violation(
                EOS_UNUSED, script=f"assert {ending} == tokenizer.eos_token_id", sides=sides, mark=turn.stop
            )


@per_model
def _split_markers(model: Model) -> list[str]:
    """Those that part turns, and those with a bar, which no prose has. A plain tag may be meant as text."""
    framing = model.framing()
    structure = framing.generation_prompt + framing.tail
    reserved = (it for it in markers_in(model.dialect.markers) if "|" in it or "｜" in it or it in structure)
    return [it for it in reserved if it not in model.control_ids and it not in model.dialect.think_markup]


def _markers_are_tokens(trial: Trial) -> Violation | None:
    model = trial.model
    for marker in _split_markers(model):
        if marker in trial.whole.text and "marker-text" not in trial.traits:
            script = f"assert {marker!r} not in text(messages{trial.how}) or {marker!r} in tokenizer.get_added_vocab()"
            details = [f"{marker} is {len(model.encode(marker))} tokens."]
            return Violation(
                MARKER_SPLIT, script=script, sides=[side("ids", trial.whole)], excerpt=marker, details=details.copy
            )
    return HELD


def _file_agrees(trial: Trial) -> Violation | None:
    model, whole = trial.model, trial.whole
    if not model.is_rebuilt or (ids := model.encode_as_file(whole.text)) == whole.ids:
        return HELD
    place = f"revision={model.origin.revision!r}, subfolder={model.spec.subfolder or ''!r}"
    script = f"""from tokenizers import Tokenizer
from transformers.utils import cached_file

raw = Tokenizer.from_file(cached_file(tokenizer.name_or_path, "tokenizer.json", {place}))
assert raw.encode(text(messages{trial.how}), add_special_tokens=False).ids == ids(messages{trial.how})"""
    return Violation(LOADER, script=script, sides=(side("AutoTokenizer", whole), Side("tokenizer.json", ids)))
