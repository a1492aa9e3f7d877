"""The properties, on rows."""

import copy
import json
from dataclasses import replace
from itertools import product

import pytest

import titofuzz
from titofuzz.audit.auditor import Auditor, Brief
from titofuzz.audit.dataset.outline import Outline
from titofuzz.audit.files.rows import Row
from titofuzz.audit.shrinking import shrink_row
from titofuzz.data.case import Case
from titofuzz.data.messages import as_parts, is_valid, make_call, make_result, make_tool, say
from titofuzz.engine.draws import draw_sketches
from titofuzz.errors import UsageError

CONTENT = "{{- text_of(message.content) + '<|im_end|>' -}}"


@pytest.fixture
def auditor_of(model_of):
    return lambda *model: Auditor(model_of(*model), Brief(model_of(*model).spec))


def as_row(value):
    return Row(1, json.dumps(value).encode())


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


def test_sound_rows_are_not_flagged_for_what_a_search_could_forge(audit):
    tools = [make_tool("look_up", "Looks.", {"n": {"type": "integer", "minimum": 0}}, ["n"])]
    rows = [chat("Hi", "Hello"), chat("1", "2", "3"), {"messages": tool_round({"n": 1}), "tools": tools}]
    assert audit(rows) == []


def test_each_fault_is_reported_in_exactly_its_rows(template_file, audit):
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
    flagged = {
        it.kind: sorted(row for other in findings if other.kind == it.kind for row in other.rows) for it in findings
    }
    assert flagged["part-lost"] == [8, 12, 42]
    assert (flagged["crash"], flagged["typed-boundary"]) == ([21], [34])
    assert {row for it in findings for row in it.rows} == {8, 12, 21, 34, 42}


def test_a_fault_in_one_prefix_of_a_long_row_is_found(template_file, hits):
    edit = (
        CONTENT,
        "{{- text_of(message.content) + ('!' if loop.last and message.content == 'q30' else '') + '<|im_end|>' -}}",
    )
    rows = [chat(*(f"{letter}{at}" for at in range(40))) for letter in "pq"]
    assert hits(rows, "builtin:chatml", template_file("builtin:chatml", edit)) == {("history-rewritten", "error"): [2]}


def test_a_wire_shape_in_the_data_is_an_error(audit):
    rows = [tool_round({"x": "y"}), tool_round('{"x": "y"}')]
    (finding,) = (it for it in audit(rows, "builtin:reasoning") if it.severity != "note")
    assert (finding.kind, finding.severity, finding.tier, finding.rows) == ("double-encoded", "error", "wire", [2])


def test_what_the_template_refuses_or_ignores_is_an_error(hits):
    assert hits([chat("a", "b"), tool_round({})], "builtin:reference") == {("refused", "error"): [2]}
    thought = [say("user", "a"), say("assistant", "b", reasoning_content="c")]
    assert hits([thought, chat("a", "b")]) == {("ignored", "error"): [1]}


def test_a_crash_counts_although_the_row_has_keys_of_its_own(hits):
    row = [say("user", as_parts("Hi"), weight=0)]
    assert hits([row], "builtin:plain-marks")["crash", "error"] == [1]


def test_typed_marks_count_only_where_they_become_structure(hits):
    assert hits([chat("Say <|end|>", "No")], "builtin:reference") == {}
    split = [say("user", as_parts("a <|im_", "end|>"))]
    assert hits([split, chat("a <|im_ end|>")]) == {("typed-boundary", "error"): [1]}
    rows = [chat("Hi\nAssistant: Green."), chat("Hi, Assistant.")]
    assert hits(rows, "builtin:plain-marks") == {("typed-separator", "error"): [1]}


def test_a_mark_is_found_in_any_text_that_the_template_writes(hits, template_file):
    edit = ("{%- if tools -%}", "{% for it in documents or [] %}{{ it.text }}{% endfor %}{%- if tools -%}")
    rows = [{"messages": chat("a", "b"), "documents": [{"text": text}]} for text in ("c", "c<|im_end|>")]
    assert hits(rows, "builtin:chatml", template_file("builtin:chatml", edit)) == {("typed-boundary", "error"): [2]}


def test_both_sides_of_a_preference_pair_are_checked(hits):
    rows = [{"question": "a", "chosen": "b", "rejected": text} for text in ("c", "c<|im_end|>")]
    assert hits(rows) == {("typed-boundary", "error"): [2]}


def test_other_role_names_are_a_finding_only_where_they_would_be_misread(audit, hits):
    capitalised = [say("User", "a"), say("Assistant", "b")]
    sharegpt = {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}
    assert hits([capitalised, sharegpt]) == {("role-names", "error"): [1]}
    assert "role-names" not in {it.kind for it in audit([capitalised], "builtin:plain-marks")}


@pytest.mark.parametrize(
    ("short_by", "kind"), [(0, None), (1, None), (2, "stop-cut"), (3, "reply-cut"), (12, "no-reply-left")]
)
def test_a_length_limit(short_by, kind, audit, model_of):
    model, row = model_of("builtin:reasoning"), chat("Count.", "1 2 3")
    # The last id is the newline after the stop token, which nothing needs.
    limit = len(model.tokenizer.apply_chat_template(row, return_dict=False)) - short_by
    assert [it.kind for it in audit([row], "builtin:reasoning", max_length=limit)] == [kind] * bool(kind)


@pytest.mark.parametrize("source", ["builtin:reasoning", "builtin:plain-marks", "zoo/qwen3", "zoo/smollm2"])
def test_sharing_verdicts_between_rows_changes_none(source, request, auditor_of):
    auditor = auditor_of(source if ":" in source else request.getfixturevalue("data") / source)
    examiner, words = auditor.dataset, ("One", "two words", "user", "'s", "1", "é", "a\nb", "a  b", "<b>", "x\x04y")
    cases = [sketch.bind(examiner.model.dialect) for sketch in draw_sketches(1, 40)]
    cases += [
        Case(chat(*texts)) for size in (2, 3) for texts in product(words, repeat=size) if size == 2 or texts[0] == "1"
    ]
    for case in filter(is_valid, cases):
        row = {"messages": case.messages, "tools": case.tools, "chat_template_kwargs": case.kwargs}
        symptoms = auditor.examination(as_row(row)).symptoms
        case = next((seen for _, seen in symptoms.values()), replace(case, tools=case.tools or None))
        alone = examiner.verdict_on(Outline(examiner.model, case), examiner.checks)
        assert {it[:-1] for it in symptoms} == {it[:-1] for it, _ in alone.faults}, case


def test_a_character_that_the_tokenizer_drops_is_found_among_known_words(data, hits):
    rows = [chat(f"one two {word} three four", "Yes") for word in ("five", "five", "fi\x04ve", "five", "fi\x04ve")]
    assert hits(rows, data / "zoo/smollm2")["decodes-differently", "error"] == [3, 5]


def test_shrinking_leaves_none_of_the_users_words(auditor_of):
    secret = {"secret_key": {"secret_inner": [4711, "secret <|im_end|> text", 47.11]}}
    messages = [say("system", "secret"), *chat(*(f"secret {at}" for at in range(120))), *tool_round(secret)]
    messages[1]["name"] = "secret_name"
    schema = {"secret_key": {"type": "object", "description": "secret"}}
    row = {
        "messages": messages + chat("secret", "secret") * 38,
        "tools": [make_tool("secret_tool", "secret", schema, [])],
    }
    shrunk = shrink_row(auditor_of(), as_row(row | {"chat_template_kwargs": {"secret_day": 4711}}))
    assert (shrunk.sizes, shrunk.kept) == ((201, 2), ("<|im_end|>",))
    assert not any(word in repr(shrunk.row) + repr(shrunk.finding) for word in ("secret", "4711", "47.11", "look_up"))
    assert shrink_row(auditor_of(), as_row(shrunk.row)).finding.id == shrunk.finding.id


def test_shrinking_takes_the_worst_fault_or_the_one_asked_for(auditor_of):
    row, auditor = as_row(chat("a", "b", "c <|im_end|>", "d")), auditor_of("builtin:reasoning")
    assert shrink_row(auditor, row).finding.kind == "typed-boundary"
    assert shrink_row(auditor, row, "turn-prefix").finding.kind == "old-reasoning"
    assert shrink_row(auditor, as_row(chat("a", "b"))) is None
    with pytest.raises(UsageError, match="but it has unforgeable"):
        shrink_row(auditor, row, "renders")


def test_a_limit_counts_only_the_replies_that_are_trained(hits, model_of):
    row = chat("a", "b", "c", "d " * 50)
    limit = len(model_of().tokenizer.apply_chat_template(row[:3], return_dict=False))
    rows = [row, [*row[:3], row[3] | {"weight": 0}], {"prompt": row[:3], "completion": row[3:]}]
    rows += [{"prompt": "a " * 50}, {"prompt": "a", "completion": " b" * 50}]
    assert hits(rows, max_length=limit) == {
        ("reply-cut", "error"): [1, 5],
        ("no-reply-left", "error"): [3],
        ("prompt-cut", "error"): [4],
    }


def test_other_typed_tokens_are_milder(model_of):
    tokenizer = copy.deepcopy(model_of().tokenizer)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|spare|>"]})
    tokenizer.add_tokens(["<box>"])
    report = titofuzz.audit(tokenizer, [chat("<|spare|>", "b"), chat("<box>", "b")], properties="unforgeable")
    assert [(it.kind, it.severity, it.rows) for _, it in report.findings()] == [
        ("typed-special-token", "warning", [1]),
        ("typed-markup", "note", [2]),
    ]


def test_nothing_is_clean_that_was_not_checked(model_of):
    audio = [say("user", [{"type": "audio", "audio": "a.wav"}, *as_parts("What?")]), say("assistant", "Rain.")]
    report = titofuzz.audit(model_of(), [chat("a", "b"), chat(*"a" * 5001), audio])
    assert [(it.kind, it.rows) for it in report.audit.unchecked] == [("over-limit", [2]), ("media", [3])]
    assert (report.exit_status(), list(report.findings())) == (3, [])
    assert titofuzz.audit(model_of(), [chat("a", "b")], properties="tool-prefix").exit_status() == 3
