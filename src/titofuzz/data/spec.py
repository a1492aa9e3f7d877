"""What to check, and how hard."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from titofuzz.data.finding import Severity, Use


@dataclass(frozen=True)
class ModelSpec:
    """One entry of a zoo. The manual's table of keys is written from the docstrings here."""

    name: str
    source: str
    """A hub id (`ID@REVISION` works too), a folder, a `.jinja` file, a `.gguf` file or `builtin:NAME`."""
    revision: str | None = None
    """A branch, tag or commit on the hub."""
    template: str | None = None
    """A file whose template replaces the model's own, or the name of one of the model's templates."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Keywords for every call of `apply_chat_template`."""
    stop_tokens: list[str | int] | None = None
    """The tokens or ids that your sampler stops on, in place of those that the model declares."""
    uses: list[Use] | None = None
    """A list of `rl`, `sft`, `tools` and `serving`, in place of `--for`."""
    severity: dict[str, Severity] = field(default_factory=dict)
    """`note`, `warning` or `error`, by property name or by the start of a finding's id. The longest match wins."""
    optional: bool = False
    """Skip the model if the hub denies access or the machine is offline. Any other failure leaves it unchecked."""
    bridge: str | Callable[..., Any] | None = None
    """The rollout loop to test, as for `--bridge`."""
    mask: str | Callable[..., Any] | None = None
    """The mask function to test, as for `--mask`."""
    parser: str | Callable[..., Any] | None = None
    """What reads calls back, if not the tokenizer's own `response_template` or one derived from its chat template."""
    engine: str | Callable[..., Any] | None = None
    """The serving engine to compare with transformers."""
    weights: bool = False
    """Also read the embeddings, to find control tokens that were never trained."""
    subfolder: str | None = None
    """Where in a hub repository the tokenizer's files are."""
    problem: str | None = None
    """Why this entry is unusable. It is reported as unchecked, so that the rest of the zoo still runs."""


@dataclass(frozen=True)
class Settings:
    properties: tuple[str, ...] = ()
    """Names of properties or families. Empty means all."""
    uses: tuple[Use, ...] = ("rl", "sft")
    examples: int = 300
    """The least number of cases that each applicable cell should get."""
    time: float | None = None
    """Seconds to fuzz for, shared between the models."""
    seed: int = 0
    jobs: int | None = None
    corpus: str | None = None
    """A folder that carries the cases which reached new branches over to the next run."""
    spare_core: bool = False
    """Set for a worker whose model may use a second core."""
