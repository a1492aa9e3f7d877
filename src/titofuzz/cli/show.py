"""titofuzz show"""

from argparse import Namespace

from titofuzz.audit.viewing import Show
from titofuzz.cli.one_model import on_one_row
from titofuzz.data.report import Exit
from titofuzz.reports.files import write_atomically
from titofuzz.reports.terminal import make_console


def run(arguments: Namespace) -> Exit:
    _, view = on_one_row(arguments, [arguments.html], Show)
    if arguments.html:
        write_atomically(arguments.html, view.html_page())
    console = make_console()
    colour = console.color_system is not None and not (console.no_color or console.legacy_windows)
    print("\n".join(view.lines(console.width, colour)))
    return Exit.CLEAN
