"""Seeds one fault into a template's source."""

import re
from typing import NamedTuple

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_TAG = re.compile(rf"\{{#.*?#\}}|\{{([{{%])[-+]?\s*((?:{_STRING}|[^'\"])*?)\s*[-+]?[}}%]\}}", re.DOTALL)
_CONDITION = re.compile(r"(if|elif)\b(.*)", re.DOTALL)

# What an output expression becomes.
_OUTPUT_FAULTS = {
    "drop an output": "''",
    "trim": "(OUTPUT) | string | trim",
    "cut a long value": "((OUTPUT) | string)[:900]",
    "only deep": "'' if messages | length > 9 else (OUTPUT)",
    "only in a third round": "'' if messages | selectattr('tool_calls') | list | length > 2 else (OUTPUT)",
    "only on a magic word": "'' if 'refund' in (OUTPUT) | string else (OUTPUT)",
    "only behind a switch": "'' if terse is defined and terse else (OUTPUT)",
}


class Mutant(NamedTuple):
    operator: str
    line: int
    source: str


def mutants_of(source):
    tags = [tag for tag in _TAG.finditer(source) if tag[1]]

    def edited(operator, tag, body):
        return Mutant(
            operator, source.count("\n", 0, tag.start()) + 1, source[: tag.start(2)] + body + source[tag.end(2) :]
        )

    for at, tag in enumerate(tags):
        if tag[1] == "{" and "raise_exception" not in tag[2]:
            yield from (edited(name, tag, form.replace("OUTPUT", tag[2])) for name, form in _OUTPUT_FAULTS.items())
        elif tag[1] == "%" and (condition := _CONDITION.match(tag[2])):
            yield edited("flip a condition", tag, f"{condition[1]} not ({condition[2]})")
        elif tag[2] in ("generation", "endgeneration"):
            for other in (tags[near] for near in (at - 1, at + 1) if 0 <= near < len(tags) and tags[near][1] == "{"):
                first, second = sorted((tag, other), key=re.Match.start)
                between = source[first.end() : second.start()]
                swapped = source[: first.start()] + second[0] + between + first[0] + source[second.end() :]
                yield Mutant("move a generation tag", source.count("\n", 0, tag.start()) + 1, swapped)
