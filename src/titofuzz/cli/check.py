"""titofuzz check"""

import hashlib
from argparse import Namespace
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from titofuzz.cli.naming import files_of, may_name_entry, with_template
from titofuzz.cli.progress import progress_bar
from titofuzz.cli.settings import baseline_of, settings_of
from titofuzz.cli.verdict import conclude, open_terminal
from titofuzz.data.finding import at_least
from titofuzz.data.parser_choice import check_parser
from titofuzz.data.report import Exit, Report
from titofuzz.data.spec import ModelSpec
from titofuzz.engine.run import Finished, Found, Run, require_tested
from titofuzz.errors import UsageError
from titofuzz.models.sources import builtin_models, expand, is_collection, with_distinct_names
from titofuzz.models.zoo import ZOO_FILE, Zoo, read_zoo
from titofuzz.plugins import import_plugins
from titofuzz.reports.baseline import options_of
from titofuzz.reports.merging import shard_of
from titofuzz.reports.terminal import Terminal
from titofuzz.reports.text import printable


def run(arguments: Namespace) -> Exit:
    zoo = _zoo(arguments)
    if zoo:
        import_plugins(zoo.plugins, zoo.path.parent)
    specs, baseline = _specs(arguments, zoo), baseline_of(arguments, zoo)
    terminal = open_terminal(arguments, inputs=[baseline, zoo.path if zoo else None, *files_of(*specs)])
    search = Run(shard_of(specs, arguments.shard), settings_of(arguments), baseline=baseline)
    require_tested(vars(arguments), search.properties)
    try:
        with suppress(KeyboardInterrupt):
            _follow(search, terminal, arguments.verbose)
    finally:  # Whatever ended the run, such as a log on a full disk, what it found is kept.
        status = conclude(_report(search, specs, arguments), terminal, arguments)
    return status


def _zoo(arguments: Namespace) -> Zoo | None:
    """./zoo.toml counts when nothing else is named, or when a bare word that is no file may be one of its names."""
    if arguments.zoo:
        return read_zoo(arguments.zoo)
    for name in arguments.models:
        if name.lower().endswith(".toml"):
            raise UsageError(f"to check the models of a zoo file, write --zoo {name}")
    wanted = any(map(may_name_entry, arguments.models)) or not (arguments.models or arguments.template)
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
    keys = ("bridge", "mask", "parser", "engine", "weights")
    overrides = {key: value for key in keys if (value := getattr(arguments, key))}
    check_parser(arguments.parser)
    named = with_distinct_names(specs or entries)
    return [replace(with_template(spec, arguments.template), **overrides) for spec in named]


def _follow(search: Run, terminal: Terminal, verbose: bool) -> None:
    announced: set[tuple[str | None, str]] = set()
    with progress_bar(terminal.console, "models") as bar, closing(search.events()) as events:
        task = bar.add_task("loading", total=len(search.specs))
        for event in events:
            if isinstance(event, Finished):
                terminal.model(event.record, event.results, verbose)
                bar.advance(task)
            elif _is_news(event, search, terminal):
                # The diagnostics wait for the model's last case, which under --time can be hours away. Otherwise
                # they are seconds away, and a log needs only a first sign of how the run is going.
                timed = bool(search.settings.time)
                news = (event.model if timed else None, event.finding.severity)
                if news not in announced and (timed or not terminal.console.is_terminal):
                    announced.add(news)
                    terminal.sighting(event.model, event.finding)
                found = f"{event.model}: {event.finding.severity} in {event.property}: {event.finding.summary}"
                bar.update(task, description=printable(found), refresh=True)


def _is_news(found: Found, search: Run, terminal: Terminal) -> bool:
    if found.finding.usual or not at_least(found.finding.severity, terminal.show):
        return False
    known = search.comparison.known(found.model).findings if search.comparison else []
    return all((it.property, it.kind) != (found.property, found.finding.kind) for it in known)


def _report(search: Run, zoo: list[ModelSpec], arguments: Namespace) -> Report:
    """Adds what only the undivided zoo can tell."""
    report, names = search.report(), [spec.name for spec in zoo]
    # Whoever names single models does not expect the baseline's other models.
    is_whole_zoo = all(map(is_collection, arguments.models)) and not arguments.template
    if search.comparison and is_whole_zoo:
        changes = search.comparison.of_missing_models(names) + report.baseline_changes
        report = replace(report, baseline_changes=changes)
    if not arguments.shard:
        return report
    entries = [(it.name, it.revision, it.uses, it.severity, it.weights, options_of(it)) for it in zoo]
    templates = [it.template and Path(it.template).name for it in zoo]
    plan = (entries, templates, [it.name for it in search.properties], arguments.examples, arguments.time)
    known = search.comparison and search.comparison.baseline
    return replace(report, shard=arguments.shard, plan=hashlib.sha256(ascii((plan, known)).encode()).hexdigest()[:12])
