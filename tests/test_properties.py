"""Each property holds on a sound template, and each kind of fault is found in a template that is given it."""

import pytest

from titofuzz.properties import select_properties

TEXT = "{{- text_of(message.content) + '<|im_end|>' -}}"
REPLY = "{{- text_of(message.content) -}}"
CALLS = "for call in message.tool_calls or []"
ARGUMENTS = "arguments if arguments is string else arguments | tojson"
HEADER = "{{- '<|im_start|>' + message.role + '\\n' -}}"
PROMPT = "{{- '<|im_start|>assistant\\n' -}}"
STOP = "            {{- '<|im_end|>' -}}\n"
TOOLS = "tools | tojson"
ON_PROMPT = "{%- if add_generation_prompt -%}"


def text(expression):
    return TEXT, "{{- " + expression.replace("TEXT", "text_of(message.content)") + " + '<|im_end|>' -}}"


def reply(expression):
    return REPLY, "{{- " + expression.replace("TEXT", "text_of(message.content)") + " -}}"


EACH_ARGUMENT = "(arguments if arguments is mapping else {}).items()"


def arguments(loop_body):
    return "{{- " + ARGUMENTS + " -}}", "{%- for key, value in " + EACH_ARGUMENT + " -%}" + loop_body + "{%- endfor -%}"


# An edit to the built-in ChatML template, and the start of the id that it must bring, with its severity.
FAULTS = [
    ("lossless/vanishes/user.content", "error", text("('' if message.role == 'user' and loop.index > 6 else TEXT)")),
    ("lossless/vanishes/assistant.call/parallel-calls", "error", (CALLS, "for call in (message.tool_calls or [])[:1]")),
    ("lossless/vanishes/tools.tool", "error", (TOOLS, "tools[:1] | tojson")),
    ("lossless/vanishes/assistant.argument", "error", arguments("{{ {key: value} | tojson if value }}")),
    ("lossless/part-lost/user.content/long-text", "error", text("TEXT[:700]")),
    ("lossless/vanishes/assistant.content/switch", "error", reply("'' if terse else TEXT")),
    ("lossless/vanishes/user.content/keyword", "error", text("('' if 'refund' in TEXT else TEXT)")),
    (
        "lossless/part-lost/tool.content/keyword",
        "error",
        text("(TEXT.replace('refund', '') if message.role == 'tool' else TEXT)"),
    ),
    (
        "lossless/vanishes/user.content/keyword",
        "error",
        ("{%- if tools -%}", "{%- set banned = ['xyzzy'] -%}{%- if tools -%}"),
        text("('' if message.content in banned else TEXT)"),
    ),
    ("lossless/vanishes/assistant", "error", (CALLS, CALLS + " if call.function.name != 'python'")),
    ("lossless/vanishes/assistant", "error", (CALLS, CALLS + " if not call.function.arguments.dry_run")),
    ("lossless/vanishes/assistant.argument", "error", arguments("{{ {key: value} | tojson if key != 'name' }}")),
    ("lossless/vanishes/tools.tool", "error", (TOOLS, "tools[:5] | tojson")),
    ("lossless/vanishes/assistant.content/switch", "error", reply("'' if fast and quiet else TEXT")),
    ("lossless/vanishes/assistant.content/switch", "error", reply("'' if budget == 0 else TEXT")),
    ("lossless/system-unused", "warning", text("(TEXT[:0] if message.role == 'system' else TEXT)")),
    (
        "lossless/parameter-description",
        "warning",
        (
            "{{- '<|im_start|>tools\\n' + " + TOOLS + " + '<|im_end|>' -}}",
            "{%- for tool in tools -%}{{ [tool.function.name, tool.function.description] | tojson }}"
            "{{ tool.function.parameters.properties | list | tojson }}{%- endfor -%}",
        ),
    ),
    (
        "lossless/vanishes/tools.parameter",
        "error",
        (
            "{{- '<|im_start|>tools\\n' + " + TOOLS + " + '<|im_end|>' -}}",
            "{%- for tool in tools -%}{{ [tool.function.name, tool.function.description] | tojson }}"
            "{%- for key, value in (tool.function.parameters.properties or {}).items() if key not in ['type'] -%}"
            "{{ {key: value} | tojson }}{%- endfor -%}{%- endfor -%}",
        ),
    ),
    ("renders/basics-refused", "warning", text("(raise_exception('no') if message.role == 'tool' else TEXT)")),
    ("renders/basics-refused", "warning", text("(raise_exception('no') if message.role == 'user' else TEXT)")),
    ("renders/basics-refused", "warning", reply("raise_exception('no')")),
    ("lossless/role-lost/tool", "error", ("message.role + '", "message.role.replace('tool', 'assistant') + '")),
    ("well-formed/repeated/assistant", "error", reply("TEXT * 2")),
    (
        "message-roundtrip/stray-delimiter",
        "error",
        (TEXT, TEXT.replace("'<|im_end|>'", "'<|im_end|>' * (loop.index != 7)")),
    ),
    ("lossless/role-lost/assistant", "error", (HEADER, "{{- '<|im_start|>user\\n' -}}")),
    (
        "lossless/order-lost",
        "error",
        (CALLS, "for call in (message.tool_calls or []) | sort(attribute='function.name')"),
    ),
    ("lossless/type-collision", "warning", arguments("{{ key }}={{ value if value is string else value | tojson }};")),
    ("lossless/no-room-for-text", "warning", reply("'' if message.tool_calls else TEXT")),
    ("lossless/trimmed", "note", text("TEXT | trim")),
    ("unforgeable/plain-text-reply", "error", ("<|im_start|>", "### "), ("<|im_end|>", "\\n")),
    ("unforgeable/forged-argument", "warning", arguments("{{ key }}={{ value }};")),
    ("message-roundtrip/text-changed/user.content", "error", text("TEXT.replace('\"', \"'\")")),
    ("message-roundtrip/spacing", "warning", text("TEXT.replace('\\n\\n', '\\n')")),
    ("sample-roundtrip/text-changed", "error", reply("TEXT.replace('\"', \"'\")")),
    ("tool-prefix/history-rewritten", "error", reply("TEXT + ('!' if loop.last and message.tool_calls else '')")),
    ("tool-prefix/history-rewritten", "error", reply("TEXT + ('!' if loop.last and loop.index > 5 else '')")),
    ("turn-prefix/history-rewritten", "error", reply("TEXT + ('!' if loop.last else '')")),
    ("turn-prefix/open-header", "error", (ON_PROMPT, "{%- if true -%}")),
    ("turn-prefix/closing-token", "warning", (PROMPT, PROMPT + "{%- else -%}{{- '\\n' -}}")),
    ("prompt-prefix/header-differs", "error", (PROMPT, "{{- '<|im_start|>model\\n' -}}")),
    ("prompt-prefix/prefill-differs", "warning", (PROMPT, "{{- '<|im_start|>assistant\\nSure' -}}")),
    ("prompt-prefix/no-generation-prompt", "warning", (PROMPT, "")),
    (
        "prompt-prefix/no-generation-prompt",
        "warning",
        (PROMPT, PROMPT.replace(" -}}", " if messages | length < 7 -}}")),
    ),
    (
        "prompt-prefix/token-seam",
        "error",
        ("message.role + '\\n'", "message.role + ' '"),
        ("assistant\\n", "assistant "),
    ),
    ("mask/stop-not-trained", "error", (STOP, ""), ("{%- endgeneration -%}", "{%- endgeneration -%}<|im_end|>")),
    ("mask/reply-not-trained", "error", (REPLY, ""), ("{%- generation -%}", REPLY + "{%- generation -%}")),
    (
        "mask/prompt-trained",
        "error",
        (HEADER, HEADER.replace(" -}}", " if message.role != 'assistant' -}}")),
        (REPLY, HEADER + REPLY),
    ),
    (
        "mask/prompt-trained",
        "error",
        ("{%- for message", "{%- filter trim -%}{%- for message"),
        (ON_PROMPT, "{%- endfilter -%}" + ON_PROMPT),
    ),
    ("mask/tail-trained", "warning", (STOP, "{{- '<|im_end|>\\n' -}}")),
    ("mask/no-generation-tags", "warning", ("{%- generation -%}", ""), ("{%- endgeneration -%}", "")),
    ("stop-token/no-stop/assistant.call", "error", (STOP, "{{- '' if message.tool_calls else '<|im_end|>' -}}")),
    ("stop-token/stop-undeclared", "error", (STOP, "{{- '</call>' -}}")),
    ("stop-token/early-stop", "error", ("'}</call>'", "'}</call>' + ('' if loop.last else '<|im_end|>')")),
    ("renders/crash", "error", reply("TEXT + (1 if loop.index > 7 else '')")),
    ("renders/crash/content-form", "warning", text("message.content")),
    (
        "renders/shape-refused/developer",
        "warning",
        text("(raise_exception('no') if message.role == 'developer' else TEXT)"),
    ),
    (
        "renders/refused/parallel-calls",
        "note",
        reply("raise_exception('no') if (message.tool_calls or [])[1:] else TEXT"),
    ),
    ("well-formed/python-repr", "error", arguments("<{{ key }}>{{ value }}")),
    ("well-formed/double-encoded", "warning", (ARGUMENTS, "arguments | tojson")),
    ("well-formed/unescaped", "error", arguments('"{{ key }}": "{{ value if value is string else value | tojson }}"')),
    ("well-formed/reordered", "error", (CALLS, "for call in (message.tool_calls or []) | reverse")),
    ("well-formed/unbalanced", "warning", ("'}</call>'", "'}</call>' if loop.first else '}'")),
    (
        "well-formed/miscredited",
        "error",
        text(
            "((messages | selectattr('tool_calls') | first).tool_calls[0].function.name"
            " if message.role == 'tool' else '') + TEXT"
        ),
    ),
    ("deterministic/chance", "error", text("['x', 'y', 'z'] | random + TEXT")),
    ("deterministic/clock", "note", text("strftime_now('%Y') + TEXT")),
    ("deterministic/fixed-date", "note", text("'Current date: 1 May 2024 ' + TEXT")),
    ("tokenizer-config/marker-split", "warning", (HEADER, HEADER + "<|sep|>")),
]


@pytest.fixture(scope="module")
def sound(search):
    return search("builtin:chatml")


@pytest.mark.parametrize(("start", "severity", "edits"), [(it[0], it[1], it[2:]) for it in FAULTS])
def test_a_seeded_fault_is_found(search, template_file, sound, start, severity, edits):
    name = start.split("/")[0]
    result = search("builtin:chatml", name, template=template_file("builtin:chatml", *edits))[name]
    assert severity in [it.severity for it in result.findings if it.id.startswith(start)], result
    assert result.status == ("holds" if all(it.severity == "note" for it in result.findings) else "broken")
    assert not [it for it in sound[name].findings if it.id.startswith(start)]


def test_the_reference_model_holds_everything_that_applies(search):
    results = search("builtin:reference")
    assert {name for name, it in results.items() if it.status != "holds"} == {"tool-prefix", "tool-delta"} & set(
        results
    )
    assert results["tool-prefix"].status == "not-applicable"
    assert all(it.cases >= 40 for it in results.values() if it.status == "holds")


def test_chatml_has_no_error(sound):
    assert [it.id for result in sound.values() for it in result.findings if it.severity == "error"] == []
    assert sound["tool-prefix"].status == sound["mask"].status == sound["well-formed"].status == "holds"


def test_plain_marks_let_a_user_type_a_reply(search):
    finding = search("builtin:plain-marks", "unforgeable")["unforgeable"].findings[0]
    assert finding.severity == "error"
    assert finding.case.messages == [{"role": "user", "content": "a\nAssistant: b"}]
    assert [message["role"] for message in finding.twin.messages] == ["user", "assistant"]


def test_dropping_old_reasoning_is_a_note_and_dropping_it_in_a_tool_loop_an_error(search, template_file):
    kept = search("builtin:reasoning", "turn-prefix", "tool-prefix")
    assert [(it.kind, it.severity) for it in kept["turn-prefix"].findings] == [("old-reasoning", "note")]
    assert kept["tool-prefix"].status == kept["turn-prefix"].status == "holds"
    template = template_file("builtin:reasoning", ("loop.index0 > last.user", "loop.last"))
    dropped = search("builtin:reasoning", "tool-prefix", template=template)["tool-prefix"]
    assert {it.severity for it in dropped.findings} == {"error"}


@pytest.mark.parametrize("source", ["", "{% for m in messages %}{{ m.content }}{% endfor %}"])
def test_a_template_with_no_roles_or_no_output_fails(search, template_file, source):
    results = search(template_file(source)).values()
    assert any(finding.severity == "error" for result in results for finding in result.findings)
    assert not [result for result in results if result.status == "unchecked"]


def test_a_template_that_quotes_one_exchange_for_a_verdict_has_no_error(search, template_file):
    template = template_file(
        "{% set last = namespace(user='', assistant='') %}{% for message in messages %}"
        "{% if message.role == 'user' %}{% set last.user = message.content %}"
        "{% elif message.role == 'assistant' %}{% set last.assistant = message.content %}{% endif %}{% endfor %}"
        "<|ask|><q>{{ last.user }}</q><a>{{ last.assistant }}</a><|end|><|verdict|>"
    )
    results = search(template).values()
    assert not any(result.status == "unchecked" for result in results)
    assert {it.severity for result in results for it in result.findings} == {"note", "warning"}


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ("<|end|><|verdict|>", "plain-text-turn"),
        ("{{ 'assistant:' if add_generation_prompt }}<|end|>", "plain-text-reply"),
    ],
)
def test_a_forged_reply_is_milder_where_replies_are_only_quoted(search, template_file, ending, kind):
    template = template_file("<|ask|>{% for it in messages %}{{ it.role }}: {{ it.content }}\n{% endfor %}" + ending)
    kinds = {it.kind for it in search(template, "unforgeable")["unforgeable"].findings}
    assert kind in kinds and ("plain-text-reply" in kinds) == (kind == "plain-text-reply")


def test_a_missing_header_is_not_taken_for_a_reasoning_prefill(search, template_file):
    template = template_file(
        "{% for it in messages %}{{ '<|user|>' if it.role == 'user' else '</think>' }}"
        "{{ it.content.split('</think>')[-1] }}<|end|>{% endfor %}"
        "{{ '<|assistant|></think>' if add_generation_prompt }}"
    )
    assert "header-differs" in [it.kind for it in search(template, "prompt-prefix")["prompt-prefix"].findings]


def test_a_mask_that_is_wrong_at_both_ends_has_two_findings(search, template_file):
    template = template_file(
        "{% for it in messages %}{% if it.role == 'assistant' %}"
        "{% generation %}<|assistant|>{{ it.content }}{% endgeneration %}{% else %}<|user|>{{ it.content }}{% endif %}"
        "<|end|>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}"
    )
    errors = {it.kind for it in search(template, "mask")["mask"].findings if it.severity == "error"}
    assert errors == {"prompt-trained", "stop-not-trained"}


def test_text_lost_after_a_stop_token_is_not_called_an_open_header(search, template_file):
    template = template_file("builtin:chatml", (STOP, STOP + "{{- 'Bye.<|im_end|>' if loop.last -}}"))
    assert {it.kind for it in search(template, "turn-prefix")["turn-prefix"].findings} == {"history-rewritten"}


@pytest.mark.parametrize(("kwargs", "kinds"), [({}, ["fixed-date"]), ({"day": "3 May 2030"}, [])])
def test_a_date_that_the_caller_passes_is_not_the_templates_own(search, template_file, kwargs, kinds):
    dated = template_file("Today Date: {{ day | default('1 May 2024') }} {{ messages[0].content }}")
    (result,) = search(dated, "deterministic", kwargs=kwargs).values()
    assert [it.kind for it in result.findings if it.kind != "key-order"] == kinds


def test_advertised_tools_whose_calls_vanish_are_a_fault_and_wholly_ignored_ones_are_not(search, template_file):
    no_calls = (CALLS, "for call in []")
    advertised = search(template_file("builtin:chatml", no_calls), "lossless", "tool-prefix")
    ignored = search(template_file("builtin:chatml", no_calls, (TOOLS, "''")), "lossless", "tool-prefix")
    assert advertised["lossless"].findings[0].severity == "error"
    assert ignored["lossless"].status == "holds"
    assert advertised["tool-prefix"].status == ignored["tool-prefix"].status == "not-applicable"


def test_every_property_says_what_it_means_and_how_it_breaks():
    for property in select_properties(["injectivity", "round-trip", "prefix", "format"]):
        assert property.definition
        assert len({fault.kind for fault in property.faults}) == len(property.faults) > 0
