from itertools import groupby

import pytest

import titofuzz
from titofuzz.data.messages import make_call, make_result, say

CHAT = [say("user", "Hi."), say("assistant", "Hello."), say("user", "Sure?"), say("assistant", "Yes.")]
CALL = make_call("f", {"x": "a"})
ROUND = [CHAT[0], say("assistant", "", tool_calls=[CALL]), make_result(CALL, "b"), CHAT[1]]


def trained(tokenizer, ids, mask):
    runs = groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
    return [tokenizer.decode([id for id, _ in run]) for is_trained, run in runs if is_trained]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("builtin:chatml", ["Hello.<|im_end|>", "Yes.<|im_end|>"]),
        ("trl/qwen2_5", ["Hello.<|im_end|>", "Yes.<|im_end|>"]),
        ("trl/phi3", ["Hello.<|end|>", "Yes.<|end|>"]),
        ("trl/qwen3", ["Hello.<|im_end|>", "<think>\n\n</think>\n\nYes.<|im_end|>"]),
    ],
)
def test_each_reply_is_trained_through_its_stop_token(model_of, name, expected):
    tokenizer = model_of(name).tokenizer
    ids, mask = titofuzz.assistant_mask(tokenizer, CHAT)
    assert ids == tokenizer.apply_chat_template(CHAT, return_dict=False)
    assert trained(tokenizer, ids, mask) == expected


def test_a_stop_that_is_the_next_header_is_trained_and_added(model_of):
    tokenizer = model_of("trl/glm4moe").tokenizer
    call, reply = trained(tokenizer, *titofuzz.assistant_mask(tokenizer, ROUND))
    assert call.endswith("</tool_call><|observation|>")
    assert reply.endswith("Hello.<|user|>")
    assert trained(tokenizer, *titofuzz.assistant_mask(tokenizer, ROUND[:2])) == [call]


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "gemma3", "qwen3"])
def test_it_agrees_with_trls_training_templates_up_to_whitespace(model_of, name):
    tokenizer = model_of(f"trl/{name}_training").tokenizer
    for messages in (CHAT, ROUND) if name.startswith(("qwen", "llama")) else (CHAT,):
        theirs = tokenizer.apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True)
        expected = [text.rstrip() for text in trained(tokenizer, theirs["input_ids"], theirs["assistant_masks"])]
        assert trained(tokenizer, *titofuzz.assistant_mask(tokenizer, messages)) == expected


def test_a_rewrite_is_refused_and_each_turn_gets_a_sample(model_of):
    tokenizer = model_of("builtin:reasoning").tokenizer
    messages = [CHAT[0], CHAT[1] | {"reasoning_content": "Greet."}, *CHAT[2:]]
    with pytest.raises(titofuzz.RewriteError, match=r"messages\[1\].*turn_samples"):
        titofuzz.assistant_mask(tokenizer, messages)
    samples = titofuzz.turn_samples(tokenizer, messages)
    assert [trained(tokenizer, *it) for it in samples] == [
        ["Greet.</think>Hello.<|im_end|>"],
        ["</think>Yes.<|im_end|>"],
    ]
    ids, mask = samples[1]
    assert ids[: mask.index(1)] == tokenizer.apply_chat_template(
        messages[:3], add_generation_prompt=True, return_dict=False
    )


def test_a_sample_keeps_the_prompt_that_finishing_the_turn_would_rewrite(model_of):
    tokenizer = model_of("trl/mistral_7b_v0_3").tokenizer
    messages = [say("system", "Be brief."), *CHAT[:2]]
    ((ids, mask),) = titofuzz.turn_samples(tokenizer, messages)
    assert titofuzz.assistant_mask(tokenizer, messages) == (ids, mask)
    assert "Be brief." in tokenizer.decode(ids)
    assert trained(tokenizer, ids, mask) == [" Hello.<eos>"]


def test_long_conversations_are_masked_and_refused_like_short_ones(model_of, builtin_template):
    messages = [say(role, f"{role} {number}") for number in range(50) for role in ("user", "assistant")]
    numbered = builtin_template("chatml").replace(
        "message.role + '\\n'", "message.role + '\\n' ~ (loop.index if message.role == 'user' else '')"
    )
    for template in (None, numbered):
        tokenizer = model_of("builtin:chatml", template).tokenizer
        theirs = tokenizer.apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True)
        assert titofuzz.assistant_mask(tokenizer, messages) == (theirs["input_ids"], theirs["assistant_masks"])
    forgetful = builtin_template("chatml").replace(
        "text_of(message.content) -}}",
        "(message.content if loop.last else message.content | replace('longer', '')) -}}",
    )
    messages[45] = say("assistant", "A longer reply than the others.")
    with pytest.raises(titofuzz.RewriteError, match=r"messages\[45\]"):
        titofuzz.assistant_mask(model_of("builtin:chatml", forgetful).tokenizer, messages)


@pytest.mark.parametrize(
    ("name", "reply", "expected"),
    [
        ("trl/gemma4_v10", CHAT[1], "Hello.<turn|>"),
        ("trl/nemotron_3_super", CHAT[1], "\n</think>\nHello.<|im_end|>"),
        ("hub/MiniMaxAI-MiniMax-M2.5", CHAT[1], "\n</think>\n\nHello.[e~["),
        ("trl/deepseek_r1_distill", say("assistant", "<think>\nHm.\n</think>\n\nHello."), "Hm.\n</think>\n\nHello."),
        ("trl/deepseek_r1_distill", CHAT[1] | {"reasoning_content": "Hm."}, "Hm.\n</think>\nHello."),
    ],
)
def test_a_reply_follows_the_prefill_of_its_real_prompt(model_of, name, reply, expected):
    tokenizer = model_of(name).tokenizer
    ids, mask = titofuzz.assistant_mask(tokenizer, [CHAT[0], reply])
    assert ids[: mask.index(1)] == tokenizer.apply_chat_template(
        CHAT[:1], add_generation_prompt=True, return_dict=False
    )
    assert trained(tokenizer, ids, mask)[0].startswith(expected)


def test_a_prompt_may_have_a_switch_before_its_header(model_of):
    template = (
        "{% for m in messages %} {{ m.role }}:{{ m.content }}{{ '<|im_end|>' if m.role == 'assistant' }}{% endfor %}"
    )
    tokenizer = model_of("builtin:chatml", template + "{{ ' /fast assistant:' if add_generation_prompt }}").tokenizer
    ids, mask = titofuzz.assistant_mask(tokenizer, CHAT[:2])
    assert tokenizer.decode(ids) == " user:Hi. /fast assistant:Hello.<|im_end|>"
    assert trained(tokenizer, ids, mask) == ["Hello.<|im_end|>"]


def test_a_reply_does_not_merge_with_the_end_of_its_prompt(model_of):
    tokenizer = model_of("qwen3", "trl/qwen2_5").tokenizer
    messages = [CHAT[0], say("assistant", "\nHello."), *CHAT[2:]]
    ids, mask = titofuzz.turn_samples(tokenizer, messages)[0]
    assert ids[: mask.index(1)] == tokenizer.apply_chat_template(
        CHAT[:1], add_generation_prompt=True, return_dict=False
    )
    assert trained(tokenizer, ids, mask) == ["\nHello.<|im_end|>"]
    with pytest.raises(titofuzz.RewriteError, match="merges with the last token"):
        titofuzz.assistant_mask(tokenizer, messages)


@pytest.mark.parametrize(
    ("edit", "reply", "complaint"),
    [
        (("", ""), CHAT[1] | {"reasoning_content": "l"}, "leaves out the reasoning"),
        (
            ("text_of(message.content) -}}", "('' if message.tool_calls else message.content) -}}"),
            ROUND[1] | {"content": "a"},
            "leaves out the text",
        ),
        (
            ("text_of(message.content) -}}", "message.content.split('#')[-1] -}}"),
            say("assistant", "a # b"),
            "changes the text",
        ),
        (
            ("in message.tool_calls", "in (message.tool_calls or [])[:1]"),
            ROUND[1] | {"tool_calls": [CALL, CALL]},
            "call number 2",
        ),
        (("<|im_end|>", "\\n"), CHAT[1], "stop"),
    ],
)
def test_no_part_of_a_reply_is_lost_in_silence(model_of, builtin_template, edit, reply, complaint):
    assert edit[0] in builtin_template("chatml")
    tokenizer = model_of("builtin:chatml", builtin_template("chatml").replace(*edit)).tokenizer
    for helper in titofuzz.assistant_mask, titofuzz.turn_samples:
        with pytest.raises(titofuzz.RemedyError, match=complaint):
            helper(tokenizer, [CHAT[0], reply])
        with pytest.raises(titofuzz.RemedyError) as caught:
            helper(tokenizer, [CHAT[0], reply, *CHAT[2:]])
        assert not isinstance(caught.value, titofuzz.RewriteError)


def test_reasoning_is_not_trained_after_a_block_that_is_closed_already(model_of):
    tokenizer = model_of("builtin:reasoning").tokenizer
    with pytest.raises(titofuzz.RemedyError, match="put it in reasoning_content"):
        titofuzz.turn_samples(tokenizer, [CHAT[0], say("assistant", "<think>Hm.</think>Hello.")])
    with pytest.raises(titofuzz.RemedyError, match="thinking switch"):
        titofuzz.turn_samples(tokenizer, [CHAT[0], CHAT[1] | {"reasoning_content": "Hm."}], enable_thinking=False)


def test_a_stop_token_that_history_replaces_cannot_be_trained_there(model_of):
    with pytest.raises(titofuzz.RewriteError, match="no stop token"):
        titofuzz.assistant_mask(model_of("trl/gptoss").tokenizer, CHAT)


@pytest.mark.parametrize(
    ("messages", "train", "expected"),
    [
        ([CHAT[0], CHAT[1] | {"weight": 0}, *CHAT[2:]], "all", ["Yes."]),
        ([*CHAT[:3], CHAT[3] | {"weight": 0}], "all", ["Hello."]),
        ([*CHAT[:3], CHAT[3] | {"weight": 0}], "last", []),
        (CHAT, "last", ["Yes."]),
        (CHAT, [1], ["Hello."]),
        (CHAT, [-1], ["Yes."]),
        (CHAT, lambda message: "H" in message["content"], ["Hello."]),
    ],
)
def test_callers_choose_the_replies(model_of, messages, train, expected):
    tokenizer, expected = model_of("builtin:chatml").tokenizer, [f"{text}<|im_end|>" for text in expected]
    ids, mask = titofuzz.assistant_mask(tokenizer, messages, train=train)
    assert ids == tokenizer.apply_chat_template(CHAT, return_dict=False)
    assert trained(tokenizer, ids, mask) == expected
    assert [trained(tokenizer, *it)[0] for it in titofuzz.turn_samples(tokenizer, messages, train=train)] == expected


def test_truncation_and_padding(model_of):
    tokenizer = model_of("builtin:chatml").tokenizer
    ids, mask = titofuzz.assistant_mask(tokenizer, CHAT)
    pad, longer = tokenizer.eos_token_id, len(ids) + 1
    assert titofuzz.assistant_mask(tokenizer, CHAT, max_length=12) == (ids[:12], mask[:12])
    assert titofuzz.assistant_mask(tokenizer, CHAT, max_length=longer) == (ids, mask)
    assert titofuzz.assistant_mask(tokenizer, CHAT, max_length=longer, padding_side="left") == ([pad, *ids], [0, *mask])


@pytest.mark.parametrize(
    ("messages", "options", "complaint"),
    [
        ([CHAT[0], say("assistant", "a<|im_end|>b")], {}, "spells the stop token"),
        (CHAT, {"add_generation_prompt": True}, "add_generation_prompt is not supported"),
        (CHAT, {"max_length": 0}, "positive"),
        (CHAT, {"train": [2]}, "indices of replies"),
        (CHAT, {"train": "first"}, "indices of replies"),
        ([CHAT[0], CHAT[1] | {"weight": 0.5}], {}, "should be 0 or 1"),
        (CHAT, {"stop_ids": [5]}, "one of the stop ids"),
        ([], {}, "at least one message"),
    ],
)
def test_errors_instead_of_wrong_masks(model_of, messages, options, complaint):
    with pytest.raises(titofuzz.RemedyError, match=complaint):
        titofuzz.assistant_mask(model_of("builtin:chatml").tokenizer, messages, **options)


@pytest.mark.parametrize("name", ["builtin:reasoning", "llama2"])
def test_the_mask_property_finds_no_fault_in_it(cell, name):
    assert cell("mask", name, mask=titofuzz.assistant_mask).status == "holds"
