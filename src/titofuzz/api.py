"""The engine, for Python callers."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from titofuzz.data.answer import USES_OF
from titofuzz.data.case import Case
from titofuzz.data.finding import USES
from titofuzz.data.messages import is_valid
from titofuzz.data.parser_choice import check_parser
from titofuzz.data.report import Report
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.run import Run, require_tested
from titofuzz.errors import UsageError
from titofuzz.models.model import Model
from titofuzz.models.sources import expand, with_distinct_names
from titofuzz.models.zoo import expand_uses, with_keys
from titofuzz.properties import Trial, Violation, select_properties
from titofuzz.properties.preconditions import Blocked
from titofuzz.reports.baseline import existing_baseline


def check(
    *models: str | Path | ModelSpec,
    properties: Iterable[str] = (),
    uses: Iterable[str] = Settings.uses,
    examples: int = Settings.examples,
    time: float | None = None,
    seed: int = Settings.seed,
    jobs: int | None = None,
    baseline: str | Path | None = None,
    **entry: Any,
) -> Report:
    """What `titofuzz check` does. Further keywords are those of a zoo entry, such as `template` or `stop_tokens`."""
    if not models:
        raise UsageError("name at least one model")
    for model in models:
        if not isinstance(model, str | Path | ModelSpec):
            raise UsageError(f"a model is a hub id or a path, not a {type(model).__name__}; save a tokenizer first")
    entry = {key: str(value) if isinstance(value, Path) else value for key, value in entry.items()}
    specs = [spec for model in models for spec in ([model] if isinstance(model, ModelSpec) else expand(str(model)))]
    settings = Settings(_names(properties), expand_uses(_names(uses)), examples, time, seed, jobs)
    if not settings.uses or not set(settings.uses) <= set(USES):
        raise UsageError(f"uses should be some of {', '.join(USES_OF)}, not {uses!r}")
    specs = [with_keys(spec, entry) for spec in with_distinct_names(specs)]
    check_parser(entry.get("parser"))
    run = Run(specs, settings, baseline=existing_baseline(Path(baseline)) if baseline else None)
    require_tested(entry, run.properties)
    return run.finish()


def _names(names: Iterable[str]) -> tuple[str, ...]:
    """A single string would otherwise be read letter by letter."""
    return tuple(map(str.strip, names.split(",")) if isinstance(names, str) else names)


def violations(property: str, model: Model, case: Case) -> list[Violation]:
    """Every way in which one case breaks a property or family, notes included. It runs in this process.

    Where a fault of the template keeps a property from being checked, this raises, since no violations would be a pass.
    """
    if not is_valid(case):
        raise UsageError("the case is not a valid conversation: it needs a user message, and a call for each result")
    reasons = {it: it.inapplicable and it.inapplicable(model) for it in select_properties([property])}
    applicable = [it for it, reason in reasons.items() if not reason]
    for it, reason in reasons.items():
        if isinstance(reason, Blocked):
            raise UsageError(f"{it.name} cannot be checked on {model.spec.name}: {reason}")
    trial = Trial(model, case, thorough=True)
    return [violation for it in applicable for violation in it.outcomes(trial) if violation]
