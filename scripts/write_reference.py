"""Fills in the tables of docs/reference/ that the code knows. A test fails while one of them is out of date.

A page asks for a table with the lines `<!-- generated: NAME -->` and `<!-- end -->`. NAME is a function in `TABLES`.
"""

import argparse
import ast
import inspect
import re
from itertools import groupby, pairwise
from pathlib import Path
from types import SimpleNamespace

from titofuzz import limits as time_limits
from titofuzz import pytest_plugin
from titofuzz.audit.dataset import shapes
from titofuzz.audit.files import rows
from titofuzz.cli.explain import audit_faults
from titofuzz.cli.options import build_parser
from titofuzz.data import parser_choice
from titofuzz.data.spec import ModelSpec
from titofuzz.engine import pool
from titofuzz.models import renderer, template
from titofuzz.properties import select_properties
from titofuzz.repair.names import BY_DEFAULT, ON_REQUEST
from titofuzz.reports.glossary import TOPICS
from titofuzz.subjects import guard, subjects
from titofuzz.subjects.engines import http

FOLDER = Path(__file__).parents[1] / "docs/reference"
GENERATED = re.compile(r"(?<=<!-- generated: )(\w+) -->\n.*?(?=<!-- end -->)", re.DOTALL)


def cell(text):
    """Outside code spans, Markdown would take `<think>` for a tag."""
    parts = " ".join(text.replace("{subject}", "…").split()).replace("|", "\\|").split("`")
    return "`".join(part if at % 2 else part.replace("<", "\\<") for at, part in enumerate(parts))


def table(headings, lines):
    """The first column holds names, unless it has no heading."""
    named = ([f"`{name}`" if headings[0] else name, *rest] for name, *rest in lines)
    head, *body = (f"| {' | '.join(map(cell, line))} |\n" for line in (headings, *named))
    return head + "|---" * len(headings) + "|\n" + "".join(body)


def sections(bodies):
    return "\n".join(f"## {title}\n\n{body}" for title, body in bodies)


def built_in_properties():
    return [it for it in select_properties() if it.check.__module__.startswith("titofuzz.")]


def properties():
    families = groupby(built_in_properties(), key=lambda it: it.family)
    headings = ["Property", "What must hold", "A fault hurts"]
    return sections(
        (family, table(headings, ((it.name, it.definition, ", ".join(it.uses)) for it in members)))
        for family, members in families
    )


def fault_tables(faults_by_cell):
    headings = ["Kind", "Severity", "What is wrong", "Milder because"]
    return sections(
        (name, table(headings, ((it.kind, it.severity, it.summary, it.excuse or "") for it in faults)))
        for name, faults in faults_by_cell
    )


def faults():
    return fault_tables((it.name, it.faults) for it in built_in_properties())


def data_faults():
    return fault_tables(sorted(audit_faults().items()))


def glossary():
    return sections((topic, table(["Word", "Meaning"], words.items())) for topic, words in TOPICS.items())


def option_row(action):
    value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
    words = [", ".join(action.option_strings), value, "…" * (action.nargs in ("+", "*"))]
    return " ".join(filter(None, words)), action.help % vars(action)


def commands():
    def describe(parser):
        options = [option_row(it) for it in parser._actions if it.dest != "help"]
        return f"{parser.description}\n\n{table(['Argument', 'Meaning'], options)}"

    (choice,) = (it for it in build_parser()._actions if it.dest == "command")
    return sections((parser.prog, describe(parser)) for parser in choice.choices.values())


def pytest_options():
    parser = argparse.ArgumentParser(add_help=False)
    group = SimpleNamespace(addoption=parser.add_argument)
    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *_: group))
    return table(["Option", "Meaning"], map(option_row, parser._actions))


def zoo_keys():
    (definition,) = ast.parse(inspect.getsource(ModelSpec)).body
    meanings = {
        field.target.id: following.value.value
        for field, following in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }
    keys = [name for name in ModelSpec.__dataclass_fields__ if name not in ("name", "problem")]
    return table(["Key", "Meaning"], ((key, meanings[key]) for key in keys))


def default_repairs():
    return table(["Repair", "What it does"], BY_DEFAULT.items())


def optional_repairs():
    return table(["Repair", "What it does"], ON_REQUEST.items())


def limits():
    values = {
        "time to load a model": f"{pool.LOADING_SECONDS:g} s",
        "time for a template to finish a case": f"{time_limits.PATIENCE_SECONDS:g} s",
        "time to import your code": f"{subjects.IMPORT_SECONDS:g} s",
        "time for one call of your function": f"{guard.CALL_SECONDS:g} s",
        "time for a server to answer, retries included": f"{http.DEADLINE_SECONDS:g} s on the clock",
        "time spent sleeping or blocked": f"{time_limits.WAITING_FACTOR} times the limit on processor time",
        "memory of a worker, once the tokenizer is loaded": f"{pool.MAX_MEMORY / 1e9:g} GB",
        "length of a template": f"{template.MAX_SOURCE_CHARS:,} characters",
        "length of a render": f"{renderer.MAX_RENDER_CHARS:,} characters",
        "size of a parser's JSON file": f"{parser_choice.MAX_FILE_BYTES / 1e6:g} MB",
        "size of a row": f"{rows.MAX_ROW_BYTES / 1e6:g} MB",
        "nesting in a row": f"{rows.MAX_DEPTH} levels",
        "messages in a row": f"{shapes.MAX_MESSAGES:,}",
    }
    return table(["", "Limit"], values.items())


TABLES = {
    write.__name__: write
    for write in (
        *(properties, faults, data_faults, glossary, commands, pytest_options),
        *(zoo_keys, default_repairs, optional_repairs, limits),
    )
}


def filled_in(text):
    return GENERATED.sub(lambda found: f"{found[1]} -->\n\n{TABLES[found[1]]()}\n", text)


if __name__ == "__main__":
    for page in FOLDER.glob("*.md"):
        page.write_text(filled_in(page.read_text(encoding="utf-8")), encoding="utf-8")
