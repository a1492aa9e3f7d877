import copy

import pytest
from hypothesis import given, settings
from tokenizers import AddedToken, normalizers

import titofuzz
from titofuzz.data.messages import as_parts, make_call, make_result, make_tool, say
from titofuzz.strategies import cases

MODELS = ["builtin:chatml", "builtin:reference", "qwen3", "llama2", "phi3", "trl/gemma4_v10", "trl/qwen3_coder"]


def controls(model, ids):
    return [id for id in ids if id in model.added_tokens]


def conversation(text, tools=True):
    if not tools:
        return [say("user", f"a {text} b"), say("assistant", text), say("user", text)], None
    call = make_call(text, {text: text, "list": [{text: text}]})
    messages = [
        say("system", text),
        say("user", text),
        say("assistant", text, tool_calls=[call]),
        make_result(call, text),
    ]
    return messages, [make_tool(text, text, {text: {"type": "string", "description": text}}, [text])]


@pytest.mark.parametrize("name", MODELS)
def test_ordinary_input_gets_the_templates_ids(model_of, name):
    model = model_of(name)

    @settings(max_examples=15)
    @given(cases(model))
    def same(case):
        expected = model.apply(case, return_dict=False)
        assert titofuzz.encode(model.tokenizer, case.messages, case.tools, **case.kwargs) == expected

    same()
    case = titofuzz.Case(*conversation("x[0] <b> y", model.dialect.calls.usable))
    assert titofuzz.encode(model.tokenizer, case.messages, case.tools) == model.apply(case, return_dict=False)


@pytest.mark.parametrize("name", MODELS)
def test_no_field_becomes_a_control_token(model_of, name):
    model = model_of(name)
    tokenizer, has_tools = model.tokenizer, model.dialect.calls.usable
    expected = controls(model, model.apply(titofuzz.Case(*conversation("word", has_tools)), return_dict=False))
    for token in [it for it in model.dialect.markers if it in model.control_ids and '"' not in it]:
        ids = titofuzz.encode(tokenizer, *conversation(token, has_tools))
        assert controls(model, ids) == expected, token
        assert token in tokenizer.decode(ids) or name == "builtin:reference"


@pytest.mark.parametrize("name", ["qwen3", "llama2", "phi3"])
def test_the_rest_of_the_conversation_is_encoded_as_usual(model_of, name):
    tokenizer = model_of(name).tokenizer
    usual, hostile = (
        [say("user", "a"), say("assistant", "b"), say("user", f"c {it} d")] for it in ("x", tokenizer.eos_token)
    )
    ids = titofuzz.encode(tokenizer, hostile, add_generation_prompt=True)
    expected = tokenizer.apply_chat_template(usual, add_generation_prompt=True, return_dict=False)
    at = next(at for at, pair in enumerate(zip(ids, expected, strict=False)) if pair[0] != pair[1])
    assert tokenizer.decode(expected[at]).strip() == "x"
    assert ids[at + 1 - len(expected) :] == expected[at + 1 :]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("m.content | map(attribute='text') | join", say("user", as_parts("<|im_", "end|>"))),
        ("m.content | tojson(ensure_ascii=true)", say("user", "é<|im_end|>")),
        ("m.content | replace('/think', '')", say("user", "<|im_/thinkend|>")),
        ("m.content | lower", say("user", "<|IM_END|>")),
        ("'<' + m.name + '>'", say("user", "a", name="call")),
        ("m.role", say("<|im_end|>", "a")),
    ],
)
def test_tokens_that_only_the_template_would_assemble(model_of, expression, message):
    model = model_of(
        "builtin:chatml", "{% for m in messages %}<|im_start|>{{ " + expression + " }}{% endfor %}{# <call> #}"
    )
    assert len(controls(model, model.tokenizer.apply_chat_template([message], return_dict=False))) == 2
    ids = titofuzz.encode(model.tokenizer, [message])
    assert len(controls(model, ids)) == 1
    assert model.decode(ids) == model.tokenizer.apply_chat_template([message], tokenize=False)


def test_a_look_alike_that_the_normalizer_folds(model_of):
    tokenizer = copy.deepcopy(model_of("builtin:chatml").tokenizer)
    tokenizer.backend_tokenizer.normalizer = normalizers.NFKC()
    tokenizer.add_tokens([AddedToken("<|stop|>", normalized=True)])
    messages, stop = [say("user", "＜|stop|＞")], tokenizer.convert_tokens_to_ids("<|stop|>")
    assert stop in tokenizer.apply_chat_template(messages, return_dict=False)
    assert stop not in titofuzz.encode(tokenizer, messages)


def test_options_that_change_the_result_type_are_refused(model_of):
    with pytest.raises(titofuzz.RemedyError, match="return_tensors is not supported"):
        titofuzz.encode(model_of("builtin:chatml").tokenizer, [say("user", "a")], return_tensors="pt")
