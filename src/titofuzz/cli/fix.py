"""titofuzz fix"""

from argparse import Namespace
from collections import Counter
from contextlib import closing
from pathlib import Path

from titofuzz.cli.naming import may_name_entry, one_model, with_template
from titofuzz.cli.progress import progress_bar
from titofuzz.data.report import FORMAT, Exit, Report
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.errors import LoadError, TitofuzzError, UsageError
from titofuzz.models.sources import expand, local_path, with_distinct_names
from titofuzz.repair.folders import check_target, publish, target_of
from titofuzz.repair.names import chosen_repairs
from titofuzz.repair.run import fix_models
from titofuzz.reports.repair import Fixed, print_fixed
from titofuzz.reports.terminal import Terminal, make_console

_OUTCOMES = {Exit.CLEAN: "with no error left", Exit.FINDINGS: "with errors left", Exit.UNCHECKED: "not fully checked"}


def run(arguments: Namespace) -> Exit:
    repairs = chosen_repairs(arguments.also, arguments.skip)
    found = [it for name in arguments.models for it in ([one_model(name)] if may_name_entry(name) else expand(name))]
    specs = [with_template(spec, arguments.template) for spec in with_distinct_names(found)]
    targets = _targets(specs, arguments)
    settings = Settings(
        uses=arguments.uses, examples=arguments.examples, time=arguments.time, seed=arguments.seed, jobs=arguments.jobs
    )
    terminal, statuses = Terminal(make_console()), Counter[Exit]()
    with progress_bar(terminal.console, "models") as bar, closing(fix_models(specs, repairs, settings)) as outcomes:
        task = bar.add_task("fixing", total=len(specs))
        for number, outcome, staged in outcomes:
            if isinstance(outcome, TitofuzzError):
                if len(specs) == 1 and type(outcome) is LoadError:
                    raise LoadError(f"{specs[0].name}: {outcome}")
                terminal.line(f"{specs[number].name}: nothing was written: {outcome}", "magenta")
                statuses[Exit.UNCHECKED] += 1
            else:
                publish(staged, targets[number])
                print_fixed(terminal, outcome, str(targets[number]), settings.seed + 1)
                statuses[_status(outcome)] += 1
            bar.advance(task)
    if len(specs) > 1:
        counts = ", ".join(f"{statuses[it]:,} {words}" for it, words in _OUTCOMES.items() if statuses[it])
        terminal.line(f"{len(specs):,} models: {counts}", "bold")
    return next((it for it in (Exit.FINDINGS, Exit.UNCHECKED) if statuses[it]), Exit.CLEAN)


def _targets(specs: list[ModelSpec], arguments: Namespace) -> list[Path]:
    targets = [arguments.out] if len(specs) == 1 else [target_of(arguments.out, spec.name) for spec in specs]
    # Some file systems do not tell letter case apart.
    for shared, count in Counter(str(it).casefold() for it in targets).most_common(1):
        if count > 1:
            raise UsageError(f"two models would be written to {shared}; fix them in separate runs")
    sources = (local_path(it) for it in {*arguments.models, *(spec.source for spec in specs)})
    inputs = [it for it in (*sources, *(Path(spec.template) for spec in specs if spec.template)) if it and it.exists()]
    for target in targets:
        check_target(target, inputs)
    return targets


def _status(fixed: Fixed) -> Exit:
    return Report(FORMAT, 0, {}, fixed.results, [fixed.after]).exit_status()
