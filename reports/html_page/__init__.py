"""The HTML report: one file that needs no network.

Only the header is HTML. The rest is JSON, a block for each model, which the page's script parses when that model is
opened and shows as text nodes. So a large zoo opens quickly, and no content is ever read as markup.
"""

import base64
import hashlib
import json
from importlib.resources import files
from typing import Any

from titofuzz.reports.html_page.view import index_view, model_view
from titofuzz.reports.matrix import MARKS
from titofuzz.reports.overview import PARTIAL, Overview
from titofuzz.reports.text import change_remark, printable

_SCRIPTS = ("dom.js", "detail.js", "matrix.js", "main.js")


def html_page(overview: Overview) -> str:
    from jinja2 import Environment, StrictUndefined

    here = files(__name__)
    style = (files("titofuzz.reports") / "tokens.css").read_text("utf-8") + (here / "page.css").read_text("utf-8")
    script = '"use strict";\n' + "\n".join((here / name).read_text("utf-8") for name in _SCRIPTS)
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined)
    environment.filters |= {"printable": printable, "change_remark": change_remark}
    return environment.from_string((here / "page.jinja").read_text("utf-8")).render(
        overview=overview,
        partial=PARTIAL,
        verdicts=MARKS,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        index=_embedded(index_view(overview)),
        models=(_embedded(model_view(overview, model)) for model in overview.rows),
    )


def _embedded(value: Any) -> str:
    """Only "</" and "<!" can end or derail the script element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("</", "<\\/").replace("<!", "<\\u0021")
