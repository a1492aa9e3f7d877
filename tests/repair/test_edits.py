"""The repairs of prefixes and of input, judged through `apply_chat_template`."""

import pytest
from jinja2 import TemplateError

TOOLS = """{%- for m in messages %}
    {{- '<|s|>' + m.role + '\\n' }}
    {%- if 'tool_calls' in m %}
        {{- m.content + '<calls>' }}
        {%- for call in m.tool_calls %}
            {{- call.function.name + ' ' }}
            {{- call.function.arguments | tojson }}
        {%- endfor %}
        {{- '</calls>' }}
    {%- else %}
        {{- m.content + '' }}
    {%- endif %}
    {{- '<|e|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|s|>assistant\\n' }}{% endif %}"""
BY_KEY = (
    "{{- call.function.arguments | tojson }}",
    "{%- for key, value in call.function.arguments.items() %}<{{ key }}>{{ value }}{% endfor %}",
)
USER = {"role": "user", "content": "q"}


def calling(*arguments, **fields):
    calls = [{"type": "function", "function": {"name": "f", "arguments": it}} for it in arguments]
    return {"role": "assistant", "content": "", "tool_calls": calls} | fields


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.fixture
def versions(drafted, oracle):
    """Functions that render with the original and with its repair."""

    def both(*source, **options):
        draft = drafted(*source, **options)
        templates = map(oracle.Template, (draft.original.tokenizer.chat_template, draft.text))
        return [lambda *messages, it=it: it.apply(list(messages), {}, tokenize=False) for it in templates]

    return both


@pytest.mark.parametrize(
    ("repair", "sent", "meant"),
    [
        ("content-parts", {"role": "assistant", "content": parts("a", "b")}, {"role": "assistant", "content": "ab"}),
        ("null-content", calling({}, content=None), calling({})),
        ("argument-forms", calling('{"x": 1}'), calling({"x": 1})),
        ("empty-calls", calling(content="a"), {"role": "assistant", "content": "a"}),
    ],
)
def test_another_form_renders_as_the_usual_one(repair, sent, meant, versions):
    old, new = versions(TOOLS, only=repair)
    assert new(USER, sent) == new(USER, meant) == old(USER, meant)
    try:
        assert old(USER, sent) != old(USER, meant)
    except (TypeError, TemplateError):
        assert repair in ("content-parts", "null-content")


def test_a_string_is_taken_where_only_parts_were(versions):
    old, new = versions(
        "{% for m in messages %}<|{{ m.role }}|>{% for it in m.content %}{{ it.text }}{% endfor %}<|e|>{% endfor %}",
        only="content-parts",
    )
    assert "q" not in old(USER).replace("user", "")
    assert new(USER) == old(USER | {"content": parts("q")})


@pytest.mark.parametrize(
    ("edits", "repair", "message", "reason"),
    [
        ([], "content-parts", USER | {"content": [{"type": "image"}]}, "must be text"),
        ([BY_KEY], "argument-forms", calling('{"x": 1}'), "must be a mapping"),
        ([("in m.tool_calls", "in m.tool_calls[:1]")], "lost-calls", calling({"x": 1}, {"x": 2}), "one tool call"),
    ],
)
def test_what_has_no_place_in_the_format_is_refused(edits, repair, message, reason, versions):
    old, new = versions(TOOLS, *edits, only=repair)
    assert new(USER, calling({"x": 1})) == old(USER, calling({"x": 1}))
    with pytest.raises(TemplateError, match=reason):
        new(USER, message)


def test_results_that_were_printed_stay_as_they_were(versions):
    old, new = versions(TOOLS, ("m.content + '' }}", "m.content }}"), only="content-parts")
    for data in ({"k": 1}, [], ["a"]):
        round = (USER, calling({}), {"role": "tool", "content": data})
        assert new(*round) == old(*round)
    assert new(USER | {"content": parts("q")}) == old(USER)


def test_python_repr_is_rewritten_only_on_request(versions):
    turn = (USER, calling({"x": [True, None]}))
    assert "[True, None]" in versions(TOOLS, BY_KEY)[1](*turn)
    old, new = versions(TOOLS, BY_KEY, also=["json-values"])
    assert "[true, null]" in new(*turn)
    assert new(USER, calling({"x": "a"})) == old(USER, calling({"x": "a"}))


def test_old_reasoning_is_kept_only_on_request(versions):
    chat = (USER, {"role": "assistant", "content": "a", "reasoning_content": "why"}, USER)
    old, new = versions("builtin:reasoning", only="keep-reasoning")
    assert "why" not in old(*chat) and "why" not in versions("builtin:reasoning")[1](*chat)
    assert new(*chat).startswith(old(*chat[:2]))


RESULTS_INSIDE = """{%- for m in messages if m.role != 'tool' %}
    {{- '<|s|>' + m.role + '\\n' }}
    {%- for call in m.tool_calls or [] %}
        {{- '<call>' + call.function | tojson + '</call>' }}
    {%- endfor %}
    {%- for call in m.tool_calls or [] %}
        {%- for it in messages if it.role == 'tool' and it.tool_call_id == call.id %}
            {{- '<|result|>' + it.content + '<|/result|>' }}
        {%- endfor %}
    {%- endfor %}
    {{- m.content }}
    {%- if not m.tool_calls %}{{ '<|e|>' }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|s|>assistant\\n' }}{% endif %}"""
REWRITES = {
    "an empty reasoning block only in the last turn": (
        "builtin:reasoning",
        ("and loop.index0 > last.user", "and loop.index0 > last.user and (loop.last or message.reasoning_content)"),
    ),
    "another stop in the last turn": (
        TOOLS,
        ("{{- '<|e|>' }}", "{{- '<|end|>' if loop.last and m.role == 'assistant' else '<|e|>' }}"),
    ),
    "text after the results": (RESULTS_INSIDE,),
}


@pytest.mark.parametrize("source", REWRITES.values(), ids=REWRITES)
def test_a_call_renders_the_same_when_its_result_follows(source, drafted, oracle):
    draft = drafted(*source, only="tool-prefix")
    old = draft.original.tokenizer.chat_template
    assert oracle.judge(old, old, seed=1, rounds=1).prefix
    found = oracle.judge(old, draft.text, seed=1, rounds=1)
    assert found.sound_prompts and (found.prefix, found.prompts) == ([], [])


def test_the_oracle_sees_a_changed_prompt(oracle):
    assert oracle.judge(TOOLS, TOOLS.replace("<|e|>", "<|e|> "), seed=0, rounds=1).prompts


def test_a_sound_template_is_left_alone(drafted):
    draft = drafted("builtin:chatml")
    assert (draft.applied, draft.given_up) == ([], {})
