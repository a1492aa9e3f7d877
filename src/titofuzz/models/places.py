"""Jinja knows only the line of each node, and many templates are one long line. So its lines are made to count tags."""

from collections.abc import Iterator

from jinja2 import Environment, nodes
from jinja2.lexer import TOKEN_BLOCK_BEGIN, TOKEN_DATA, TOKEN_VARIABLE_BEGIN, TokenStream
from jinja2.parser import Parser

from titofuzz.data.rendering import Place


def parse_with_places(environment: Environment, source: str) -> tuple[nodes.Template, list[Place]]:
    """The syntax tree, in which each `lineno` is an index into the list. Lines must end in a bare newline."""
    places = [Place(1), Place(1)]

    def renumbered() -> Iterator[tuple[int, str, str]]:
        end = line_start = 0
        for line, kind, text in environment.lex(source):
            start = source.index(text, end)
            if line != places[-1].line:
                line_start = source.rfind("\n", 0, start) + 1
            if line != places[-1].line or kind in (TOKEN_BLOCK_BEGIN, TOKEN_VARIABLE_BEGIN, TOKEN_DATA):
                places.append(Place(line, start - line_start))
            end = start + len(text)
            yield len(places) - 1, kind, text

    parser = Parser(environment, "")
    parser.stream = TokenStream(environment.lexer.wrap(renumbered()), None, None)
    return parser.parse(), places
