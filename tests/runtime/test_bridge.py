import copy
import re
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import titofuzz
from titofuzz.data.messages import as_parts, make_call, make_result, say
from titofuzz.format.clues import clues_in

CALL = make_call("add", {"a": 2, "b": 2})
ASKED = [say("user", "What is 2+2."), say("assistant", "", tool_calls=[CALL])]
RESULT = [make_result(CALL, "4")]
CHAT, AGAIN = [say("user", "Hi."), say("assistant", "Hello.")], [say("user", "Again.")]


def text_after(tokenizer, messages, sampled, new_messages, **options):
    ids = tokenizer.encode(sampled, add_special_tokens=False)
    result = titofuzz.bridge(tokenizer, messages, ids, new_messages, **options)
    assert result is None or result[: len(ids)] == ids
    return result and tokenizer.decode(result[len(ids) :])


def test_the_published_suffix_with_the_newline_in_front(model_of):
    published = [151644, 872, 198, 27, 14172, 9655, 397, 19, 198, 522, 14172, 9655, 29, 151645, 198, 151644, 77091, 198]
    tokenizer = model_of("qwen2.5").tokenizer
    assert titofuzz.bridge(tokenizer, ASKED, [7, 151645], RESULT) == [7, 151645, 198, *published]


def test_the_published_ids_of_a_template_that_does_not_keep_its_prefix(model_of):
    sampled = [151644, 872, 198, 3838, 374, 220, 17, 10, 17, 13, 151645, 198, 151644, 77091, 198, 151657, 198, 4913]
    sampled += [606, 788, 330, 718, 497, 330, 16370, 788, 5212, 64, 788, 220, 17, 11, 330, 65, 788, 220, 17, 11248]
    sampled += [151658, 151645]
    suffix = [198, 151644, 872, 198, 151665, 198, 19, 198, 151666, 151645, 198, 151644, 77091, 198]
    assert titofuzz.bridge(model_of("qwen3").tokenizer, ASKED, sampled, RESULT) == sampled + suffix


@pytest.mark.parametrize(
    ("name", "sampled", "expected"),
    [
        (
            "builtin:reasoning",
            "Hello.<|im_end|>",
            "\n<|im_start|>user\nAgain.<|im_end|>\n<|im_start|>assistant\n<think>",
        ),
        ("builtin:chatml", "Hel", "<|im_end|><|im_start|>user\nAgain.<|im_end|><|im_start|>assistant\n"),
        ("trl/glm4moe", "Hello.<|user|>", "\nAgain.<|assistant|>"),
        ("trl/glm4moe", "Hel", "<|user|>\nAgain.<|assistant|>"),
        ("trl/glm4moe", "Hello.<|observation|>", None),
        ("trl/gptoss", "Hello.<|return|>", "<|start|>user<|message|>Again.<|end|><|start|>assistant"),
        ("trl/gptoss", "Hel", "<|end|><|start|>user<|message|>Again.<|end|><|start|>assistant"),
        ("builtin:plain-marks", "Hello.\n", None),
    ],
)
def test_what_follows_each_kind_of_ending(model_of, name, sampled, expected):
    assert text_after(model_of(name).tokenizer, CHAT, sampled, AGAIN) == expected


def test_a_call_that_is_cut_off_after_its_own_markup_is_closed(model_of):
    added = text_after(model_of("trl/olmo3_instruct_v2").tokenizer, ASKED, "</function_calls>", RESULT)
    assert added.startswith("<|im_end|>\n")


def test_messages_may_carry_arrays(model_of):
    tokenizer, carrying = model_of("builtin:chatml").tokenizer, [CHAT[0], CHAT[1] | {"logprobs": numpy.zeros(3)}]
    assert text_after(tokenizer, carrying * 2, "<|im_end|>", AGAIN) == text_after(tokenizer, CHAT, "<|im_end|>", AGAIN)


def test_a_call_may_stop_on_another_of_the_templates_terminators(model_of):
    assert text_after(model_of("trl/llama3_1").tokenizer, ASKED, "}<|eom_id|>", RESULT).startswith(
        "<|start_header_id|>"
    )


@pytest.mark.parametrize(
    ("name", "reply", "sampled", "answers", "expected"),
    [
        ("trl/gptoss", CHAT[1], "{<|call|>", AGAIN, "<|start|>user<|message|>Again.<|end|><|start|>assistant"),
        ("trl/gptoss", CHAT[1], "{<|call|>", RESULT, "<|start|>functions.add to=assistant"),
        ("qwen3", CHAT[1], "Hello.<|endoftext|>", AGAIN, "\n<|im_start|>user\nAgain."),
        ("trl/glm4moe", CHAT[1], "Hello.<eos>", AGAIN, "<|user|>\nAgain."),
        ("trl/gemma4_v10", ASKED[1] | {"content": "Adding."}, "<|tool_response>", RESULT, "response:add{"),
        ("trl/gemma4_v10", ASKED[1], "<eos>", RESULT, "<|tool_response>response:add{"),
    ],
)
def test_the_sampled_ids_stand_and_are_not_closed_twice(model_of, name, reply, sampled, answers, expected):
    added = text_after(model_of(name).tokenizer, [CHAT[0], reply], sampled, answers)
    assert added.startswith(expected)
    assert "Adding." not in added


def test_system_text_that_follows_the_latest_user_is_appended_with_that_turn(model_of):
    tokenizer = model_of("trl/mistral_7b_v0_3").tokenizer
    assert (
        text_after(tokenizer, [say("system", "Be brief."), *CHAT], "<eos>", AGAIN)
        == "[INST] Be brief.\n\nAgain.[/INST]"
    )


def test_parallel_results_keep_their_own_names_where_the_template_knows_one_call(model_of):
    other = make_call("multiply", {"a": 3}, 2)
    asked, results = [ASKED[0], say("assistant", "", tool_calls=[CALL, other])], [make_result(other, "9"), *RESULT]
    added = text_after(model_of("trl/gptoss").tokenizer, asked, "<|call|>", results)
    assert re.findall(r'functions\.(\w+) to=assistant.*?"(\d)"', added) == [("multiply", "9"), ("add", "4")]
    assert re.findall(r'"(\d)"', text_after(model_of("trl/llama3_1").tokenizer, asked, "<|eot_id|>", results)) == [
        "9",
        "4",
    ]


@pytest.mark.parametrize(
    ("name", "messages", "sampled", "answers", "reason"),
    [
        ("builtin:plain-marks", CHAT, "Hello.\n", AGAIN, "no stop token stands between them"),
        ("trl/glm4moe", CHAT, "<|observation|>", AGAIN, "never writes a user message after that"),
        ("trl/gemma4_v10", CHAT, "<|tool_response>", AGAIN, "never writes a user message after that"),
        ("trl/gemma4_v10", ASKED, "<turn|>", RESULT, "never writes a tool message after that"),
    ],
)
def test_a_decline_has_a_reason(model_of, name, messages, sampled, answers, reason):
    tokenizer = model_of(name).tokenizer
    assert text_after(tokenizer, messages, sampled, answers) is None
    with pytest.raises(titofuzz.DeclinedError, match=reason):
        text_after(tokenizer, messages, sampled, answers, raise_on_decline=True)


@pytest.mark.parametrize(
    "extra",
    [
        "{{ loop.index }}",
        "{{ '!' if loop.index > 40 }}",
        "{{ '!' if loop.index0 % 6 == 0 }}",
        "{{ '!' if messages | selectattr('role', '==', 'user') | map(attribute='content') | join | length > 200 }}",
        "{% for it in messages[: loop.index] if '/quiet' in it.content %}!{% endfor %}",
        "{{ '!' if messages[: loop.index] | selectattr('name') | list }}",
    ],
)
def test_no_shortcut_is_taken_where_the_history_matters(model_of, extra):
    template = "{% for m in messages %}<|im_start|>{{ m.role }}" + extra + " {{ m.content }}<|im_end|>{% endfor %}"
    tokenizer, messages = model_of("builtin:chatml", template).tokenizer, list(CHAT)
    for number in range(40):
        asked = say(
            "user", "/quiet" if number in (20, 25, 28) else f"Again {number}", **{"name": "n"} if number == 30 else {}
        )
        whole = tokenizer.apply_chat_template([*messages, asked], tokenize=False)
        assert text_after(tokenizer, messages, "<|im_end|>", [asked]) == whole[whole.rindex("<|im_start|>") :]
        messages += [asked, CHAT[1]]


@pytest.mark.parametrize(
    "remark",
    [
        "{% if m.tool_calls %}{% set ns.same = m.tool_calls[0].function == ns.last %}"
        "{% set ns.last = m.tool_calls[0].function %}{% endif %}{{ 'stuck' if m.role == 'tool' and ns.same }}",
        "{% if m.role == 'tool' %}{{ 'again' if m.content == ns.last }}{% set ns.last = m.content %}{% endif %}",
        "{% if m.content | string | length > 1 %}{% set ns.n = ns.n + 1 %}{% endif %}{{ ns.n if ns.n > ns.most }}",
        "{% if m.content is not string %}{% for it in m.content %}{% set ns.n = ns.n + 1 %}"
        "{{ ns.n if ns.n > ns.most }}{% endfor %}{% endif %}",
    ],
)
def test_a_template_that_counts_or_compares_messages_gets_all_of_them(model_of, remark):
    template = (
        "{% set ns = namespace(n=0, most='xxxxxxx' | length, last=none, same=false) %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}" + remark + " {{ m.content }}"
        "{{ m.tool_calls | tojson if m.tool_calls }}<|im_end|>{% endfor %}"
    )
    tokenizer, messages = model_of("builtin:chatml", template).tokenizer, [say("user", "Go.")]
    for number in range(16):
        call = make_call("add", {"a": str(number // 3)}, number)
        result = make_result(call, as_parts("ok") if "for it in" in remark else f"ok {number // 2}")
        messages.append(say("assistant", "", tool_calls=[call]))
        whole = tokenizer.apply_chat_template([*messages, result], tokenize=False)
        assert text_after(tokenizer, messages, "<|im_end|>", [result]) == whole[whole.rindex("<|im_start|>") :]
        messages.append(result)


def test_a_count_that_only_guards_the_input_needs_no_history():
    loop = "{% set ns = namespace(n=0) %}{% for m in messages %}{% if ns.n % 2 %}BODY{% endif %}"
    loop += "{% set ns.n = ns.n + 1 %}{% endfor %}"
    assert clues_in(loop.replace("BODY", "{{ raise_exception('roles') }}")).carried == []
    assert clues_in(loop.replace("BODY", "odd")).carried == ["n"]


def test_it_follows_changes_to_the_tokenizer(model_of):
    tokenizer = copy.deepcopy(model_of("builtin:chatml").tokenizer)
    ids = [tokenizer.eos_token_id]
    titofuzz.bridge(tokenizer, CHAT, ids, AGAIN)
    tokenizer.add_tokens(["Again."])
    assert tokenizer.convert_tokens_to_ids("Again.") in titofuzz.bridge(tokenizer, CHAT, ids, AGAIN)
    tokenizer.chat_template = tokenizer.chat_template.replace("assistant\\n", "model\\n")
    assert text_after(tokenizer, CHAT, "<|im_end|>", AGAIN).endswith("model\n")


def test_switches_function_tools_and_threads(model_of):
    def add(a: int):
        """Adds.

        Args:
            a: A number.
        """

    tokenizer = model_of("builtin:reasoning").tokenizer
    with ThreadPoolExecutor(4) as pool:
        calls = [
            pool.submit(text_after, tokenizer, ASKED, "<|im_end|>", RESULT, tools=[add], enable_thinking=False)
            for _ in range(8)
        ]
    assert all(call.result().endswith("<think></think>") for call in calls)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((CHAT[:1], [1], AGAIN), "should end with the sampled assistant turn"),
        ((CHAT, [1], []), "new_messages should be a list"),
        ((CHAT, [1], CHAT), "not an assistant turn"),
        ((CHAT, [[1]], AGAIN), "one flat list"),
        ((CHAT, [], AGAIN), "one flat list"),
        ((CHAT, [1, -100], AGAIN), "one flat list"),
        ((CHAT, [1], [say("user", "\ud83d")]), "half a character"),
        ((["Hi."], [1], AGAIN), r"messages\[0\] should be a dict"),
        ((CHAT, [1], [say("critic", "No.")]), "the template rejects"),
    ],
)
def test_bad_input_is_named(model_of, arguments, complaint):
    with pytest.raises(titofuzz.RemedyError, match=complaint):
        titofuzz.bridge(model_of("builtin:reference").tokenizer, *arguments)


def test_ids_that_go_on_after_the_stop_token_are_refused():
    model = titofuzz.load_model("builtin:chatml")
    model.tokenizer.pad_token = "<|im_start|>"
    ids = titofuzz.turn_samples(model.tokenizer, CHAT)[0][0]
    for extra in (model.encode("\n"), [model.tokenizer.pad_token_id] * 3, ids[-1:]):
        with pytest.raises(titofuzz.RemedyError, match="without padding or whitespace"):
            titofuzz.bridge(model.tokenizer, CHAT, ids + extra, AGAIN)
    assert text_after(model.tokenizer, CHAT, "Hello.\n", AGAIN).startswith("<|im_end|><|im_start|>user")


@pytest.mark.parametrize("remedy", [titofuzz.encode, titofuzz.assistant_mask, titofuzz.turn_samples])
def test_the_other_remedies_name_half_a_character_too(model_of, remedy):
    with pytest.raises(titofuzz.RemedyError, match="half a character"):
        remedy(model_of("builtin:chatml").tokenizer, [CHAT[0], say("assistant", "cut \ud83d")])


def test_it_agrees_with_the_renderers_library(model_of):
    renderers = pytest.importorskip("renderers")
    tokenizer = model_of("qwen3").tokenizer
    renderer = renderers.create_renderer(tokenizer, renderers.configs.config_from_name("qwen3"))
    prompt = renderer.render(ASKED[:1], add_generation_prompt=True).token_ids
    whole = titofuzz.turn_samples(tokenizer, ASKED)[0][0][len(prompt) :]
    for sampled in (whole, whole[:-1]):
        for results in (RESULT, RESULT * 2, [make_result(CALL, "\n é")]):
            theirs = renderer.bridge_to_next_turn(prompt, sampled, results).token_ids
            assert titofuzz.bridge(tokenizer, ASKED, prompt + sampled, results) == theirs
