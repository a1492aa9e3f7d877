"""Rollout logs."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy
import pytest

import titofuzz
from titofuzz.audit.files.rows import BadRowError
from titofuzz.audit.logs import faults
from titofuzz.audit.logs.examiner import examine_episode
from titofuzz.audit.logs.formats import Sample, as_row, episodes_in, is_log_without_ids
from titofuzz.audit.logs.moves import leftover_texts, reduce_episode
from titofuzz.data.case import Case
from titofuzz.data.messages import make_call, make_result, make_tool, say
from titofuzz.models.sources import resolve
from titofuzz.reports.audit import DRIFTED, REPLIES

PROMPT = "<|im_start|>user\nsecret question<|im_end|>\n<|im_start|>assistant\n<think>"
REPLY = "secret plan</think>secret answer<|im_end|>"
BRIDGE = "\n<|im_start|>tool\nsecret result<|im_end|>\n<|im_start|>assistant\n<think>"
UNSTOPPED = REPLY.removesuffix("<|im_end|>")


@cache
def loaded(source="builtin:reasoning"):
    return titofuzz.load_model(source)


def sample(*pieces, finish=None):
    """The pieces are untrained and trained in turn."""
    parts = [loaded().encode(piece) if isinstance(piece, str) else piece for piece in pieces]
    return Sample(
        [id for part in parts for id in part], [at % 2 for at, part in enumerate(parts) for _ in part], finish
    )


def kinds(episode, model=None):
    return {sighting.fault.kind for sighting in examine_episode(model or loaded(), episode)}


@pytest.mark.parametrize(
    "row",
    [
        {"ids": [1, 2, 3, 4], "mask": [0, 0, 1, 0]},
        {"prompt_ids": [1, 2], "response_ids": [3, 4], "response_mask": [1, 0], "response_logprobs": [-1.0, 0.0]},
        {"prompt_ids": [[1, 2]], "completion_ids": [[3, 4]], "env_mask": [[1, 0]]},
        {
            "trajectory": [
                {
                    "tokens": {
                        "prompt_ids": [1, 2],
                        "prompt_mask": [0, 0],
                        "completion_ids": [3, 4],
                        "completion_mask": [1, 0],
                    }
                }
            ]
        },
        {"ids": [1.0, 2.0, 3.0, 4.0], "mask": [0.0, 0.0, 1.0, 0.0]},
        {"token_ids": [1, 2, 3, 4], "mask": [False, False, True, False]},
        {"tokens": [1, 2, 3, 4], "response_length": 2, "loss_mask": [1, 0]},
        {"input_ids": [1, 2, 3, 4], "labels": [-100, -100, 3, -100]},
        {"input_ids": [1, 2, 3, 4], "assistant_masks": [1, 0, 1, 0], "completion_mask": [0, 0, 1, 1]},
        {"input_ids": [[9, 1, 2, 3, 4]], "labels": [[-100, -100, -100, 3, -100]], "attention_mask": [[0, 1, 1, 1, 1]]},
        {"prompt_token_ids": [[1, 2]], "response_ids": [[3, 4]], "loss_masks": [[1, 0]], "rewards": [1.0]},
        {
            "prompts": [9, 1, 2],
            "responses": [3, 4, 9],
            "response_mask": [1, 0, 0],
            "attention_mask": [0, 1, 1, 1, 1, 0],
        },
        {"prompt_ids": [9, 1, 2], "prompt_mask": [0, 1, 1], "completion_ids": [3, 4], "tool_mask": [1, 0]},
        {
            "traces": [
                {"nodes": [{"token_ids": [1]}, {"parent": 0, "token_ids": [2, 3, 4], "mask": [False, True, False]}]}
            ]
        },
    ],
)
def test_formats(row):
    assert episodes_in(row) == [[Sample([1, 2, 3, 4], [0, 0, 1, 0])]]


def test_each_choice_of_a_server_response_is_an_episode():
    row = {"prompt_token_ids": [1], "choices": [{"token_ids": [2], "finish_reason": it} for it in ("stop", "length")]}
    assert episodes_in(row) == [[Sample([1, 2], [0, 1], it)] for it in ("stop", "length")]


@pytest.mark.parametrize(
    "row",
    [
        {"choices": [{"prompt_token_ids": [1], "token_ids": [2], "finish_reason": "stop", "stop_reason": "x"}]},
        {
            "choices": [
                {"prompt_token_ids": [1], "response_token_ids": [2], "finish_reason": "stop", "matched_stop": "x"}
            ]
        },
        {"prompt_token_ids": [1], "output_ids": [2], "meta_info": {"finish_reason": {"type": "stop", "matched": "x"}}},
    ],
)
def test_a_server_says_which_string_it_stopped_on(row):
    assert episodes_in(row) == [[Sample([1, 2], [0, 1], "stop", "x")]]


def test_a_stop_string_is_a_stop_only_if_the_reply_ends_in_it():
    reply = sample(PROMPT, UNSTOPPED, finish="stop")
    assert [kinds([reply._replace(stopped_on=it)]) for it in ("answer", "plan", reply.ids[-1])] == [
        set(),
        {"no-stop"},
        set(),
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"input_ids": [1, 2, 1, 3], "labels": [-100, 2, -100, 3], "seq_lengths": [2, 2]},
        {"input_ids": [[1, 2, 1, 3, 9, 9]], "labels": [[-100, 2, -100, 3, -100, -100]], "position_ids": [[0, 1] * 3]},
        {"input_ids": [1, 2, 1, 3, 9], "labels": [-100, 2, -100, 3, -100], "attention_mask": [1, 1, 2, 2, 0]},
        {"prompt_ids": [1], "chosen_ids": [2], "rejected_ids": [3]},
        {"nodes": [{"token_ids": [1]}, *({"parent": 0, "token_ids": [id], "mask": [True]} for id in (2, 3))]},
    ],
)
def test_packs_pairs_and_trees_hold_several_sequences(row):
    assert episodes_in(row) == [[Sample([1, id], [0, 1])] for id in (2, 3)]


def test_a_collators_batch_is_audited_by_its_sequences():
    good, other = sample(PROMPT, REPLY), sample(PROMPT, UNSTOPPED, "<|im_end|>")
    ids = [good.ids + [0] * 2] * 4
    labels = [
        [id if bit else -100 for id, bit in zip(it.ids, it.mask, strict=True)] + [-100] * 2 for it in (good, other)
    ]
    labels += [[*labels[0][:-1], 0], [*labels[0][1:], -100]]
    batch = {"input_ids": ids, "labels": labels, "attention_mask": [[1] * len(good.ids) + [0] * 2] * 4}
    report = titofuzz.audit(loaded().tokenizer, {name: numpy.array(it) for name, it in batch.items()})
    assert {it.kind: it.rows for _, it in report.findings()} == {
        "stop-not-trained": [2],
        "padding-trained": [3],
        "labels-differ": [4],
    }


def test_a_prepared_row_is_compared_with_its_messages():
    messages = [say("user", "a"), say("assistant", "b", reasoning_content="c")]
    ids, mask = titofuzz.assistant_mask(loaded(), messages)
    rows = [
        {"messages": it, "input_ids": ids, "assistant_masks": mask}
        for it in (messages, [say("user", "z"), messages[1]])
    ]
    assert {it.kind: it.rows for _, it in titofuzz.audit(loaded(), rows).findings("warning")} == {"other-ids": [2]}


def test_a_row_that_was_prepared_on_another_day_has_no_other_ids(template_file):
    dated = ("{%- if tools -%}", "{{ strftime_now('Date: %d %b %Y') + '\\n' }}{%- if tools -%}")
    model = titofuzz.load_model(replace(resolve("builtin:chatml"), template=template_file("builtin:chatml", dated)))
    messages, rows = [say("user", "a"), say("assistant", "b")], []
    for question in "az":
        prompt = model.encode(f"Date: 03 Mar 2031\n<|im_start|>user\n{question}<|im_end|><|im_start|>assistant\n")
        rows.append(
            {
                "messages": messages,
                "input_ids": prompt + model.encode("b<|im_end|>"),
                "assistant_masks": [0] * len(prompt) + [1, 1],
            }
        )
    assert {it.kind: it.rows for _, it in titofuzz.audit(model, rows).findings("warning")} == {"other-ids": [2]}


@pytest.mark.parametrize("name", ["phi3", "gpt-oss"])
def test_a_models_own_render_is_clean_as_text(data, name):
    model = loaded(data / "zoo" / name)
    chat = [
        say("user", "Why?"),
        say("assistant", "So."),
        say("user", "And?"),
        say("assistant", "No.", reasoning_content="Hm."),
    ]
    text = model.tokenizer.apply_chat_template(chat, tokenize=False)
    rows = [{"text": it} for it in (text, text.replace("So.<|end|>", "So."))]
    assert {row for _, it in titofuzz.audit(model, rows).findings() for row in it.rows} == {2}


def test_a_stop_token_that_history_replaces_is_a_note():
    model = titofuzz.load_model(replace(resolve("builtin:chatml"), stop_tokens=["<|im_end|>", "<|im_start|>"]))
    prompt = model.render(Case([say("user", "a")]), True).ids
    first = Sample(prompt + model.encode("b<|im_start|>"), [0] * len(prompt) + [1, 1])
    history = model.render(Case([say("user", "a"), say("assistant", "b"), say("user", "c")]), True).ids
    second = Sample(history + model.encode("d<|im_end|>"), [0] * len(history) + [1, 1])
    assert kinds([first, second], model) == {"stop-rewritten"}


def test_rows_that_are_no_usable_log():
    assert is_log_without_ids({"step": 1, "prompt": [say("user", "a")], "completion": [], "advantage": 0.5})
    assert not is_log_without_ids({"step": 1, "prompt": "a", "completion": "b"})
    assert episodes_in({"prompts": ["a"], "responses": ["b"]}) is None
    assert episodes_in({"messages": [], "tokens": 17}) is None
    assert is_log_without_ids({"input": "a", "output": "b", "score": 1})
    assert not is_log_without_ids({"prompt": "a", "completion": "b", "score": 1})
    with pytest.raises(BadRowError, match="1 entries for 2 ids"):
        episodes_in({"ids": [1, 2], "mask": [1]})


@pytest.mark.parametrize(
    ("pieces", "finish", "expected"),
    [
        ((PROMPT, REPLY, BRIDGE, REPLY), "stop", None),
        ((PROMPT, REPLY, BRIDGE, UNSTOPPED), "length", None),
        ((PROMPT.removesuffix("<think>"), "<think>" + REPLY), "stop", None),
        ((PROMPT, REPLY, "\n"), None, None),
        ((PROMPT, REPLY + BRIDGE + REPLY), None, "prompt-trained"),
        (("", PROMPT + REPLY), None, "prompt-trained"),
        (
            (PROMPT, REPLY, "\n<|im_start|>tool\n", "result", BRIDGE.partition("result")[2], REPLY),
            None,
            "prompt-trained",
        ),
        ((PROMPT.partition("assistant")[0], "assistant\n<think>" + REPLY), None, "prompt-trained"),
        ((PROMPT, REPLY + "\n", BRIDGE[1:], REPLY), None, "tail-trained"),
        ((PROMPT + "plan</think>", "answer<|im_end|>"), None, "reply-not-trained"),
        ((PROMPT, UNSTOPPED, "<|im_end|>\n"), None, "stop-not-trained"),
        ((PROMPT + REPLY,), None, "nothing-trained"),
        ((PROMPT, REPLY + "<|im_end|>"), None, "doubled-stop"),
        ((PROMPT, REPLY, "<|im_end|>" + BRIDGE, REPLY), None, "doubled-stop"),
        ((PROMPT, UNSTOPPED, BRIDGE, REPLY), None, "no-stop"),
        ((PROMPT, UNSTOPPED), "stop", "no-stop"),
        ((PROMPT, UNSTOPPED), None, "no-stop-sampled"),
        ((PROMPT, REPLY, BRIDGE[1:], REPLY), None, "bridge-start"),
        ((PROMPT, REPLY, BRIDGE.partition("<|im_start|>assistant")[0], REPLY, BRIDGE, REPLY), None, "bridge-end"),
        ((PROMPT, REPLY, BRIDGE.replace("<|im_end|>", ""), REPLY), None, "bridge-end"),
        ((PROMPT, [10**9]), None, "foreign-ids"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_sequence(pieces, finish, expected):
    assert kinds([sample(*pieces, finish=finish)]) == {expected} - {None}


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (PROMPT + REPLY + BRIDGE, None),
        (PROMPT + REPLY.replace("answer", "reply") + BRIDGE, "history-rewritten"),
        (PROMPT + REPLY.replace("plan", "idea") + BRIDGE.replace("tool", "user"), "history-rewritten"),
        (PROMPT + REPLY.replace("</think>", "</think> ") + BRIDGE, "respaced"),
        (PROMPT.removesuffix("<think>") + "secret answer<|im_end|>" + BRIDGE, "reasoning-dropped"),
        (PROMPT.removesuffix("<think>") + "secret answer<|im_end|>" + BRIDGE.replace("tool", "user"), "old-reasoning"),
        (
            PROMPT.removesuffix("<think>").replace("question", "query")
            + "secret answer<|im_end|>"
            + BRIDGE.replace("tool", "user"),
            "history-rewritten",
        ),
    ],
)
def test_two_steps(history, expected):
    assert kinds([sample(PROMPT, REPLY), sample(history, REPLY)]) == {expected} - {None}


@pytest.mark.parametrize("name", ["qwen3", "gpt-oss"])
def test_dropped_reasoning_excuses_no_other_rewrite_on_a_real_model(data, name):
    model = loaded(data / "zoo" / name)
    messages = [
        say("user", "Why?"),
        say("assistant", "So.", reasoning_content="Hm."),
        say("user", "And?"),
        say("assistant", "No."),
    ]
    first = Sample(*titofuzz.turn_samples(model, messages[:2])[0], "stop")
    for opening, kind in (("Why?", "old-reasoning"), ("How?", "history-rewritten")):
        second = Sample(*titofuzz.turn_samples(model, [say("user", opening), *messages[1:]])[1], "stop")
        assert kinds([first, second], model) == {kind}


def test_a_log_is_unchecked_if_the_template_has_no_header(template_file):
    template = template_file("{% for message in messages %}{{ message.content }}{% endfor %}")
    model = titofuzz.load_model(replace(resolve("builtin:reasoning"), template=template))
    report = titofuzz.audit(model, [as_row([sample(PROMPT, REPLY)])])
    assert (report.exit_status(), [it.kind for it in report.audit.unchecked]) == (3, ["no-framing"])


def test_a_reply_that_was_cut_off_and_then_closed_is_sound():
    cut = sample(PROMPT, UNSTOPPED, finish="length")
    assert kinds([cut, sample(cut.ids + sample("<|im_end|>" + BRIDGE).ids, REPLY)]) == set()


def test_drift_is_counted_and_shrinks_to_the_word_that_drifted():
    model, counts, history = loaded(), Counter(), [PROMPT, *[REPLY, BRIDGE] * 20]
    (whole,) = model.encode(" the")
    odd = [*model.encode("secret</think>secret"), *model.halves_of(whole), *model.encode(" secret<|im_end|>")]
    first = sample(*history, odd)
    episode = [first, sample(model.decode(first.ids) + BRIDGE, REPLY)]
    assert {it.fault for it in examine_episode(model, episode, counts)} == {faults.RETOKENIZED, faults.DRIFT}
    assert (counts[DRIFTED], counts[REPLIES]) == (1, 22)
    small = reduce_episode(model, episode, faults.RETOKENIZED, lambda: None)
    assert "retokenized" in kinds(episodes_in(as_row(small))[0])
    assert len(small[1].ids) < 45
    assert {text.strip("a ") for text in leftover_texts(model, small)} <= {"the", "he"}
    assert "secret" not in model.decode(small[0].ids + small[1].ids)


def test_a_wrong_bridge_does_not_shrink_into_another():
    episode = [sample(PROMPT, REPLY, BRIDGE, REPLY, BRIDGE[1:], REPLY)]
    (small,) = reduce_episode(loaded(), episode, faults.BAD_OPENING, lambda: None)
    assert "<|im_end|><|im_start|>" in loaded().decode(small.ids)


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3", "llama3.1", "gpt-oss", "deepseek-v3", "phi3", "mistral-v0.3"])
def test_a_correct_loop_raises_no_alarm_on_a_real_model(data, name):
    model, call = loaded(data / "zoo" / name), make_call("add", {"a": 2})
    rounds = [(say("assistant", "It is four."), say("user", "Sure?"))]
    if model.dialect.calls == "supported":
        rounds.append((say("assistant", "", tool_calls=[call]), make_result(call, "4")))
    for reply, answer in rounds:
        tools = (
            [make_tool("add", "Adds.", {"a": {"type": "integer", "description": "x"}}, ["a"])]
            if "name" in answer
            else None
        )
        messages = model.dialect.express(Case([say("user", "What is 2+2?"), reply, answer])).messages
        ids, mask = titofuzz.assistant_mask(model, messages[:2], tools)
        end = len(mask) - mask[::-1].index(1)
        first = Sample(ids[:end], mask[:end], "stop")
        prompt = titofuzz.bridge(model, messages[:2], first.ids, messages[2:], tools)
        if prompt is None:
            continue
        ending = [*model.encode("a\nYes")[len(model.encode("a\n")) :], model.terminator_ids[0]]
        second = Sample(prompt + ending, [0] * len(prompt) + [1] * len(ending), "stop")
        assert kinds([first, second], model) <= {"stop-rewritten"}
        doubled = Sample(prompt[:end] + second.ids[end - 1 :], [0, *second.mask], "stop")
        assert "doubled-stop" in kinds([first, doubled], model)
