"""Engines that are functions, each with one seeded fault. They share no code with the property."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from titofuzz import Case, load_model
from titofuzz.data.messages import as_parts, make_call, make_result, make_tool, say
from titofuzz.properties.parity.faults import FAULTS

TEMPLATE = """{{- bos_token -}}
{%- if today is not defined %}{% set today = 'long ago' %}{% endif -%}
<|day|>{{ today }}<|end|>{% if loud %}<|loud|>{% endif %}
{%- if tools is not none %}<|tools|>{{ tools | tojson }}<|end|>{% endif -%}
{%- for message in messages -%}
    {%- if message.content == 'forbidden' %}{{ raise_exception('not that') }}{% endif -%}
    <|{{ message.role }}|>{{ message.name }} {{ message.reasoning_content }} {{ message.get('content') | tojson }}
    {%- if message.tool_calls is defined %} [
        {%- for call in message.tool_calls %}{{ call.function | tojson }}{% endfor %}]
    {%- endif -%}
    <|end|>
{%- endfor -%}
{%- if add_generation_prompt %}<|assistant|>{% endif -%}"""


def faithful(tokenizer, request, **options):
    for function in calls(request):
        function["arguments"] = json.loads(function["arguments"])
    options = {"tokenize": False, "tools": request.get("tools")} | request.get("chat_template_kwargs", {}) | options
    return tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True, **options)


def each(items, edit):
    def engine(tokenizer, request):
        for item in items(request):
            edit(item)
        return faithful(tokenizer, request)

    return engine


def messages(request):
    return request["messages"]


def calls(request):
    return [call["function"] for message in request["messages"] for call in message.get("tool_calls") or ()]


def tools(request):
    return [tool["function"] for tool in request.get("tools", ())]


def content(convert, kind=str):
    return each(messages, lambda it: isinstance(it.get("content"), kind) and it.update(content=convert(it["content"])))


def replacing(old, new):
    return lambda tokenizer, request: re.sub(old, new, faithful(tokenizer, request))


def dated(tokenizer, request):
    return faithful(tokenizer, request, **{"today": "now"} | request.get("chat_template_kwargs", {}))


def merging(tokenizer, request):
    first, *rest = request["messages"]
    if rest and rest[0]["role"] == first["role"]:
        request["messages"] = [say(first["role"], f"{first['content']}\n\n{rest[0]['content']}"), *rest[1:]]
    return faithful(tokenizer, request)


def keeping_text(tokenizer, request):
    return tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True, tokenize=False)


def refusing_calls(tokenizer, request):
    if calls(request):
        raise ValueError("no calls here")
    return faithful(tokenizer, request)


def lenient(tokenizer, request):
    return faithful(tokenizer, request, chat_template=TEMPLATE.replace("raise_exception('not that')", "''"))


def chat(text="hello there", **fields):
    return Case([say("user", "first"), say("assistant", "fine", **fields), say("user", text)])


def calling(arguments):
    call = make_call("lookup", arguments)
    return Case([say("user", "go on"), say("assistant", "", tool_calls=[call]), make_result(call, "done")])


def offering(function):
    return Case([say("user", "go on")], [{"type": "function", "function": function}])


FUNCTION = make_tool("lookup", "Looks it up.", {}, [])["function"]
SEEDED = {
    "variable": (dated, chat()),
    "variables-ignored": (
        lambda tokenizer, request: faithful(tokenizer, request | {"chat_template_kwargs": {}}),
        Case(chat().messages, None, {"loud": True}),
    ),
    "null-content": (each(messages, lambda it: it.update(content=it.get("content") or None)), calling({})),
    "empty-dropped": (each(messages, lambda it: it.get("tool_calls") or it.pop("tool_calls", 0)), chat(tool_calls=[])),
    "developer-role": (
        each(messages, lambda it: it.update(role=it["role"].replace("developer", "system"))),
        Case([say("developer", "rules"), say("user", "hi")]),
    ),
    "parts-joined": (content(lambda parts: " ".join(it["text"] for it in parts), list), chat(as_parts("a", "b"))),
    "text-to-parts": (content(as_parts), chat()),
    "trimmed": (content(str.strip), chat(" padded ")),
    "messages-merged": (merging, Case([say("user", "one"), say("user", "two")])),
    "field-dropped": (each(messages, lambda it: it.pop("name", 0)), calling({})),
    "reasoning-dropped": (each(messages, lambda it: it.pop("reasoning_content", 0)), chat(reasoning_content="hm")),
    "reasoning-name": (each(messages, lambda it: it.pop("thinking", 0)), chat(reasoning_content="hm")),
    "argument-form": (keeping_text, calling({"city": "Oslo"})),
    "call-key-order": (each(calls, lambda it: it.update(name=it.pop("name"))), calling({"city": "Oslo"})),
    "tool-key-order": (
        each(tools, lambda it: it.update({key: it.pop(key) for key in FUNCTION if key in it})),
        offering(dict(reversed(FUNCTION.items()))),
    ),
    "tool-field-dropped": (each(tools, lambda it: it.pop("strict", 0)), offering(FUNCTION | {"strict": True})),
    "tool-field-added": (each(tools, lambda it: it.setdefault("parameters", None)), offering({"name": "lookup"})),
    "number-rounded": (replacing(r"(\.\d\d\d)\d+", r"\1"), calling({"at": 59.91273})),
    "number-respelled": (replacing(r"(\d)\.0\b", r"\1"), calling({"at": 7.0})),
    "number-overflow": (replacing(r"\d{12,}", "-1"), calling({"at": 10**12})),
    "escapes": (replacing("é", r"\\u00e9"), chat("café")),
    "order": (replacing(r'("\w+": "\w+"), ("\w+": "\w+")}', r"\2, \1}"), calling({"one": "p", "two": "q"})),
    "bos": (replacing("^", "<bos>"), chat()),
    "every-prompt": (replacing("$", "\n"), chat()),
    "whitespace": (replacing(r"\] *<", "]\n<"), calling({})),
    "content": (replacing("darn", "heck"), chat("oh darn it")),
    "text": (replacing(r"<\|tool\|>", "<|result|>"), calling({})),
    "refuses": (refusing_calls, calling({})),
    "accepts": (lenient, chat("forbidden")),
}
PROVOKED_ELSEWHERE = {"ids", "control-tokens", "leading-space", "crashes"}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("parity") / "template.jinja"
    path.write_text(TEMPLATE)
    return path


def run_script(finding, engine):
    """The script, with this engine in the place of the one that it imports."""
    start, found, rest = finding.script.partition("engine = connect(engine,")
    assert found
    exec(f"{start}engine = connect(replacement,{rest}", {"replacement": engine})


def test_every_kind_is_provoked():
    assert {fault.kind for fault in FAULTS} == SEEDED.keys() | PROVOKED_ELSEWHERE


@pytest.mark.parametrize("kind", SEEDED)
def test_a_seeded_fault_is_one_finding_of_its_kind(kind, template, compare):
    engine, case = SEEDED[kind]
    if kind == "reasoning-name" and "hm" not in load_model(template).render(chat(thinking="hm")).text:
        pytest.skip("this release of transformers has one name for reasoning")
    (finding,) = compare(template, engine, case).findings
    assert (finding.kind, finding.blame.layer) == (kind, "your-code")
    with pytest.raises(AssertionError):
        run_script(finding, engine)
    run_script(finding, faithful)
    assert compare(template, faithful, case).status == "holds"


@pytest.mark.parametrize("source", ["builtin:reasoning", None])
def test_our_requests_are_never_the_difference(source, template, search):
    seen = []

    def engine(tokenizer, request):
        seen.append(json.loads(json.dumps(request)))
        return faithful(tokenizer, request, tokenize=bool(source), return_dict=False)

    result = search(source or template, "parity", examples=20, engine=engine)["parity"]
    assert (result.status, result.findings) == ("holds", [])
    assert len(seen) > 300
    for request in seen:
        assert request["messages"][-1]["role"] != "assistant"
        assert all(isinstance(function["arguments"], str) for function in calls(request))
        for message in request["messages"]:
            text = message.get("content")
            assert isinstance(text, str | None) or all(part["type"] == "text" for part in text)
            assert all({"id", "type"} <= call.keys() for call in message.get("tool_calls") or ())
            assert message["role"] != "tool" or message["tool_call_id"]


def test_what_differs_in_every_prompt_hides_nothing(template, search):
    def engine(tokenizer, request):
        for function in calls(request):
            function["name"] = function.pop("name")
        text = re.sub(r"(\.\d\d\d)\d+(?=[,}\]])", r"\1", dated(tokenizer, request))
        return "<bos>" + text.replace("<|end|><|system|>", "<|end|><|rules|>") + "\n"

    findings = search(template, "parity", examples=20, engine=engine)["parity"].findings
    assert [it.id for it in findings] == [
        *("parity/bos", "parity/call-key-order", "parity/every-prompt", "parity/number-rounded"),
        *("parity/text/system", "parity/variable/today"),
    ]
    assert max(len(it.case.messages) for it in findings) == 3
    assert findings[-1].workaround == 'send chat_template_kwargs {"today": "long ago"}'


def test_a_rewrite_that_only_gets_past_a_refusal_is_not_blamed(template_file, compare):
    guard = "{% if messages[1:] and messages[1].content and messages[1].reasoning_content %}{{ raise_exception('') }}"
    engine = each(messages, lambda it: it.pop("thinking", 0) or (it.get("reasoning_content") and it.update(content="")))
    cases = [Case([say("user", "a"), say("assistant", text, reasoning_content="hm")]) for text in ("", "so")]
    result = compare(template_file(guard + "{% endif %}" + TEMPLATE), engine, *cases)
    assert {it.kind for it in result.findings} - {"reasoning-name"} == {"accepts"}


def test_no_workaround_is_offered_that_the_engine_ignores(template, compare):
    result = compare(template, lambda tokenizer, request: faithful(tokenizer, request, today="now"), chat())
    assert [(it.id, it.workaround) for it in result.findings] == [("parity/variable/today", None)]


def test_another_template_is_one_finding(template, compare):
    def engine(_, request):
        return "".join(f"### {it['role']}: {it['content']}\n" for it in request["messages"])

    result = compare(template, engine, chat(), calling({"a": 1}), offering(FUNCTION))
    assert [it.id for it in result.findings] == ["parity/every-prompt"]


@pytest.mark.parametrize("hours", [0, -11, 13])
def test_the_clock_is_no_difference_in_any_time_zone(hours, template_file, compare):
    form = "%d %b %Y, %H:%M:%S"
    source = template_file(f"{{{{ strftime_now('{form}') }}}}{TEMPLATE}")

    def at(late):
        return lambda *given: (datetime.now(UTC) + late).strftime(form) + faithful(*given, chat_template=TEMPLATE)

    assert compare(source, at(timedelta(hours=hours)), chat()).status == "holds"
    assert compare(source, at(timedelta(days=-400)), chat()).status == "broken"


@pytest.mark.parametrize(("piece", "kind"), [("user", "ids"), ("<|im_end|>", "control-tokens")])
def test_the_same_text_in_other_ids(piece, kind, compare):
    def spelling_out(tokenizer, request):
        before, found, after = faithful(tokenizer, request).partition(piece)
        return [id for part in (before, *found, after) for id in tokenizer.encode(part, add_special_tokens=False)]

    (finding,) = compare("builtin:chatml", spelling_out, chat()).findings
    assert finding.kind == kind
    assert finding.strips[0].ids != finding.strips[1].ids


def unreachable(tokenizer, request):
    raise ConnectionRefusedError("http://user:hunter2@host")


@pytest.mark.parametrize(
    ("engine", "reason"),
    [
        (lambda tokenizer, request: {"input_ids": [1]}, "should return a text or a list of ids, not this dict"),
        (unreachable, "could not reach its engine: ConnectionRefusedError"),
        (lambda request: "", "should be a function of (tokenizer, request)"),
    ],
)
def test_a_function_that_cannot_be_asked_leaves_the_cell_unchecked(engine, reason, template, compare):
    result = compare(template, engine, chat())
    assert result.status == "unchecked"
    assert result.reason.endswith(reason)


def test_an_engine_that_refuses_everything_is_broken(template, compare):
    result = compare(template, lambda tokenizer, request: 1 / 0, chat(), calling({}))
    assert [(it.id, it.severity) for it in result.findings] == [("parity/refuses", "error")]
