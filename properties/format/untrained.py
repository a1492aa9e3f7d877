"""The control tokens that the template writes were trained. It is part of `tokenizer-config`, under `--weights`."""

from typing import TYPE_CHECKING

from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

if TYPE_CHECKING:
    from titofuzz.models.weights import Untrained

_REMEDY = "Give the rows distinct values and train the embeddings and the output layer, also under LoRA."
UNTRAINED_STOP = Fault(
    "untrained-stop", "the stop token was never trained, so the model cannot end a reply", _REMEDY, "config", once=True
)
UNTRAINED = Fault(
    "untrained-token", "the template writes a control token that was never trained", _REMEDY, "config", once=True
)
_SCRIPT = """import ml_dtypes
import numpy as np
from safetensors import safe_open

matrix = safe_open({path!r}, "np").get_slice({name!r})
count = matrix.get_shape()[0]
assert {id} < count, "the token has no row"
rows = np.concatenate([matrix[at : at + 1] for at in ({id}, {like}, *range(0, count, count // 4096 + 1))]).astype("f4")
row, other, sample = rows[0], rows[1], rows[2:]
usual = np.linalg.norm(sample.std(axis=0))
assert {test}, "the token was never trained\""""
_TESTS = {
    "missing": "True",
    "zero": "np.linalg.norm(row) > usual / 100",
    "mean": "min(np.linalg.norm(row - it.mean(axis=0)) for it in (sample, sample[sample.any(axis=1)])) > usual / 8",
    "copy": "(row != other).any()",
}


@per_model
def read_embeddings(model: Model) -> list["Untrained"]:
    if not model.spec.weights:
        return []
    from titofuzz.models.weights import untrained_rows  # Only this option needs numpy and safetensors.

    used = [model.control_ids[marker] for marker in model.dialect.markers if marker in model.control_ids]
    return untrained_rows(model, sorted({*used, *model.terminator_ids}))


def tokens_are_trained(trial: Trial) -> Outcomes:
    model = trial.model
    if not model.spec.weights or "marker-text" in trial.traits:
        return
    ids, untrained = trial.whole.ids, read_embeddings(model)
    stops = {turn.closed.ids[turn.stop] for turn in trial.turns if turn.stop is not None}
    for fault in (UNTRAINED_STOP, UNTRAINED):
        rows = [row for row in untrained if _ends_replies(model, row.id) == (fault is UNTRAINED_STOP)]
        shown = next((row for row in rows if row.id in ids and (fault is UNTRAINED or row.id in stops)), None)
        if shown is None:
            yield HELD
            continue
        path, name = str(shown.matrix.path), shown.matrix.name
        script = _SCRIPT.format(path=path, name=name, id=shown.id, like=shown.like or 0, test=_TESTS[shown.sign])
        details = [_evidence(model, row) for row in rows]
        sides = [side("ids", trial.whole)]
        yield Violation(fault, script=script, sides=sides, mark=ids.index(shown.id), details=details.copy)


def _ends_replies(model: Model, id: int) -> bool:
    return id in model.stop_ids and id in model.terminator_ids


def _evidence(model: Model, row: "Untrained") -> str:
    sign = {
        "missing": "has no row",
        "zero": "is zero",
        "mean": "is the mean of the other rows",
        "copy": f"equals that of {model.token_text(row.like or 0)}",
    }[row.sign]
    fact = f"{model.token_text(row.id)} ({row.id}) {sign} in {row.matrix.name}"
    if row.sign == "mean" and row.is_tied:
        return f"{fact}; the embeddings are tied, so it never gets more than 1/{row.matrix.rows:,} of the probability."
    return f"{fact}."
