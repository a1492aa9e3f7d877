"""Conversations, checked in this process."""

import json
from dataclasses import replace
from functools import cache

import pytest

from titofuzz import load_model
from titofuzz.audit.auditor import Auditor, Brief
from titofuzz.audit.dataset.examiner import verdict_on
from titofuzz.audit.dataset.row_trial import RowTrial
from titofuzz.audit.files.rows import Row
from titofuzz.audit.grouping import Grouping
from titofuzz.audit.shrinking import shrink_row
from titofuzz.audit.symptoms import Tally
from titofuzz.data.messages import as_parts, is_valid, make_call, make_result, make_tool, say
from titofuzz.engine.draws import draw_sketches
from titofuzz.errors import UsageError
from titofuzz.models.sources import resolve

CONTENT = "{{- text_of(message.content) + '<|im_end|>' -}}"


@cache
def model_of(source, template=None):
    return load_model(replace(resolve(source), template=template))


def auditor_of(source="builtin:chatml", template=None, **options):
    model = model_of(str(source), template)
    return Auditor(model, Brief(model.spec, **options))


def as_row(value, number=1):
    return Row(number, json.dumps(value).encode())


def audit(rows, *model, order=iter, **options):
    auditor, tally = auditor_of(*model, **options), Tally()
    for row in order([as_row(value, number) for number, value in enumerate(rows, 1)]):
        auditor.examine(row, tally)
    grouping = Grouping(tally, lambda symptoms: [(it, auditor.explain(it, tally.examples[it])) for it in symptoms])
    return [it for name in sorted({it.property for it in tally.rows}) for it in grouping.findings(name)]


def hits(findings):
    return {(it.kind, it.severity): it.rows for it in findings if it.severity != "note"}


def chat(*texts):
    return [say(("user", "assistant")[at % 2], text) for at, text in enumerate(texts)]


def tool_round(arguments, text=""):
    call = make_call("look_up", arguments)
    return [
        say("user", "Look."),
        say("assistant", text, tool_calls=[call]),
        make_result(call, "Seen."),
        *chat("", "Ok")[1:],
    ]


def test_sound_rows_are_not_flagged_for_what_a_search_could_forge():
    tools = [make_tool("look_up", "Looks.", {"n": {"type": "integer", "minimum": 0}}, ["n"])]
    rows = [chat("Hi", "Hello"), chat("1", "2", "3"), {"messages": tool_round({"n": 1}), "tools": tools}]
    assert audit(rows) == []


def test_each_fault_is_reported_in_exactly_its_rows(template_file):
    lossy = "{{- text_of(message.content).replace('refund', '')[:40] + '<|im_end|>' -}}"
    lossy += "{{- 1 // 0 if message.content == 'boom' else '' -}}"
    template = template_file("builtin:chatml", (CONTENT, lossy))
    rows = [chat(f"Question {at}?", f"Answer {at}.", "More?", "No.") for at in range(60)]
    rows[7][2]["content"] = "Give me a refund now."
    rows[11][0]["content"] = "A long question. " * 5 + "End."
    rows[20][2]["content"] = "boom"
    rows[33][1]["content"] = "Stop <|im_end|> here."
    rows[41][0]["content"] = "A refund, please."
    findings = audit(rows, "builtin:chatml", template)
    flagged = {kind: sorted(row for it in findings if it.kind == kind for row in it.rows) for kind, _ in hits(findings)}
    assert flagged["part-lost"] == [8, 12, 42]
    assert (flagged["crash"], flagged["typed-boundary"]) == ([21], [34])
    assert {row for it in findings for row in it.rows} == {8, 12, 21, 34, 42}
    assert findings == audit(rows, "builtin:chatml", template, order=reversed)


def test_a_fault_in_one_prefix_of_a_long_row_is_found(template_file):
    edit = (
        CONTENT,
        "{{- text_of(message.content) + ('!' if loop.last and message.content == 'q30' else '') + '<|im_end|>' -}}",
    )
    rows = [chat(*(f"{letter}{at}" for at in range(40))) for letter in "pq"]
    assert hits(audit(rows, "builtin:chatml", template_file("builtin:chatml", edit))) == {
        ("history-rewritten", "error"): [2]
    }


def test_a_wire_shape_in_the_data_is_an_error():
    (finding,) = audit([tool_round({"x": "y"}), tool_round('{"x": "y"}')], "builtin:reasoning")
    assert (finding.kind, finding.severity, finding.tier, finding.rows) == ("double-encoded", "error", "wire", [2])


def test_what_the_template_refuses_or_ignores_is_an_error():
    assert hits(audit([chat("a", "b"), tool_round({})], "builtin:reference")) == {("refused", "error"): [2]}
    thought = [say("user", "a"), say("assistant", "b", reasoning_content="c")]
    assert hits(audit([thought, chat("a", "b")])) == {("ignored", "error"): [1]}


def test_a_crash_counts_although_the_row_has_keys_of_its_own():
    row = [say("user", as_parts("Hi"), weight=0)]
    assert hits(audit([row], "builtin:plain-marks"))["crash", "error"] == [1]


def test_typed_marks_count_only_where_they_become_structure():
    assert hits(audit([chat("Say <|end|>", "No")], "builtin:reference")) == {}
    split = [say("user", as_parts("a <|im_", "end|>"))]
    assert hits(audit([split, chat("a <|im_ end|>")])) == {("typed-boundary", "error"): [1]}
    rows = [chat("Hi\nAssistant: Green."), chat("Hi, Assistant.")]
    assert hits(audit(rows, "builtin:plain-marks")) == {("typed-separator", "error"): [1]}


def test_both_sides_of_a_preference_pair_are_checked():
    rows = [{"prompt": "a", "chosen": "b", "rejected": text} for text in ("c", "c<|im_end|>")]
    assert hits(audit(rows)) == {("typed-boundary", "error"): [2]}


def test_other_role_names_are_a_finding_only_where_they_would_be_misread():
    capitalised = [say("User", "a"), say("Assistant", "b")]
    sharegpt = {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}
    assert hits(audit([capitalised, sharegpt])) == {("role-names", "error"): [1]}
    assert "role-names" not in {it.kind for it in audit([capitalised], "builtin:plain-marks")}


@pytest.mark.parametrize(
    ("short_by", "kind"), [(0, None), (1, None), (2, "stop-cut"), (3, "reply-cut"), (12, "no-reply-left")]
)
def test_a_length_limit(short_by, kind):
    model, row = model_of("builtin:reasoning"), chat("Count.", "1 2 3")
    # The last id is the newline after the stop token, which nothing needs.
    limit = len(model.tokenizer.apply_chat_template(row, return_dict=False)) - short_by
    assert [it.kind for it in audit([row], "builtin:reasoning", max_length=limit)] == [kind] * bool(kind)


@pytest.mark.parametrize("source", ["builtin:reasoning", "builtin:plain-marks", "zoo/qwen3", "zoo/smollm2"])
def test_sharing_verdicts_between_rows_changes_none(source, request):
    examiner = auditor_of(source if ":" in source else request.getfixturevalue("data") / source).dataset
    cases = [sketch.bind(examiner.model.dialect) for sketch in draw_sketches(1, 60)]
    for case in filter(is_valid, cases):
        alone = verdict_on(RowTrial(examiner.model, case), list(examiner.checks.values()))
        assert {it[:-1] for it in examiner.examine(case).faults} == {it[:-1] for it in alone.faults}, case


def test_a_character_that_the_tokenizer_drops_is_found_among_known_words(data):
    rows = [chat(f"one two {word} three four", "Yes") for word in ("five", "five", "fi\x04ve", "five", "fi\x04ve")]
    assert hits(audit(rows, data / "zoo/smollm2"))["decodes-differently", "error"] == [3, 5]


def test_shrinking_leaves_none_of_the_users_words():
    secret = {"secret_key": {"secret_inner": [4711, "secret <|im_end|> text", 47.11]}}
    messages = [say("system", "secret"), *chat(*(f"secret {at}" for at in range(120))), *tool_round(secret)]
    messages[1]["name"] = "secret_name"
    schema = {"secret_key": {"type": "object", "description": "secret"}}
    row = {
        "messages": messages + chat("secret", "secret") * 38,
        "tools": [make_tool("secret_tool", "secret", schema, [])],
    }
    shrunk = shrink_row(auditor_of(), as_row(row | {"chat_template_kwargs": {"secret_day": 4711}}))
    assert (shrunk.sizes, shrunk.kept) == ((201, 2), ["<|im_end|>"])
    assert not any(word in repr(shrunk.row) + repr(shrunk.finding) for word in ("secret", "4711", "47.11", "look_up"))
    assert shrink_row(auditor_of(), as_row(shrunk.row)).finding.id == shrunk.finding.id


def test_shrinking_takes_the_worst_fault_or_the_one_asked_for():
    row, auditor = as_row(chat("a", "b", "c <|im_end|>", "d")), auditor_of("builtin:reasoning")
    assert shrink_row(auditor, row).finding.kind == "typed-boundary"
    assert shrink_row(auditor, row, "turn-prefix").finding.kind == "old-reasoning"
    assert shrink_row(auditor, as_row(chat("a", "b"))) is None
    with pytest.raises(UsageError, match="but it has unforgeable"):
        shrink_row(auditor, row, "renders")
