"""titofuzz explain"""

from argparse import Namespace

from rich.table import Table
from rich.text import Text

from titofuzz.data.report import Exit
from titofuzz.properties import Property, select_properties
from titofuzz.properties.severity import ceiling
from titofuzz.reports.diagnostic import SEVERITY_STYLES
from titofuzz.reports.terminal import make_console


def run(arguments: Namespace) -> Exit:
    """Takes a property, a family or a finding's id."""
    console = make_console()
    if arguments.property is None:
        table = Table.grid(padding=(0, 2))
        for property in select_properties():
            table.add_row(Text(property.family, "dim"), Text(property.name, "bold"), property.definition.split("\n")[0])
        console.print(table)
        return Exit.CLEAN
    for property in select_properties([arguments.property.partition("/")[0]]):
        console.print(
            Text.assemble((property.name, "bold"), f"  ({property.family}; hurts {', '.join(property.uses)})\n")
        )
        for paragraph in property.definition.split("\n\n"):
            console.print(paragraph.replace("\n", " ") + "\n")
        console.print("The ways it breaks, with their severity on plain input:\n", _faults(property), "")
    return Exit.CLEAN


def _faults(property: Property) -> Table:
    table = Table.grid(padding=(0, 2))
    for fault in property.faults:
        words = Text(fault.summary.replace("{subject}", "something"))
        if fault.remedy:
            words.append(f"\n{fault.remedy}", "dim")
        table.add_row(Text(ceiling(fault), SEVERITY_STYLES[ceiling(fault)]), fault.kind, words)
    return table
