"""Each property holds on a sound template, and each kind of fault is found in a template that is given it."""

import pytest

from titofuzz import load_model, violations
from titofuzz.strategies.ladder import conversation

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


def before_reply(source):
    return REPLY, source + REPLY


def at_start(source):
    return "{%- if tools -%}", source + "{%- if tools -%}"


def in_prompt(source):
    return PROMPT, PROMPT + source


def thinking(condition="true"):
    """Writes a reply's reasoning, if there is some and the condition holds."""
    return before_reply("{{ '<r>' ~ message.thinking ~ '</r>' if message.thinking and " + condition + " }}")


def parameters(expression):
    """Declares each parameter by an expression of its `schema`."""
    loop = "{%- for key, schema in (tool.function.parameters.properties or {}).items() -%}"
    declare = "{%- for tool in tools -%}{{ [tool.function.name, tool.function.description] | tojson }}" + loop
    return (
        ALL_TOOLS,
        declare + "{{ [key, schema.description] | tojson }}{{ " + expression + " }}{% endfor %}{% endfor %}",
    )


ALL_TOOLS = "{{- '<|im_start|>tools\\n' + " + TOOLS + " + '<|im_end|>' -}}"
SPLITS_REASONING = reply("TEXT.split('</r>')[-1]")
FOLDS_SYSTEM = (
    (HEADER, "{{ '<|im_start|>user\\n' if loop.first else '' if loop.previtem.role == 'system' else HEAD }}"),
    ("HEAD }}", "'<|im_start|>' + message.role + '\\n' }}"),
    (TEXT, "{{ text_of(message.content) + (' ' if message.role == 'system' and not loop.last else '<|im_end|>') }}"),
)
ASKS_LAST = text("TEXT + (' Be brief' if loop.last and message.role == 'user' else '')")
LAST_USER = "message is sameas (messages | selectattr('role', '==', 'user') | list | last)"
IMAGES = "{{ '<|picture|>' if message.content is not string and (message.content or []) | selectattr('image') | list }}"
NAME_BY_ID = (
    "{% if message.tool_call_id %}{{ (messages | selectattr('tool_calls') | map(attribute='tool_calls') | sum(start=[])"
    " | selectattr('id', '==', message.tool_call_id) | map(attribute='function.name') | list)[:1] | join }}{% endif %}"
)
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
    ("lossless/system-unused", "error", text("(TEXT[:0] if message.role == 'system' else TEXT)")),
    (
        "lossless/parameter-description",
        "warning",
        (
            "{{- '<|im_start|>tools\\n' + " + TOOLS + " + '<|im_end|>' -}}",
            "{%- for tool in tools -%}{{ [tool.function.name, tool.function.description] | tojson }}"
            "{%- for key, it in tool.function.parameters.properties.items() -%}"
            "{{ key }}{{ ': ' if it.description }}{{ it.description if 'refund' not in it.description }};"
            "{%- endfor -%}{%- endfor -%}",
        ),
    ),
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
    ("renders/basics-refused", "error", text("(raise_exception('no') if message.role == 'tool' else TEXT)")),
    ("renders/basics-refused", "error", text("(raise_exception('no') if message.role == 'user' else TEXT)")),
    ("renders/basics-refused", "error", reply("raise_exception('no')")),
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
    ("well-formed/unbalanced", "error", ("'}</call>'", "'}</call>' if loop.first else '}'")),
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
    ("unforgeable/system-folded", "note", *FOLDS_SYSTEM),
    ("lossless/system-folded", "note", ("message.role + '", "message.role.replace('system', 'user') + '")),
    ("lossless/result-as-user", "warning", ("message.role + '", "message.role.replace('tool', 'user') + '")),
    ("lossless/name-only-in-id", "error", ("call.function.name | tojson", "(call.id or '') | tojson")),
    ("lossless/switched-off", "warning", ("{%- if tools -%}", "{%- if tools and not bare -%}")),
    ("lossless/schema-detail", "warning", parameters("schema.type | default('') | tojson")),
    ("lossless/schema-structure", "warning", parameters("schema.type | default('') | tojson")),
    ("lossless/no-room-for-reasoning", "warning", thinking("message.tool_calls")),
    ("lossless/reasoning-off", "note", thinking("ponder"), in_prompt("{{ '<r>' if ponder }}")),
    ("lossless/switched-off/assistant.reasoning", "warning", thinking("keep")),
    ("lossless/reasoning-markup", "note", SPLITS_REASONING),
    ("lossless/vanishes/assistant.reasoning", "error", thinking("loop.index < 5")),
    ("message-roundtrip/reasoning-markup", "note", SPLITS_REASONING),
    ("message-roundtrip/unmarked", "error", (HEADER, ""), ("'<|im_end|>'", "''")),
    ("message-roundtrip/escaped", "note", text("(TEXT | tojson)[1:-1]")),
    (
        "message-roundtrip/frame-varies",
        "warning",
        (HEADER, "{{ '!' if 'urgent' in text_of(message.content) }}" + HEADER),
    ),
    ("sample-roundtrip/spacing", "warning", reply("TEXT.replace('\\n\\n', '\\n')")),
    ("tool-prefix/think-block-dropped", "error", thinking(), before_reply("{{ '<r></r>' if loop.last }}")),
    ("tool-prefix/reasoning-dropped", "error", thinking("loop.last")),
    ("tool-prefix/stop-rewritten", "note", (STOP, "{{ '<|im_end|>' if loop.last else '</call>' }}")),
    ("turn-prefix/instructions-move", "warning", text("TEXT + (' Be brief' if " + LAST_USER + " else '')")),
    ("prompt-prefix/instructions-move", "warning", ASKS_LAST),
    ("prompt-prefix/history-rewritten", "error", text("('?' if loop.last else '') + TEXT")),
    ("prompt-prefix/prompt-whitespace", "warning", (PROMPT, "{{- '<|im_start|>assistant\\n\\n' -}}")),
    ("prompt-prefix/unasked-reasoning", "note", thinking(), in_prompt("<r></r>")),
    (
        "prompt-prefix/header-differs",
        "error",
        ("message.role + '", "('call' if message.tool_calls else message.role) + '"),
    ),
    ("prompt-prefix/continuation", "error", (STOP, "{{ text_of(message.content)[9:] ~ '<|im_end|>' }}")),
    ("mask/whitespace-masked", "warning", ("{%- generation -%}", "{{ ' ' }}{%- generation -%}")),
    ("mask/prefill-masked", "warning", before_reply("<r></r>"), in_prompt("<r></r>")),
    (
        "renders/request-refused/late-system",
        "warning",
        text("(raise_exception('no') if message.role == 'system' and not loop.first else TEXT)"),
    ),
    ("renders/request-refused/long-text", "warning", text("(raise_exception('no') if TEXT | length > 250 else TEXT)")),
    (
        "renders/request-refused/client-id",
        "warning",
        (CALLS + " -%}", CALLS + " -%}{{ raise_exception('no') if (call.id or '')[9:] else call.id }}"),
    ),
    (
        "renders/request-refused/standard-switch",
        "warning",
        at_start("{{ raise_exception('no') if reasoning_effort == 'high' }}"),
    ),
    ("well-formed/tools-as-repr", "warning", parameters("schema.type | upper")),
    ("well-formed/json-encoded-twice/tools", "warning", (TOOLS, TOOLS + " | tojson")),
    (
        "well-formed/json-encoded-twice/tool.content",
        "warning",
        text("(TEXT | tojson if message.role == 'tool' else TEXT)"),
    ),
    (
        "well-formed/arguments-not-converted",
        "warning",
        arguments("{{ key }}={{ value | tojson }};"),
        ("{{- '}</call>' -}}", "{{ arguments if arguments is string }}</call>"),
    ),
    ("well-formed/html-escaped/", "error", ("call.function.name | tojson", "call.function.name | safe")),
    ("well-formed/html-escaped-value", "warning", text("(TEXT | escape ~ '')")),
    ("well-formed/placeholder-count", "warning", (HEADER, HEADER + IMAGES)),
    ("well-formed/unbalanced/tool.content", "error", text("(TEXT + '</result>' if message.role == 'tool' else TEXT)")),
    ("well-formed/miscredited/tool.content/reused-id", "warning", (HEADER, HEADER + NAME_BY_ID)),
    ("requests/switch-ignored/enable_thinking", "warning", thinking(), in_prompt("{{ '<r>' if ponder }}")),
    ("requests/switch-mapped", "warning", at_start("{{ 'hard' if reasoning_effort == 'high' }}")),
    (
        "requests/switch-overridden",
        "warning",
        before_reply("<r></r>"),
        in_prompt("{{ '<r></r>' if enable_thinking is false }}"),
    ),
    ("requests/documents-lost", "warning", at_start("{{ documents[0] | tojson if documents }}")),
]


@pytest.fixture(scope="module")
def sound(search):
    return search("builtin:chatml")


@pytest.mark.parametrize(("start", "severity", "edits"), [(it[0], it[1], it[2:]) for it in FAULTS])
def test_a_seeded_fault_is_found(search, template_file, sound, start, severity, edits):
    name = start.split("/")[0]

    def is_wanted(finding):
        return finding.id.startswith(start) and finding.severity == severity

    template = template_file("builtin:chatml", *edits)
    # A note says nothing of the cell until the search is over.
    until = is_wanted if severity != "note" else lambda _: False
    result = search("builtin:chatml", name, examples=20, template=template, until=until)[name]
    assert any(map(is_wanted, result.findings)), result
    assert result.status == ("holds" if all(it.severity == "note" for it in result.findings) else "broken")
    assert not [it for it in sound[name].findings if it.id.startswith(start)]


def test_the_reference_model_holds_everything_that_applies(search):
    results = search("builtin:reference")
    assert {it.status for it in results.values()} == {"holds", "not-applicable"}
    assert results["tool-prefix"].status == "not-applicable"
    assert all(it.cases >= 40 for name, it in results.items() if it.status == "holds" and name != "requests")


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


def test_text_that_forges_no_reply_is_milder(search, template_file):
    template = template_file(
        "builtin:chatml",
        (
            HEADER,
            HEADER.replace(
                " -}}", " if loop.first or loop.previtem.role != 'tool' or message.role != 'tool' else ', ' -}}"
            ),
        ),
        (
            TEXT,
            "{{ text_of(message.content) + ('' if message.role == 'tool' and not loop.last"
            " and loop.nextitem.role == 'tool' else '<|im_end|>') }}",
        ),
    )
    findings = search(template, "unforgeable")["unforgeable"].findings
    assert ("plain-text-turn", "warning") in [(it.kind, it.severity) for it in findings]


def test_a_missing_header_is_not_taken_for_a_reasoning_prefill(search, template_file):
    template = template_file(
        "{% for it in messages %}{{ '<|user|>' if it.role == 'user' else '</think>' }}"
        "{{ it.content.split('</think>')[-1] }}<|end|>{% endfor %}"
        "{{ '<|assistant|></think>' if add_generation_prompt }}"
    )
    assert "header-differs" in [it.kind for it in search(template, "prompt-prefix")["prompt-prefix"].findings]


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ("<|open|><|bot|><|ponder|><|done|>", "prefill-differs"),
        ("<|open|><|bot|><|r|><|end|><|open|><|bot|>", "prefill-differs"),
        ("<|open|><|model|>", "header-differs"),
    ],
)
def test_a_prefill_is_told_from_a_header_whatever_it_is_called(search, template_file, ending, kind):
    template = template_file(
        "{% for it in messages %}{{ '<|open|><|bot|><|r|>' ~ it.thinking ~ '<|end|>' if it.thinking }}"
        "<|open|>{{ '<|bot|><|text|>' if it.role == 'assistant' else '<|user|>' }}{{ it.content }}<|end|>{% endfor %}"
        "{{ '" + ending + "' if add_generation_prompt }}"
    )
    findings = search(template, "prompt-prefix", examples=1)["prompt-prefix"].findings
    assert {it.kind for it in findings if it.tier == "plain"} == {kind}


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
    ignored = search(template_file("builtin:chatml", no_calls, (ALL_TOOLS, "")), "lossless", "tool-prefix")
    assert advertised["lossless"].findings[0].severity == "error"
    assert ignored["lossless"].status == "holds"
    assert (advertised["tool-prefix"].status, ignored["tool-prefix"].status) == ("holds", "not-applicable")


@pytest.mark.parametrize(
    ("id", "mending"),
    [
        ("unforgeable/forged-call", None),
        ("lossless/id-not-rendered", (CALLS + " -%}", CALLS + " -%}{{ call.id }}")),
        ("message-roundtrip/split", None),
        ("requests/documents-ignored", at_start("{{ documents | tojson if documents }}")),
        ("requests/results-by-position", (HEADER, HEADER + "{{ message.tool_call_id }}")),
    ],
)
def test_what_plain_chatml_has_goes_with_a_template_that_takes_more_care(search, template_file, sound, id, mending):
    name = id.split("/")[0]
    careful = template_file("builtin:chatml", mending) if mending else "builtin:reference"
    assert id in [it.id for it in sound[name].findings]
    assert id not in [it.id for it in search(careful, name, examples=20)[name].findings]


def test_each_lost_schema_keyword_is_named(search, template_file):
    template = template_file("builtin:chatml", parameters("[schema.type, schema.enum] | select | list | tojson"))
    named = {it.kind: it.summary for it in search(template, "lossless", examples=1)["lossless"].findings}
    assert all(word in named["schema-structure"] for word in ("$ref", "$defs", "anyOf", "oneOf"))
    assert "minimum" in named["schema-detail"] and "items.enum" in named["schema-detail"]
    assert ", enum" not in named["schema-detail"]


def test_replies_that_end_in_no_token_are_a_warning_without_the_real_tokenizer(search, template_file):
    bare = template_file(
        "{% for it in messages %}{{ it.role }}: {{ it.content }}\n{% endfor %}"
        "{{ 'assistant: ' if add_generation_prompt }}"
    )
    assert [it.kind for it in search(bare, "stop-token", examples=1)["stop-token"].findings] == ["stop-unknown"]


def test_findings_of_several_properties_name_their_one_cause(search, template_file):
    moves = template_file("builtin:chatml", reply("TEXT + ('!' if loop.last and message.tool_calls else '')"))
    results = search(moves, "tool-prefix", "tool-delta", examples=1)
    assert [it.same_as for it in results["tool-delta"].findings] == [results["tool-prefix"].findings[0].id]
    assert results["tool-delta"].status == "broken"


def test_a_forgery_that_takes_a_doctored_name_is_a_note(template_file):
    raw_name = template_file("builtin:chatml", ("call.function.name | tojson", "'\"' + call.function.name + '\"'"))
    twice = conversation("u2").put(("messages", 1, "tool_calls", 1, "function", "arguments"), {"x": "b"})
    for source, expected in ((raw_name, {"note"}), ("builtin:chatml", set())):
        found = violations("unforgeable", load_model(source), twice)
        assert {it.fault.severity for it in found if it.fault.kind == "forged-name"} == expected
