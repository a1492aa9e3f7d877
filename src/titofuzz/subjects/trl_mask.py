"""The ids and labels that TRL's `SFTTrainer` prepares with `assistant_only_loss`, for `--mask trl`."""

from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from titofuzz.errors import UsageError


class _OneRow:
    """As much of a `datasets.Dataset` as the preparation uses. Arrow would add nulls, which is the audit's subject."""

    def __init__(self, row: dict[str, Any]) -> None:
        self.row, self.column_names = row, list(row)

    def __iter__(self) -> Any:
        return iter([self.row])

    def map(self, function: Any, fn_kwargs: Any = None, remove_columns: Any = None, **_: Any) -> "_OneRow":
        row = self.row | function(self.row, **fn_kwargs or {})
        return _OneRow({name: value for name, value in row.items() if name not in (remove_columns or ())})


@cache
def load_trl() -> tuple[Any, Any]:
    try:
        return import_module("trl").SFTTrainer, import_module("trl.chat_template_utils").get_training_chat_template
    except (ImportError, RuntimeError) as error:
        raise UsageError(f"--mask trl needs TRL and torch: pip install 'titofuzz[trl]' ({error})") from None


def trl_mask(tokenizer: Any, messages: Any, tools: Any, **kwargs: Any) -> tuple[list[int], list[int]]:
    """It raises where the trainer does: for a template that has no generation tags and that TRL does not know."""
    trainer, training_template = load_trl()
    template = training_template(tokenizer, require_prefix_preservation=False)
    state = SimpleNamespace(_tokenizer=tokenizer, chat_template=template, completion_only_loss=False)
    options = SimpleNamespace(
        dataset_num_proc=None,
        dataset_text_field="text",
        assistant_only_loss=True,
        max_length=None,
        shuffle_dataset=False,
    )
    row = {"messages": messages, "tools": tools, "chat_template_kwargs": kwargs}
    (prepared,) = trainer._prepare_dataset(state, _OneRow(row), tokenizer, options, False, None, "train")
    return prepared["input_ids"], [int(label != -100) for label in prepared["labels"]]
