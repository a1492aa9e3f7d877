"""The standalone script of a finding.

A violation supplies the assertion. It can use `tokenizer`, `messages`, `tools`, `kwargs`, `twin` (keyword arguments
for the helpers), the helpers `text`, `ids` and `refuses`, and the modules `copy` and `re`.
"""

import re
from pprint import pformat

from titofuzz.data.case import Case

_TEXT = """def text(messages, tools=tools, kwargs=kwargs, **options):
    return tokenizer.apply_chat_template(messages, tools=tools, tokenize=False, **kwargs, **options)
"""
_IDS = """def ids(messages, tools=tools, kwargs=kwargs, **options):
    return tokenizer.apply_chat_template(messages, tools=tools, return_dict=False, **kwargs, **options)
"""
_REFUSES = """def refuses(*args, **options):
    try:
        text(*args, **options)
    except TemplateError as error:
        if type(error) is TemplateError:
            return True
        raise
    return False
"""


def script_body(case: Case, twin: Case | None, assertion: str) -> str:
    """All but the loading of the tokenizer, with only the helpers that the assertion uses."""

    def uses(pattern: str, source: str = assertion) -> bool:
        return re.search(rf"(?<![\w.]){pattern}", source) is not None

    helpers = [_TEXT] * uses(r"(text|refuses)\(") + [_IDS] * uses(r"ids\(") + [_REFUSES] * uses(r"refuses\(")
    imports = [f"import {module}\n" for module in ("copy", "re") if uses(rf"{module}\.")]
    imports += ["from jinja2 import TemplateError\n"] * uses("TemplateError", assertion + "".join(helpers))
    data = [_assign("messages", case.messages), _assign("tools", case.tools), _assign("kwargs", case.kwargs)]
    if twin:
        data.append(_assign("twin", {"messages": twin.messages, "tools": twin.tools, "kwargs": twin.kwargs}))
    return "\n".join(filter(None, ["".join(imports), "".join(data), *helpers, assertion + "\n"]))


def script_for_own_property(module: str, name: str) -> str:
    """A user's property is written against titofuzz, so its script needs that too."""
    return f"""import importlib
import titofuzz

importlib.import_module({module!r})
broken = titofuzz.violations({name!r}, titofuzz.Model(tokenizer), titofuzz.Case(messages, tools, kwargs))
assert not broken, [violation.fault.summary for violation in broken]"""


def _assign(name: str, value: object) -> str:
    lines = pformat(value, width=110 - len(name), sort_dicts=False).replace("\n", "\n" + " " * (len(name) + 3))
    return f"{name} = {lines}\n"
