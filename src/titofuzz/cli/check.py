"""titofuzz check"""

from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from titofuzz.cli.progress import progress_bar
from titofuzz.data.finding import SEVERITIES, at_least
from titofuzz.data.report import Exit, Report
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.plugins import import_plugins
from titofuzz.engine.run import Finished, Run
from titofuzz.errors import UsageError
from titofuzz.models.sources import builtin_models, expand, with_distinct_names
from titofuzz.models.zoo import ZOO_FILE, Zoo, read_zoo
from titofuzz.reports.files import LAST_RUN, STATE_FOLDER, prepare_state_folder
from titofuzz.reports.json_report import write_report
from titofuzz.reports.outputs import write_outputs
from titofuzz.reports.terminal import Terminal, make_console
from titofuzz.reports.text import printable


def run(arguments: Namespace) -> Exit:
    zoo = _zoo(arguments)
    if zoo:
        import_plugins(zoo.plugins, zoo.path.parent)
    corpus = arguments.corpus or (str(STATE_FOLDER / "corpus") if arguments.time else None)
    properties = tuple(name for names in arguments.property for name in names.split(","))
    settings = Settings(
        properties, arguments.uses, arguments.examples, arguments.time, arguments.seed, arguments.jobs, corpus
    )
    search = Run(_specs(arguments, zoo), settings)
    show = min(arguments.show, arguments.fail_on, key=SEVERITIES.index)
    terminal = Terminal(make_console(), show=show, report_path=arguments.json and str(arguments.json))
    with suppress(KeyboardInterrupt):
        _follow(search, terminal, arguments.verbose)
    report = search.report()
    _save(report, arguments)
    terminal.summary(report)
    return report.exit_status(arguments.fail_on)


def _zoo(arguments: Namespace) -> Zoo | None:
    """./zoo.toml counts when nothing else is named, or when a bare word that is no file may be one of its names."""
    if arguments.zoo:
        return read_zoo(arguments.zoo)
    may_name_entry = any(not Path(it).exists() and not set(it) & set("/:") for it in arguments.models)
    wanted = may_name_entry or not (arguments.models or arguments.template)
    return read_zoo(Path(ZOO_FILE)) if wanted and Path(ZOO_FILE).exists() else None


def _specs(arguments: Namespace, zoo: Zoo | None) -> list[ModelSpec]:
    entries = zoo.models if zoo else builtin_models()
    if arguments.template and not arguments.models and not zoo:
        return expand(arguments.template)
    by_name = {spec.name: spec for spec in (*builtin_models(), *entries)}
    specs = [
        spec
        for name in arguments.models
        for spec in ([by_name[name]] if name in by_name and (zoo or not Path(name).exists()) else expand(name))
    ]
    overrides = {key: value for key in ("template", "bridge", "mask", "weights") if (value := getattr(arguments, key))}
    if "template" in overrides and Path(arguments.template).is_file():
        overrides["template"] = str(Path(arguments.template).absolute())
    return [replace(spec, **overrides) for spec in with_distinct_names(specs or entries)]


def _follow(search: Run, terminal: Terminal, verbose: bool) -> None:
    with progress_bar(terminal.console, "models") as bar:
        task = bar.add_task("loading", total=len(search.specs))
        for event in search.events():
            if isinstance(event, Finished):
                terminal.model(event.record, event.results, verbose)
                bar.advance(task)
            elif at_least(event.finding.severity, terminal.show):
                found = f"{event.model}: {event.finding.severity} in {event.property}: {event.finding.summary}"
                bar.update(task, description=printable(found), refresh=True)


def _save(report: Report, arguments: Namespace) -> None:
    write_outputs(report, vars(arguments))
    # Only `replay` needs this copy, so a folder that cannot be written to is no reason to fail.
    with suppress(UsageError):
        prepare_state_folder()
        write_report(report, LAST_RUN)
