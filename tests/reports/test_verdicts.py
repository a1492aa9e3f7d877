"""From cells to verdicts, and from a template to its sheet."""

from dataclasses import replace

import pytest

from titofuzz.data.answer import EVIDENCE, USES_OF, verdicts_of
from titofuzz.data.case import Case
from titofuzz.data.finding import Excuse
from titofuzz.data.messages import make_call, make_tool, say
from titofuzz.data.report import PURPOSES, Input, ModelRecord, Result, Sheet, Stop, Switch
from titofuzz.data.spec import Settings
from titofuzz.engine.draws import draw_sketches
from titofuzz.engine.search import Search
from titofuzz.engine.sheet import sheet_of
from titofuzz.models.loading import load_model
from titofuzz.models.sources import resolve
from titofuzz.properties import select_properties

EVERY_USE = ["rl", "sft", "serving"]
CALL = Case([say("user", "a"), say("assistant", "", tool_calls=[make_call("f", {})])])


@pytest.fixture
def judge(checked):
    """The verdicts of a sound model, but for some findings, cells, lines of the sheet or facts of the record."""

    def run(*findings, cells=(), without=(), inputs=None, **facts):
        record, given = checked.models[0], {it.property for it in cells}
        record = replace(
            record, **{"sheet": replace(record.sheet, inputs=record.sheet.inputs | (inputs or {}))} | facts
        )
        results = [it for it in checked.results if it.model == "sound" and it.property not in {*given, *without}]
        results[0] = replace(results[0], findings=list(findings))
        return verdicts_of(record, [*results, *cells])

    return run


def answers(verdicts):
    assert tuple(verdicts) == PURPOSES
    return " ".join(verdict.answer for verdict in verdicts.values())


def excused(*names):
    return {"severity": "warning", "excuses": [Excuse(name, "") for name in names]}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "broken broken broken broken"),
        ({"known": True}, "broken broken broken broken"),
        ({"workaround": "do this"}, "with-care with-care with-care with-care"),
        ({"severity": "warning"}, "with-care with-care with-care with-care"),
        ({"severity": "note"}, "ready ready ready ready"),
        ({"hurts": ["rl"]}, "ready broken broken ready"),
        ({"case": CALL}, "ready ready broken broken"),
        ({"case": Case([say("user", "a")], [make_tool("f", "", {}, [])])}, "ready ready broken broken"),
        ({"hurts": ["sft"], **excused("other-use")}, "broken ready broken ready"),
        ({"hurts": ["sft"], **excused("stop-not-trained", "other-use")}, "broken ready broken ready"),
        ({"hurts": ["sft"], **excused("stop-not-trained")}, "with-care ready with-care ready"),
        ({"tier": "wire"}, "ready ready ready broken"),
        ({"tier": "wire", **excused("wire-input")}, "ready ready ready broken"),
        ({"tier": "wire", "hurts": ["rl"], **excused("wire-input")}, "ready ready ready ready"),
        ({"tier": "wire", "hurts": ["rl"]}, "ready broken broken ready"),
        ({"tier": "hostile"}, "broken broken broken broken"),
        ({"tier": "hostile", **excused("other-use", "hostile-input")}, "ready ready ready ready"),
    ],
)
def test_what_a_finding_means_for_each_use(judge, finding, changes, expected):
    verdicts = judge(replace(finding, **{"hurts": EVERY_USE} | changes))
    assert answers(verdicts) == expected
    for verdict in verdicts.values():
        assert verdict.because == [finding.id] * (verdict.answer != "ready")
        assert all((reason.remedy is None) == (verdict.answer == "broken") for reason in verdict.reasons)


def test_the_reasons_start_with_what_matters_most(judge, finding):
    mild = replace(finding, severity="warning")
    usual, on_calls = replace(mild, id="usual", usual=True), replace(mild, id="calls", case=CALL)
    findings = [usual, mild, on_calls, replace(finding, id="avoidable", workaround="do this")]
    assert judge(*findings)["tools"].because == ["avoidable", "calls", mild.id, "usual"]
    assert judge(*findings, replace(finding, id="fatal"))["tools"].because == ["fatal"]


@pytest.mark.parametrize(
    ("subject", "handling", "expected"),
    [
        ("tool calls", "ignored", "ready ready unsupported ready"),
        ("tool calls", "refused", "ready ready unsupported ready"),
        ("parallel calls", "refused", "ready ready with-care with-care"),
        ("tools", "ignored", "ready ready with-care with-care"),
        ("system", "ignored", "with-care with-care with-care with-care"),
        ("old reasoning", "dropped", "with-care with-care with-care ready"),
    ],
)
def test_what_a_template_leaves_out_on_purpose_counts(judge, subject, handling, expected):
    assert answers(judge(inputs={subject: Input(handling)})) == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (("mask", "unchecked", 0, "it hung"), "unchecked ready unchecked ready"),
        (("tool-prefix", "not-applicable", 0, "it hung"), "ready ready unchecked ready"),
        (("rollout", "holds", 0, "it hung"), "ready unchecked unchecked ready"),
        (("parity", "unchecked", 0, "it hung"), "ready unchecked unchecked unchecked"),
        (("our-own", "unchecked", 0, "it hung"), "unchecked unchecked unchecked unchecked"),
    ],
)
def test_no_verdict_passes_without_evidence(judge, cell, expected):
    verdicts = judge(cells=[Result("sound", *cell)])
    assert answers(verdicts) == expected
    assert "it hung" in verdicts["tools"].reasons[0].text


def test_one_cause_is_one_reason_unless_that_would_hide_a_fault(judge, finding):
    avoidable, echo = replace(finding, workaround="do this"), replace(finding, id="echo", same_as=finding.id)
    assert judge(finding, echo)["sft"].because == [finding.id]
    assert judge(avoidable, echo)["sft"].because == ["echo"]
    assert judge(finding, replace(echo, hurts=["rl"]))["rl"].because == ["echo"]


def test_a_narrowed_run_can_show_broken_but_not_usable(judge, finding):
    assert answers(judge(finding, without=["renders"])) == "broken unchecked broken unchecked"
    verdict = judge(replace(finding, workaround="do this"), without=["renders"])["sft"]
    assert (verdict.answer, verdict.not_checked) == ("unchecked", ["the run left out renders"])


def test_what_was_not_looked_at_is_said(judge):
    assert "--engine" in judge()["serving"].not_checked[0]
    assert judge(cells=[Result("sound", "parity", "holds", 9)])["serving"].not_checked == []
    assert judge()["sft"].not_checked == []
    assert "stand-in" in judge(stand_in=True)["sft"].not_checked[0]


def test_a_finding_that_a_zoo_entry_waives_is_still_named(judge, finding):
    verdicts = judge(replace(finding, severity="note", excuses=[Excuse("zoo-entry", "")]))
    assert (verdicts["sft"].answer, verdicts["rl"].not_checked) == ("ready", [])
    assert finding.id in verdicts["sft"].not_checked[0]


def test_a_model_that_is_missing_or_not_for_chat_passes_nothing(judge):
    assert answers(judge(sheet=None, error="it is gated")) == " ".join(["unchecked"] * 4)
    assert answers(judge(sheet=Sheet(other_task="it ranks"))) == " ".join(["unsupported"] * 4)


def test_every_property_that_always_runs_is_evidence_for_what_it_hurts():
    own = [it for it in select_properties() if it.family != "custom" and it.name != "parity"]
    assert {name for names in EVIDENCE.values() for name in names} == {it.name for it in own}
    for property in own:
        needed_by = {purpose for purpose, names in EVIDENCE.items() if property.name in names}
        hurt = {purpose for purpose, uses in USES_OF.items() if set(uses) & set(property.uses)}
        is_about_tools = property.name.startswith(("tool-", "call-"))
        assert needed_by == hurt - ({"sft", "rl"} if is_about_tools else set()), property.name


def test_real_verdicts_do_not_depend_on_the_uses_of_the_run(template_file):
    """The mask leaves the stop out, and a second call is lost."""
    edits = [
        ("{{- '<|im_end|>' -}}\n        {%- endgeneration -%}", "{%- endgeneration -%}{{- '<|im_end|>' -}}"),
        ("in message.tool_calls or []", "in (message.tool_calls or [])[:1]"),
    ]
    spec, sketches = resolve(template_file("builtin:chatml", *edits)), draw_sketches(0, 5)

    def verdicts(use):
        model = load_model(spec)
        results = Search(model, select_properties(), Settings(uses=(use,), examples=5)).run(sketches)
        return verdicts_of(ModelRecord(spec, sheet=sheet_of(model)), results)

    for_sft = verdicts("sft")
    assert answers(for_sft) == "with-care ready broken broken"
    assert for_sft["sft"].because[0].startswith("mask/stop-not-trained")
    assert verdicts("serving") == for_sft


@pytest.fixture
def sheet(template_file):
    return lambda *template: sheet_of(load_model(resolve(template_file(*template))))


LOOP = "{%- for message in messages -%}"
SYSTEM_FIRST = (
    "{% for message in messages | selectattr('role', 'eq', 'system') | list"
    " + messages | rejectattr('role', 'eq', 'system') | list %}"
)
TEXT = "{{- text_of(message.content) + '<|im_end|>' -}}"


def refusing(condition):
    return LOOP, f"{LOOP}{{% if {condition} %}}{{{{ raise_exception('no') }}}}{{% endif %}}"


def skipping(condition):
    return LOOP, f"{{%- for message in messages if not ({condition}) -%}}"


@pytest.mark.parametrize(
    ("edit", "subject", "expected"),
    [
        (refusing("message.role == 'system'"), "system", Input("refused")),
        (refusing("message.role == 'system' and not loop.first"), "late system", Input("refused")),
        (skipping("message.role == 'developer'"), "developer", Input("ignored")),
        (
            ("+ message.role +", "+ message.role.replace('developer', 'system') +"),
            "developer",
            Input("rendered", "as system"),
        ),
        (
            (
                LOOP,
                SYSTEM_FIRST,
            ),
            "late system",
            Input("moved", "to the start"),
        ),
        (refusing("(message.tool_calls or []) | length > 1"), "parallel calls", Input("refused")),
        (("message.tool_calls or []", "(message.tool_calls or [])[:1]"), "parallel calls", Input("lost")),
        (refusing("message.tool_calls and message.content"), "text beside a call", Input("refused")),
        (
            refusing("message.role == 'tool' and message.tool_call_id | length != 9"),
            "call ids",
            Input("refused", "in OpenAI's form"),
        ),
        ((TEXT, "{{- message.tool_call_id -}}" + TEXT), "call ids", Input("rendered")),
        (("arguments if arguments is string else ", ""), "string arguments", Input("garbled")),
        ((TEXT, "{{- message.content + '<|im_end|>' -}}"), "content parts", Input("crashes")),
        (("map(attribute='text') | join", "map(attribute='text') | first"), "content parts", Input("lost")),
        (
            (TEXT, "{% for it in message.content if it.type == 'image' %}<|image|>{% endfor %}" + TEXT),
            "images",
            Input("rendered", "as <|image|>, from image parts only"),
        ),
        ((LOOP, "{{- documents | tojson if documents -}}" + LOOP), "documents", Input("rendered")),
    ],
)
def test_the_sheet_follows_the_template(sheet, edit, subject, expected):
    assert sheet("builtin:chatml", edit).inputs[subject] == expected
    assert sheet("builtin:chatml").inputs[subject] != expected


def test_the_sheet_says_when_reasoning_is_kept(sheet):
    condition = "loop.index0 > last.user"
    assert sheet("builtin:chatml").inputs["reasoning"] == Input("ignored")
    assert sheet("builtin:reasoning", (condition, "true")).inputs["old reasoning"] == Input("kept")
    dropped = sheet("builtin:reasoning", (condition, f"({condition} or keep)")).inputs["old reasoning"]
    assert dropped == Input("dropped", "after the tool loop, unless keep=true")


def test_the_sheet_has_the_values_that_each_switch_honours(sheet):
    switches = "{{ 'Hard.' if reasoning_effort == 'high' else 'Easy.' }}{{ persona }}"
    switches += "{{ '.' if budget is defined and budget > 9 }}{% if idle %}{% endif %}"
    learned = sheet("builtin:chatml", (LOOP, switches + LOOP))
    assert learned.switches == {
        "reasoning_effort": Switch(['"high"', '"low"'], '"low"', {'"medium"': '"low"'}),
        "persona": Switch([]),
        "budget": Switch([]),
    }
    assert Stop("<|im_end|>", None) in learned.stops
