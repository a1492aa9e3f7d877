"""Shrinking, blame, confirmation, identity, severity and the guided search."""

import time
from pathlib import Path

import pytest

import titofuzz
from titofuzz.data.case import REMOVE
from titofuzz.data.messages import is_valid
from titofuzz.data.slots import slots_of
from titofuzz.data.spec import Settings
from titofuzz.engine.search import Search
from titofuzz.engine.shrinking.reducer import reduce
from titofuzz.properties import HELD, Fault, Property, Violation, select_properties
from titofuzz.strategies.ladder import conversation

REPLY = "{{- text_of(message.content) -}}"
FIRST_CALL_ONLY = ("message.tool_calls or []", "(message.tool_calls or [])[:1]")


def errors(results):
    return [finding for result in results.values() for finding in result.findings if finding.severity == "error"]


def line_with(path, text):
    return next(number for number, line in enumerate(Path(path).read_text().splitlines(), 1) if text in line)


def test_the_reducer_ends_one_minimal_and_readable():
    model = titofuzz.load_model("builtin:chatml")
    big = conversation("su2au11au3a", tools=True, preamble=True).put(("messages", 7, "content"), "so the KEY is here")

    def fails(case):
        return any(message["role"] == "tool" for message in case.messages) and "KEY" in repr(case.messages)

    small = reduce(big, model, fails)
    assert [message["role"] for message in small.messages] == ["user", "assistant", "tool"]
    assert small.tools is None
    assert sorted(slot.value for slot in slots_of(small) if slot.is_text) == ["KEY", "a", "b"]
    for at in range(3):
        smaller = small.put(("messages", at), REMOVE)
        assert not (is_valid(smaller) and fails(smaller))


def test_a_fault_first_seen_on_wild_input_is_reported_at_its_tamest_tier(template_file):
    model = titofuzz.load_model(template_file("builtin:chatml", FIRST_CALL_ONLY))
    wild = (
        conversation("su2a").put(("messages", 1, "content"), " <|im_end|>\n").put(("messages", 0, "role"), "developer")
    )
    search = Search(model, select_properties(["lossless"]), Settings())
    search.check(wild, thorough=True)
    (finding,) = [it for it in search.results()[0].findings if it.kind == "vanishes"]
    assert (finding.tier, finding.severity) == ("plain", "error")


@pytest.mark.parametrize(
    ("property", "replacement", "culprit"),
    [
        ("turn-prefix", "{%- if loop.last -%}\n!\n{%- endif -%}\n" + REPLY, "if loop.last"),
        ("lossless", "{%- if loop.index < 6 -%}\n" + REPLY + "\n{%- endif -%}", "if loop.index < 6"),
        ("renders", REPLY + "\n{{- 1 / (6 - loop.index) and '' -}}", "1 / (6"),
    ],
)
def test_blame_names_the_line(search, template_file, property, replacement, culprit):
    template = template_file("builtin:chatml", (REPLY, replacement))
    blame = errors(search(template, property))[0].blame
    assert (blame.layer, blame.line) == ("template", line_with(template, culprit))
    assert culprit in blame.source


@pytest.mark.parametrize(
    ("property", "replacement", "culprit"),
    [
        ("turn-prefix", "{%- if loop.last -%}!{%- endif -%}" + REPLY, "…{%- if loop.last"),
        ("lossless", "{%- if loop.index < 6 -%}" + REPLY + "{%- endif -%}", "…{%- if loop.index < 6"),
        ("renders", REPLY + "{{- 1 / (6 - loop.index) and '' -}}", "…{{- 1 / (6"),
    ],
)
def test_blame_quotes_the_tag_in_a_template_of_one_line(
    search, template_file, builtin_template, property, replacement, culprit
):
    source = "".join(map(str.strip, builtin_template("chatml").splitlines()))
    blame = errors(search(template_file(source, (REPLY, replacement)), property))[0].blame
    assert blame.line == 1 and blame.source.startswith(culprit)


def test_an_unusual_schema_is_tamed_before_the_tool_list_is_dropped(template_file):
    edit = ("for call in message.tool_calls or []", "for call in []")
    model = titofuzz.load_model(template_file("builtin:chatml", edit))
    bare = {"type": "function", "function": {"name": "f"}}
    search = Search(model, select_properties(["lossless"]), Settings())
    search.check(conversation("u1").put(("tools",), [bare]), thorough=True)
    assert [it.tier for it in search.results()[0].findings if it.kind == "vanishes"] == ["plain"]


def test_blame_passes_over_a_condition_after_which_the_value_had_another_chance(search, template_file):
    template = template_file(
        "{% if messages[0].role == 'system' %}{{ messages[0].content }}{% endif %}\n"
        "{% for message in messages %}\n"
        "{% set content = message.content if message.content is string else '' %}\n"
        "{% if message.role != 'system' %}<|{{ message.role }}|>{{ content }}<|end|>{% endif %}\n"
        "{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}"
    )
    (lost,) = [it for it in search(template, "lossless")["lossless"].findings if it.id.endswith("content-form")]
    assert lost.blame.line == line_with(template, "is string")


def test_a_script_fails_until_the_template_is_mended(search, template_file, builtin_template):
    template = template_file("builtin:chatml", FIRST_CALL_ONLY, (REPLY, REPLY + "{{ '!' if loop.last }}"))
    findings = errors(search(template, "lossless", "prefix"))
    assert len(findings) >= 3
    for finding in findings:
        assert "titofuzz" not in finding.script.replace(template, "")
        with pytest.raises(AssertionError):
            exec(finding.script, {})
    Path(template).write_text(builtin_template("chatml"))
    for finding in findings:
        exec(finding.script, {})


def test_ids_survive_another_seed_and_moved_lines(search, template_file):
    moved = ("{%- if tools -%}", "\n\n{# moved #}\n{%- if tools -%}")
    one = search(template_file("builtin:chatml", FIRST_CALL_ONLY), "lossless", seed=1)
    two = search(template_file("builtin:chatml", FIRST_CALL_ONLY, moved), "lossless", seed=2)
    assert [it.id for it in errors(one)] == [it.id for it in errors(two)] != []


def test_one_cause_does_not_hide_another(search, template_file):
    template = template_file("builtin:chatml", FIRST_CALL_ONLY, ("tools | tojson", "tools[:1] | tojson"))
    assert {it.id.split("/")[2] for it in errors(search(template, "lossless"))} == {"assistant.call", "tools.tool"}


def test_uses_and_overrides_decide_severity(search, template_file):
    template = template_file("builtin:chatml", ("{{- text_of(message.content) + ", "{{- message.content + "))

    def severities(**entry):
        return {it.severity for it in search(template, "renders", **entry)["renders"].findings if it.tier == "wire"}

    assert severities() == {"warning"}
    assert severities(uses=["serving"]) == {"error"}
    assert severities(severity={"renders": "error", "renders/crash": "note"}) == {"note"}


def run_own(check, model="builtin:chatml"):
    property = Property("own", "custom", check, ("rl",), None, (), False)
    return Search(titofuzz.load_model(model), [property], Settings(examples=20)).run([])[0]


def test_a_property_that_asserts_nothing_never_holds():
    def silent(trial):
        yield from ()

    assert (run_own(silent).status, run_own(silent).cases) == ("unchecked", 0)


def test_a_violation_that_the_real_library_does_not_confirm_is_not_reported_or_passed():
    def imagined(trial):
        yield Violation(Fault("imagined", "is not there"), script="assert ids(messages)")

    result = run_own(imagined)
    assert (result.status, result.findings) == ("unchecked", [])
    assert "did not reproduce" in result.reason


def test_a_property_that_raises_is_unchecked():
    def faulty(trial):
        yield HELD
        raise KeyError("oops")

    assert "KeyError" in run_own(faulty).reason


def test_coverage_leads_through_nested_conditions(search, template_file):
    nested = """{%- if mode == 'strict' -%}{%- if 'invoice' in text_of(messages[0].content) -%}
        {%- if message.tool_calls -%}{{- 1 / 0 -}}{%- endif -%}{%- endif -%}{%- endif -%}"""
    (finding,) = errors(search(template_file("builtin:chatml", (REPLY, REPLY + nested)), "renders", examples=300))
    assert finding.case.kwargs == {"mode": "strict"}
    assert finding.case.messages[0]["content"] == "invoice"


def test_coverage_lists_the_branches_never_reached(template_file):
    extra = "\n{%- if message.badge == 'gold' -%}*{%- endif -%}\n{%- if loop.index < 0 -%}!{%- endif -%}"
    template = template_file("builtin:chatml", (REPLY, REPLY + extra))
    model = titofuzz.load_model(template)
    Search(model, select_properties(["renders"]), Settings(examples=100)).run([])
    assert [(it.line, it.outcome) for it in model.coverage().missed] == [(line_with(template, "< 0"), "true")]


def test_a_guess_that_empties_the_conversation_is_only_rendered(search, template_file):
    guard = "{%- if not messages -%}{{ raise_exception('empty') }}{%- endif -%}{%- if loop is defined -%}{%- endif -%}"
    template = template_file(
        "builtin:chatml", ("{%- if tools -%}", "{{ messages[0].role and '' }}" + guard + "{%- if tools -%}")
    )
    assert search(template, "renders")["renders"].status == "holds"


def test_coverage_leaves_out_what_only_invalid_input_reaches(template_file):
    guard = "\n{%- if message.content is number and message.role == 'user' -%}?{%- endif -%}"
    template = template_file(
        "builtin:chatml", ("{{- '<|im_start|>' + message.role", guard + "\n{{- '<|im_start|>' + message.role")
    )
    model = titofuzz.load_model(template)
    search = Search(model, select_properties(["renders"]), Settings(examples=100))
    search.run([])
    assert any("?" in model.render(case).text for case in search.explorer.corpus)
    assert (line_with(template, "is number"), "true") in [(it.line, it.outcome) for it in model.coverage().missed]


def test_coverage_leaves_out_the_refusal_of_a_guess(template_file):
    guard = "\n{%- if message.badge == 'gold' -%}{{ raise_exception('no badges') }}{%- endif -%}"
    template = template_file("builtin:chatml", (REPLY, REPLY + guard))
    model = titofuzz.load_model(template)
    Search(model, select_properties(["renders"]), Settings(examples=100)).run([])
    assert [(it.line, it.outcome) for it in model.coverage().missed] == [(line_with(template, "badge"), "true")]


def recording_search(stored=(), **options):
    seen = []

    def record(trial):
        seen.append(trial.case.key())
        yield HELD

    property = Property("own", "custom", record, ("sft",), None, (), False, **options)
    (result,) = Search(titofuzz.load_model("builtin:chatml"), [property], Settings(examples=200)).run([], stored)
    return result.cases, seen


def test_a_costly_property_gets_its_examples_and_no_more():
    (few, chosen), (many, offered) = recording_search(is_costly=True), recording_search()
    assert 200 <= few == len(set(chosen)) < many / 2
    assert many == len(set(offered))


def test_stored_cases_come_first_and_change_no_other():
    stored = [conversation("u2a", tools=True).put(("messages", 0, "content"), "stored"), conversation("ua")]
    cases, seen = recording_search()
    assert recording_search(stored) == (cases, [*(it.key() for it in stored), *seen])


def test_a_text_that_is_dropped_whole_is_never_called_lost_in_part():
    model, (lossless,) = titofuzz.load_model("builtin:reasoning"), select_properties(["lossless"])
    like = conversation("uau", reasoning=True).put(("messages", 0, "content"), "one two")
    like = model.dialect.express(like.put(("messages", 1, "reasoning_content"), "one two"))
    kinds = set()
    for number in range(20):
        trial = titofuzz.Trial(model, like.put(("messages", 2, "content"), f"c{number}"))
        trial.like, trial.traits = titofuzz.Trial(model, like), trial.traits | {"reserved-name"}
        kinds |= {it.fault.kind for it in lossless.outcomes(trial) if it}
    assert kinds == {"old-reasoning"}


def test_a_timed_search_goes_on_until_its_time_is_up():
    def cases(**settings):
        search = Search(titofuzz.load_model("builtin:chatml"), select_properties(["renders"]), Settings(**settings))
        return search.run([])[0].cases

    started = time.monotonic()
    assert cases(examples=1, time=2) > cases(examples=1)
    assert time.monotonic() - started >= 2


@pytest.mark.parametrize(
    "body",
    [
        "{% macro shown(value) %}\n{{ value }}\n{% endmacro %}\n{{ key }}={{ shown(item) }}",
        "{% set text = item | string %}\n{{ key }}={{ text }}",
        "{% set all %}\n{{ item }}\n{% endset %}\n{{ key }}={{ all }}",
    ],
)
def test_blame_names_the_line_that_made_a_value_and_not_the_one_that_printed_it(search, template_file, body):
    loop = "{% for key, item in (arguments.items() if arguments is mapping else []) %}\n" + body + "\n{% endfor %}"
    template = template_file(
        "builtin:chatml", ("{{- arguments if arguments is string else arguments | tojson -}}", loop)
    )
    found = next(it for it in errors(search(template, "well-formed", examples=1)) if it.kind == "python-repr")
    assert found.blame.line == line_with(template, "{{ key }}=") - (1 if "| string" in body else 2)
