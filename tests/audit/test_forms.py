"""Rows as a trainer would load them: their columns, foreign formats and nulls, and what `--repair` makes of them."""

import copy
import json
import random
import re

import pytest

import titofuzz
from titofuzz.audit.auditor import Auditor, Brief
from titofuzz.audit.dataset.shapes import Chat, Text, layout_of
from titofuzz.audit.files.arrow_files import rows_in
from titofuzz.audit.files.rows import Row
from titofuzz.audit.repairing import repair_row
from titofuzz.data.case import Case
from titofuzz.data.messages import as_parts, make_call, make_result, make_tool, say

CHAT = [say("user", "a?"), say("assistant", "b")]
FIND = make_tool("find", "Finds.", {"place": {"type": "string", "description": "Where."}}, ["place"])
COUNT = make_tool("count", "Counts.", {"upto": {"type": "integer", "description": "How far."}}, ["upto"])
CALL = make_call("find", {"place": "attic"})
ROUND = [
    say("user", "Keys?"),
    say("assistant", "", tool_calls=[CALL]),
    make_result(CALL, "dust"),
    say("assistant", "No."),
]
STRING_CALL = CALL["function"] | {"arguments": '{"place": "attic"}'}

ANTHROPIC = {
    "tools": [{"name": "find", "description": "Finds.", "input_schema": FIND["function"]["parameters"]}],
    "messages": [
        say("user", as_parts("Keys?")),
        say("assistant", [{"type": "tool_use", "id": CALL["id"], "name": "find", "input": {"place": "attic"}}]),
        say("user", [{"type": "tool_result", "tool_use_id": CALL["id"], "content": as_parts("dust")}]),
        say("assistant", as_parts("No.")),
    ],
}
RESPONSES = {
    "tools": [{"type": "function", **FIND["function"]}],
    "input": [
        say("user", [{"type": "input_text", "text": "Keys?"}], type="message"),
        {"type": "function_call", "call_id": CALL["id"], "status": "completed", **STRING_CALL},
        {"type": "function_call_output", "call_id": CALL["id"], "output": "dust"},
    ],
    "output": [say("assistant", [{"type": "output_text", "text": "No.", "annotations": []}], type="message", id="m")],
}
LEGACY = {
    "functions": [FIND["function"]],
    "messages": [
        ROUND[0],
        say("assistant", None, function_call=STRING_CALL),
        say("function", "dust", name="find"),
        ROUND[3],
    ],
}


@pytest.fixture
def repaired(model_of):
    def run(row, *model):
        loaded = model_of(*model)
        row, done = repair_row(Auditor(loaded, Brief(loaded.spec)), row if isinstance(row, Row) else Row.of(row))
        return row.value(), done

    return run


@pytest.mark.parametrize(
    ("row", "prompt_length"),
    [
        (CHAT, None),
        ({"Messages": json.dumps(CHAT), "tools": None, "source": "web"}, None),
        ({"conversations": [{"from": "Human", "value": "a?"}, {"from": "gpt", "value": "b"}]}, None),
        ({"instruction": "a?", "input": "", "output": "b"}, None),
        ({"question": "a?", "answer": "b"}, None),
        ({"prompt": CHAT[:1], "completion": CHAT[1:]}, 1),
        ({"prompt": "a?", "chosen": CHAT, "rejected": "b", "messages": CHAT}, 1),
        ({"chosen": CHAT, "rejected": CHAT}, 1),
        ({"input": {"messages": CHAT[:1]}, "preferred_output": CHAT[1:], "non_preferred_output": CHAT[1:]}, 1),
    ],
)
def test_shapes_of_one_conversation(row, prompt_length):
    layout = layout_of(row)
    assert (layout.examples, layout.unread) == ([Chat(Case(CHAT), prompt_length)] * (1 + layout.is_pair), [])


def test_strings_under_a_trainers_own_names_get_no_template():
    assert layout_of({"prompt": "a", "completion": "b"}).examples == [Text("a", "b")]
    assert layout_of({"chosen": "a b", "rejected": "a c"}).examples == [Text("a ", it, False) for it in "bc"]


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        (7, "unreadable"),
        ({"title": "a"}, "unreadable"),
        ([{"content": "a"}], "invalid"),
        ([say("assistant", "a")], "invalid"),
        ([say("user", 5)], "invalid"),
        ([{"role": "user", "text": "a"}, CHAT[1]], "key-names"),
        ([say("User", "a"), say("Assistant", "b")], "role-names"),
        ([CHAT[0], say("asistant", "b")], "unknown-role"),
        ([CHAT[0], say("assistant", " ")], "empty-reply"),
        ({"prompt": CHAT[:1], "completion": None}, "empty-reply"),
        ({"prompt": "a", "completion": None}, "empty-reply"),
        ({"prompt": CHAT[:1], "chosen": CHAT[1:], "rejected": CHAT[1:]}, "same-preference"),
        ({"messages": ROUND, "tools": [COUNT]}, "undeclared-tool"),
        ({"messages": ROUND, "tools": [FIND["function"]]}, "unwrapped"),
        ([*ROUND[:2], ROUND[2] | {"tool_call_id": "other"}], "result-without-call"),
        ([*ROUND[:3], ROUND[2]], "result-without-call"),
        ([*CHAT, ROUND[2]], "result-without-call"),
        ([say("user", [*as_parts("a"), {"type": "file", "body": "c"}]), CHAT[1]], "lost-block"),
        ([{"role": "user", "parts": ["a"]}, CHAT[1]], "lost-field"),
        ({"messages": CHAT, "documents": [{"text": "c"}]}, "lost-field"),
        ({"prompt": "So be ", "completion": "the end"}, "merged-boundary"),
        ({"prompt": "a", "completion": " b<|im_start|>"}, "typed-in-text"),
        ({"text": "<|user|>a<|assistant|>b"}, "other-template"),
        ({"text": "<|im_start|>user\na<|im_start|>assistant\nb<|im_end|>"}, "bridge-end"),
        ({"text": "<|im_start|>user\na<|im_end|><|im_start|>assistant\nb<|im_end|><|im_end|>"}, "doubled-stop"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_row_is_an_error(hits, row, kind):
    found = hits([{"messages": CHAT}, row])
    assert (found.get((kind, "error")), {row for rows in found.values() for row in rows}) == ([2], {2})


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        ([CHAT[0] | {"country": "Peru"}, CHAT[1]], "unread-field"),
        ({"messages": CHAT, "response": "c"}, "unread-column"),
        ({"messages": [say("system", "c"), *CHAT], "system": "d"}, "unread-column"),
        ({"messages": CHAT, "system": "c"}, "system-column"),
        ({"text": "Once upon a time"}, "no-turns"),
    ],
)
def test_a_doubtful_row_is_a_warning(hits, row, kind):
    assert hits([{"messages": CHAT}, row]) == {(kind, "warning"): [2]}


def test_sound_rows_of_every_shape_are_clean(hits, model_of):
    rows = [
        {"messages": ROUND, "tools": json.dumps([FIND, COUNT])},
        {"messages": [message | {"tool_calls": None, "name": None} for message in CHAT]},
        {"messages": [CHAT[0], say("assistant", "", weight=0), *CHAT]},
        {"messages": [CHAT[0], say("assistant", '{"name": "find"}'), say("tool", "dust"), CHAT[1]]},
        {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
        {"messages": CHAT, "prompt": "a?", "image": "python:3"},
        {"prompt": CHAT[:1], "answer": "4"},
        {"prompt": "So be", "completion": " the end"},
        {"chosen": "Q: a\nA: b", "rejected": "Q: a\nA: c"},
        {"text": model_of().render(Case(ROUND, [FIND])).text},
    ]
    assert hits(rows) == {}


def test_a_row_with_no_reply_is_faulty_only_for_sft(hits):
    assert (hits([CHAT[:1]]), hits([CHAT[:1]], uses=["sft"])) == ({}, {("no-reply", "error"): [1]})


def test_a_switch_column_counts_as_the_variable(hits, template_file):
    switched = "{{ 'Long.' if brief is not false else 1 // 0 if messages[0].content == 'a?' else '' }}{%- if tools -%}"
    rows = [{"messages": CHAT, "brief": False}, {"messages": CHAT, "chat_template_kwargs": {"brief": False}}, CHAT]
    template = template_file("builtin:chatml", ("{%- if tools -%}", switched))
    assert hits(rows, "builtin:chatml", template) == {("crash", "error"): [1, 2]}


@pytest.mark.parametrize(
    ("row", "kind"),
    [(ANTHROPIC, "anthropic-format"), (RESPONSES, "responses-format"), (LEGACY, "legacy-function-call")],
)
def test_another_apis_row_is_named_and_converted(hits, repaired, row, kind):
    before = copy.deepcopy(row)
    assert (kind, "error") in hits([row])
    converted, done = repaired(row | {"id": 7})
    assert converted == {"messages": ROUND, "tools": [FIND], "id": 7}
    assert (hits([converted]), repaired(converted), row, bool(done)) == ({}, (converted, []), before, True)


def test_each_lost_block_is_an_error(audit, template_file):
    template = template_file("builtin:chatml", ("{{- content | tojson -}}", ""))
    lost = {
        it.summary
        for it in audit([ANTHROPIC], "builtin:chatml", template)
        if it.kind == "lost-block" and it.severity == "error"
    }
    assert lost == {
        "the template leaves out tool_use blocks in assistant messages",
        "the template leaves out tool_result blocks in user messages",
    }


def test_nulls_that_arrow_adds_are_an_error_and_a_meant_null_is_not(hits, repaired):
    arrow = pytest.importorskip("pyarrow")
    other = make_call("count", {"upto": 3})
    rows = [
        {"messages": ROUND, "tools": [FIND]},
        {"messages": [ROUND[0], say("assistant", "", tool_calls=[other])], "tools": [COUNT]},
        {"messages": CHAT, "tools": None},
    ]
    table = arrow.Table.from_pylist(rows)
    assert hits(table) == {("arrow-nulls", "error"): [1, 2]}
    assert [repaired(row)[0] for row in rows_in(table.to_batches())][:2] == rows[:2]
    meant = [ROUND[0], say("assistant", "", tool_calls=[make_call("find", {"place": None})])]
    assert (hits([meant]), repaired(meant)[1]) == ({}, [])


def test_repair_writes_what_this_template_reads_and_no_more(hits, repaired):
    row = {"messages": [ROUND[0], say("assistant", "", tool_calls=[CALL | {"function": STRING_CALL}])]}
    assert hits([row], "builtin:reasoning") == {("double-encoded", "error"): [1]}
    assert repaired(row, "builtin:reasoning") == ({"messages": ROUND[:2]}, ["wrote arguments in the template's form"])
    parts = {"messages": [say("user", as_parts("a?")), CHAT[1]]}
    assert (repaired(parts)[1], repaired(parts, "builtin:plain-marks")[0]) == ([], {"messages": CHAT})
    assert repaired({"prompt": "So be ", "completion": "the end"})[0] == {"prompt": "So be", "completion": " the end"}


def test_results_out_of_order_are_found_and_sorted(hits, repaired):
    calls = [CALL, make_call("find", {"place": "cellar"}, 2)]
    opening, results = [ROUND[0], say("assistant", "", tool_calls=calls)], [*map(make_result, calls, ("dust", "keys"))]
    assert hits([opening + results[::-1], opening + results]) == {("result-order", "error"): [1]}
    assert repaired(opening + results[::-1])[0] == {"messages": opening + results}


def _holders(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from _holders(item)


def _with_word(row, word, draw):
    """In a text that is there, under a new key, or as a new item, at any depth."""
    row = json.loads(json.dumps(row))
    holder = draw.choice([it for column in row.values() for it in _holders(column)])
    keys = ("text", "content", "reasoning", "name", "note", "refusal", "output", "type", "id", "description", "value")
    texts = [
        key for key, it in (holder.items() if isinstance(holder, dict) else enumerate(holder)) if isinstance(it, str)
    ]
    new = draw.choice(
        [word, [word], {draw.choice(keys): word}, {"type": draw.choice(["text", "quote"]), draw.choice(keys): word}]
    )
    if texts and draw.random() < 0.4:
        holder[draw.choice(texts)] += word
    elif isinstance(holder, dict):
        holder[draw.choice(keys)] = new
    else:
        holder.insert(draw.randint(0, len(holder)), new)
    return row


@pytest.mark.parametrize(
    "source", ["builtin:chatml", "builtin:reasoning", "builtin:plain-marks", "zoo/gemma4", "zoo/gpt-oss"]
)
def test_a_word_anywhere_in_a_conversation_is_in_the_ids_or_in_a_finding(model_of, request, source):
    """The oracle is `apply_chat_template` on the row as written, and a finding counts only if the word brought it."""
    model = model_of(source if ":" in source else request.getfixturevalue("data") / source)
    auditor, draw, word = Auditor(model, Brief(model.spec)), random.Random(source), "xylophone"
    thinking = [say("system", "s"), CHAT[0], say("assistant", "b", reasoning_content="c")]
    seeds = [
        {"messages": CHAT},
        {"messages": thinking},
        {"messages": ROUND, "tools": [FIND]},
        {"messages": [say("user", as_parts("a")), *ROUND[1:]], "tools": [FIND], "documents": [{"text": "d"}]},
    ]

    def symptoms(row):
        found = auditor.examination(Row.of(row))
        assert not found.doubts, (row, found.doubts)
        faults = auditor.faults_of(found)
        return {it[:-1]: auditor.draft(it, fault).severity for it, fault in faults.items()}

    lost = 0
    for seed in seeds:
        before = symptoms(seed)
        for row in (_with_word(seed, word, draw) for _ in range(60)):
            after = symptoms(row)
            try:
                variables = {"tools": row.get("tools"), "documents": row.get("documents")}
                ids = model.tokenizer.apply_chat_template(row["messages"], **variables, return_dict=False)
            except Exception:
                ids = []
            if word not in model.tokenizer.decode(ids).lower():
                lost += 1
                # A call's id only links it to its result.
                in_id = re.search(rf"'id': '\w*{word}", repr(row))
                assert after.keys() - before.keys() or "error" in after.values() or in_id, json.dumps(row)
    assert lost > 40


def test_show_gives_the_loss_that_the_row_asks_for(model_of):
    def trained(row):
        (sequence,) = titofuzz.show(model_of(), row).sequences
        return "".join(token.text for token in sequence.tokens if token.mask)

    again = [say("user", "c?"), say("assistant", "d")]
    assert trained([CHAT[0], CHAT[1] | {"weight": 0}, *again]) == "d<|im_end|>"
    assert trained({"prompt": [*CHAT, again[0]], "completion": again[1:]}).strip() == "d<|im_end|>"
    assert trained({"prompt": "So be", "completion": " it"}) == " it" + model_of().tokenizer.eos_token
