from dataclasses import replace

import pytest

from titofuzz.data.answer import EVIDENCE, answered
from titofuzz.data.case import Case
from titofuzz.data.finding import Blame, Excuse, Finding, Strip
from titofuzz.data.report import (
    BaselineChange,
    Branch,
    Coverage,
    Input,
    ModelRecord,
    Report,
    Result,
    Sheet,
    Stop,
    Switch,
)
from titofuzz.data.spec import ModelSpec


@pytest.fixture(scope="session")
def nasty():
    return (
        "</script><script>document.title='run'</script><!--<img src=x onerror=\"document.title='run'\">"
        "\x1b[31m\x1b]0;x\x07]]>\x00\r\x85\ufffe\u2028\u202e\ud800\n```\n````` | *a* _b_ [c](d) &amp; {{ 7 * 7 }} '''\\"
    )


@pytest.fixture(scope="session")
def finding():
    tokens = ["<|go|>", "a", " b", "\n"]
    return Finding(
        id="mask/stop-not-trained",
        kind="stop-not-trained",
        severity="error",
        tier="plain",
        summary="the stop is left out",
        blame=Blame("template", 7, "{{ eos_token }}", "this line wrote the text"),
        case=Case([{"role": "user", "content": "a"}]),
        script="assert False, 'é'\n",
        strips=[Strip("mask", [5, 6, 7, 8], tokens, start=10, total=20, mark=12, mask=[0, 1, 0, 0])],
        hurts=["sft"],
        remedy="Move the tag.",
    )


@pytest.fixture(scope="session")
def report(finding):
    """One of everything that a report can say."""
    known = replace(finding, id="renders/crash", summary="it crashes", known=True, known_reason="upstream knows")
    warning = replace(finding, id="renders/odd", severity="warning", summary="it is odd", rows=list(range(3, 1003)))
    note = replace(finding, id="renders/refused", severity="note", summary="it is refused")
    cells = {
        "clean": [("holds", 9, "the loop declined 2 steps", []), ("not-applicable", 0, "it has no tools", [])],
        "faulty": [("broken", 9, None, [finding]), ("broken", 9, None, [warning, note])],
        "accepted": [("holds", 9, None, []), ("broken", 9, None, [known])],
        "lost": [("unchecked", 0, "the hub answered 429", [])] * 2,
        "gated": [("unchecked", 0, "it is gated", [])] * 2,
    }
    extras = {
        "faulty": {"coverage": Coverage(3, 4, [Branch(21, "false", "{% if documents %}")])},
        "lost": {"error": "the hub answered 429"},
        "gated": {"error": "it is gated", "skipped": True},
    }
    return Report(
        1,
        7,
        {"transformers": "5.0"},
        [Result(m, p, *cell) for m, row in cells.items() for p, cell in zip(("mask", "renders"), row, strict=True)],
        [ModelRecord(ModelSpec(name, name), **extras.get(name, {})) for name in cells],
        baseline_changes=[
            BaselineChange("fixed", "clean", "mask", "it was wrong", "mask/old"),
            BaselineChange("regressed", "departed", None, "it left the zoo"),
        ],
        rows=5000,
        partial=True,
    )


@pytest.fixture(scope="session")
def checked(finding):
    """A whole check of three models: one sound, one with findings of each sort, and one that has no tools."""
    properties = dict.fromkeys(name for names in EVIDENCE.values() for name in names)
    inputs = dict.fromkeys(("system", "tools", "tool calls", "parallel calls", "reasoning"), Input("rendered"))
    sheet = Sheet(inputs, {"effort": Switch(['"low"', '"high"'], '"low"')}, [Stop("<|end|>", 9)])
    sheets = {
        "sound": sheet,
        "faulty": replace(sheet, inputs=inputs | {"parallel calls": Input("refused"), "reasoning": Input("ignored")}),
        "toolless": replace(sheet, inputs={"tools": Input("ignored"), "tool calls": Input("ignored")}),
    }
    warning = replace(finding, severity="warning", tier="hostile")
    excused = replace(
        warning, id="mask/odd", summary="it is odd", excuses=[Excuse("hostile-input", "it spells a mark")]
    )
    usual = replace(warning, id="mask/common", summary="it is common", usual=True)
    results = [
        Result(name, it, "broken", 9, None, [finding, excused, usual])
        if (name, it) == ("faulty", "mask")
        else Result(name, it, "holds", 9)
        for name in sheets
        for it in properties
    ]
    records = [ModelRecord(ModelSpec(name, f"org/{name}"), sheet=it) for name, it in sheets.items()]
    definitions = {"mask": "The mask is\nright.\n\nAt length."}
    return answered(Report(1, 7, {}, results, records, ["rl", "sft"], definitions=definitions))


@pytest.fixture(scope="session")
def nasty_report(nasty):
    """Every string that a template, a tokenizer, a data set or a user can influence."""
    call = {"id": nasty, "function": {"name": nasty, "arguments": {nasty: nasty}}}
    messages = [{"role": nasty, "content": nasty, nasty: nasty, "tool_calls": [call, nasty]}]
    case = Case(messages, [{"function": {"name": nasty}}], {nasty: nasty})
    strips = [Strip(nasty, [1, 2], [nasty, nasty], 0, 2, 1, [0, 1])]
    blame = Blame("template", 1, nasty, nasty, nasty)
    finding = Finding(nasty, nasty, "error", "plain", nasty, blame, case, case, nasty, [nasty], strips, [], nasty)
    finding = replace(finding, hurts=["sft"], excuses=[Excuse(nasty, nasty)], workaround=nasty)
    known = replace(finding, id="known", known=True, known_reason=nasty)
    record = ModelRecord(
        ModelSpec(nasty, nasty, template=nasty),
        revision=nasty,
        stop_tokens=[nasty],
        dialect={nasty: nasty},
        coverage=Coverage(0, 1, [Branch(1, "true", nasty, nasty)]),
        fingerprints={nasty: nasty},
        sheet=Sheet({nasty: Input("moved", nasty)}, {nasty: Switch([nasty], nasty, {nasty: nasty})}, [Stop(nasty, 1)]),
    )
    report = Report(
        1,
        0,
        {nasty: nasty},
        [Result(nasty, nasty, "broken", 1, nasty, [finding, known]), Result("lost", nasty, "unchecked", 0, nasty)],
        [record, ModelRecord(ModelSpec("lost", "lost"), error=nasty)],
        baseline_changes=[BaselineChange(kind, nasty, nasty, nasty, nasty) for kind in ("fixed", "regressed")],
        baseline=nasty,
        data_file=nasty,
        definitions={nasty: nasty},
    )
    return answered(report)
