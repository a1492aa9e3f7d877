"""One chat template, with calls in each notation."""

import pytest

FRAME = """
{%- for message in messages -%}
    {{- '<|turn|>' + message.role + '\\n' -}}
    {%- if message.reasoning_content -%}{{- '<plan>\\n' + message.reasoning_content + '\\n</plan>\\n' -}}{%- endif -%}
    {{- message.content if message.content is string else '' -}}
    {%- if message.tool_calls -%}
        {{- BEFORE -}}
        {%- for call in message.tool_calls -%}
            {%- set name, arguments = call.function.name, call.function.arguments -%}
            {%- if arguments is not mapping -%}{{- raise_exception('arguments are an object') -}}{%- endif -%}
            {{- BETWEEN if not loop.first -}}CALL
        {%- endfor -%}
        {{- AFTER -}}
    {%- endif -%}
    {{- '<|end|>\\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|turn|>assistant\\n' -}}{%- endif -%}
"""
EACH = "{% for key, value in arguments.items() %}"
COMMA = "{{ ', ' if not loop.last }}{% endfor %}"
BARE = "{{ value if value is string else value | tojson }}"
NOTATIONS = {
    # What stands before the calls, each call, what stands between two, and after the last.
    "object": ("", "<call>{{ {'name': name, 'arguments': arguments} | tojson }}</call>", "\n", ""),
    "nested": ("", "<call>{{ {'id': call.id, 'do': {'with': arguments, 'tool': name}} | tojson }}</call>", "", ""),
    "list": ("<|calls|>[", "{{ {'tool': name, 'input': arguments} | tojson }}", ", ", "]"),
    "unmarked": ("", "{{ {'name': name, 'parameters': arguments} | tojson }}", "", ""),
    "unmarked-list": ("[", "{{ {'name': name, 'parameters': arguments, 'id': call.id} | tojson }}", ", ", "]"),
    "name-as-key": ("<calls>[", "{{ {name: arguments} | tojson }}", ", ", "]</calls>"),
    "fenced": (
        "<calls>",
        "<call>{{ name }}:{{ loop.index }}\n```\n{{ arguments | tojson }}\n```</call>",
        "",
        "</calls>",
    ),
    "tags": ("", "<run={{ name }}>\n" + EACH + "<arg={{ key }}>\n" + BARE + "\n</arg>\n{% endfor %}</run>", "\n", ""),
    "own-tags": ("", "<call>{{ name }}" + EACH + "<k>{{ key }}</k><v>" + BARE + "</v>{% endfor %}</call>", "", ""),
    "key-as-tag": (
        "",
        "<use tool={{ name }}>" + EACH + "<p:{{ key }}>" + BARE + "</p:{{ key }}>{% endfor %}</use>",
        "",
        "",
    ),
    "typed-tags": (
        "",
        "<run={{ name }}>"
        + EACH
        + "<arg {{ key }} as {{ 'text' if value is string else 'data' }}>"
        + BARE
        + "</arg>{% endfor %}</run>",
        "",
        "",
    ),
    "key-value": ("", "<call>{{ name }}[" + EACH + "{{ key }}: {{ value | tojson }}" + COMMA + "]</call>", "", ""),
    "python": ("<calls>", "{{ name }}(" + EACH + "{{ key }}={{ value | tojson }}" + COMMA + ")", "\n", "</calls>"),
    "python-list": (
        "<calls>[",
        "{{ name }}(" + EACH + "{{ key }}={{ value | pprint }}" + COMMA + ")",
        ", ",
        "]</calls>",
    ),
}


@pytest.fixture(params=NOTATIONS)
def notation(request):
    return request.param


@pytest.fixture
def written_as(template_file):
    """The file of a template with calls in that notation, after each `(old, new)` edit."""

    def write(notation, *edits):
        before, call, between, after = NOTATIONS[notation]
        literals = {"BEFORE": before, "BETWEEN": between, "AFTER": after}
        return template_file(FRAME, ("CALL", call), *((name, repr(text)) for name, text in literals.items()), *edits)

    return write
