"""titofuzz show"""

from argparse import Namespace

from titofuzz.audit.auditor import Auditor
from titofuzz.audit.files.rows import Row
from titofuzz.audit.viewing import view_of
from titofuzz.cli.one_model import on_one_row
from titofuzz.data.report import Exit
from titofuzz.engine.worker import Link
from titofuzz.reports.files import write_atomically
from titofuzz.reports.terminal import make_console
from titofuzz.reports.token_view import TokenView

_MASK_SECONDS = 300.0
"""A mask takes a render of every prefix, which for the longest rows is far more than one render's time."""


def run(arguments: Namespace) -> Exit:
    name, view = on_one_row(arguments, [arguments.html], _view)
    if arguments.html:
        write_atomically(
            arguments.html, view.html_page(f"row {arguments.row} of {arguments.data[0].name}, as {name} renders it")
        )
    console = make_console()
    colour = console.color_system is not None and not (console.no_color or console.legacy_windows)
    print("\n".join(view.lines(console.width, colour)))
    return Exit.CLEAN


def _view(row: Row, auditor: Auditor, link: Link) -> TokenView:
    model, folder = auditor.model, auditor.brief.folder
    return view_of(model, row.value(), row.structs or (), folder, lambda: link.begin("the mask", _MASK_SECONDS))
