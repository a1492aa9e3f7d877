"""`titofuzz.response_template`, judged with plain transformers."""

import json
import warnings

import pytest
from transformers.utils.chat_parsing.content_parsers import CONTENT_PARSERS

import titofuzz

USER = {"role": "user", "content": "Go on."}
VALUES = {
    "text": ("Zürich, 3 < 4", {"type": "string"}),
    "code": ("    print('a', \"b\\n\")\n\treturn f(x), g(y)\n", {"type": "string"}),
    "zip-code": ("90210", {"type": "string"}),
    "count": (7, {"type": "integer"}),
    "ratio": (-0.5, {"type": "number"}),
    "flag": (False, {"type": "boolean"}),
    "nothing": (None, {"type": ["string", "null"]}),
    "rows": ([{"k": [True, None, "]"]}], {"type": "array"}),
}
ARGUMENTS = {key: value for key, (value, _) in VALUES.items()}
PARAMETERS = {
    "type": "object",
    "properties": {key: schema | {"description": "d"} for key, (_, schema) in VALUES.items()},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "d", "parameters": PARAMETERS}}
    for name in ("fs.read", "send-mail", "ping")
]
CALLS = [("fs.read", ARGUMENTS), ("ping", {}), ("send-mail", {"count": 1}), ("ping", {"text": "x"})]


def reply(text="", calls=(), **fields):
    made = [
        {"id": f"abcdefgh{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for number, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": text, **fields} | ({"tool_calls": made} if made else {})


def sample(tokenizer, message, history=(USER,)):
    prompt = tokenizer.apply_chat_template([*history], tools=TOOLS, add_generation_prompt=True, return_dict=False)
    whole = tokenizer.apply_chat_template([*history, message], tools=TOOLS, return_dict=False)
    # A finished turn may lack the empty reasoning that its prompt has.
    start = next((at for at, token in enumerate(prompt) if token != whole[at]), len(prompt))
    return whole[:start], whole[start:]


def read_back(tokenizer, message, history=(USER,)):
    prompt, ids = sample(tokenizer, message, history)
    return tokenizer.parse_response(ids, prefix=prompt, tools=TOOLS)


def calls_of(message):
    """As JSON, which tells 0 from false."""
    calls = [[call["function"]["name"], call["function"]["arguments"]] for call in message.get("tool_calls", [])]
    return json.dumps(calls, sort_keys=True)


def with_parser(source):
    tokenizer = titofuzz.load_model(source).tokenizer
    with warnings.catch_warnings(action="error"):
        # It has to survive being saved.
        tokenizer.response_template = json.loads(json.dumps(titofuzz.response_template(tokenizer)))
    return tokenizer


def test_replies_come_back(written_as, notation):
    if notation == "python-list" and "python-call-list" not in CONTENT_PARSERS:
        pytest.skip("this transformers cannot read Python's escapes")
    tokenizer = with_parser(written_as(notation))
    first = reply(calls=[("ping", {})], reasoning_content="Old.")
    history = [USER, first, {"role": "tool", "content": "pong"}]
    for message in (
        reply('Use f(x), or {"name": "Sam", "age": 3}.'),
        reply("Done.", reasoning_content="Two\nlines."),
        reply(calls=CALLS),
        reply("Wait.", CALLS[::-1], reasoning_content="Why."),
    ):
        parsed = read_back(tokenizer, message, history)
        assert (parsed["content"], parsed.get("reasoning_content")) == (
            message["content"],
            message.get("reasoning_content"),
        )
        assert calls_of(parsed) == calls_of(message)


@pytest.mark.parametrize("notation", ["object", "list", "tags", "python"])
def test_a_stream_gives_the_same(written_as, notation):
    tokenizer = with_parser(written_as(notation))
    message = reply("Wait.", CALLS, reasoning_content="Why.")
    prompt, ids = sample(tokenizer, message)
    stream = tokenizer.get_response_parser(prefix=prompt, tools=TOOLS)
    for character in tokenizer.decode(ids):
        stream.feed(character)
    assert stream.finalize()[0] == read_back(tokenizer, message)


def test_reasoning_that_the_prompt_opens(written_as):
    tokenizer = with_parser(written_as("object", ("'<|turn|>assistant\\n'", "'<|turn|>assistant\\n<plan>\\n'")))
    parsed = read_back(tokenizer, reply("Done.", reasoning_content="Why."))
    assert (parsed["reasoning_content"], parsed["content"]) == ("Why.", "Done.")


def test_earlier_turns_stay_out_where_the_prompt_has_no_header(written_as):
    bare = written_as(
        "object", ("'<|turn|>assistant\\n'", "''"), ("'<|end|>\\n'", "'<|end|>' if message.role == 'assistant'")
    )
    history = [USER, reply("Old.", [("ping", {})]), {"role": "tool", "content": "pong"}]
    assert read_back(with_parser(bare), reply("New."), history) == {"role": "assistant", "content": "New."}


def test_a_value_may_hold_its_closing_tag(written_as):
    for notation, value in (("tags", "a\n</arg>\nb"), ("object", "</call>")):
        message = reply(calls=[("ping", {"text": value, "count": 2})])
        assert calls_of(read_back(with_parser(written_as(notation)), message)) == calls_of(message)


def test_a_template_without_calls_gets_a_parser_of_text():
    tokenizer = with_parser("builtin:reference")
    assert read_back(tokenizer, reply("Hello."), [USER]) == {"role": "assistant", "content": "Hello."}


def test_it_says_what_it_cannot_tell_apart(written_as):
    tokenizer = titofuzz.load_model(
        written_as("tags", ("value if value is string else value | tojson", "value"))
    ).tokenizer
    with pytest.warns(UserWarning, match="does not read back a string that spells a number"):
        template = titofuzz.response_template(tokenizer)
    prompt, ids = sample(tokenizer, message := reply(calls=[("ping", {"rows": ["x", "y"]})]))
    assert calls_of(tokenizer.parse_response(ids, template, prefix=prompt, tools=TOOLS)) == calls_of(message)


def test_no_parser_takes_calls_for_text(written_as):
    tokenizer = titofuzz.load_model(written_as("fenced", ("{{ name }}:", "{{ call.id }}:"))).tokenizer
    with pytest.raises(titofuzz.RemedyError, match="does not write the name of a call"):
        titofuzz.response_template(tokenizer)


def test_the_caller_owns_the_result(written_as):
    tokenizer = titofuzz.load_model(written_as("object")).tokenizer
    titofuzz.response_template(tokenizer)["fields"].clear()
    assert "tool_calls" in titofuzz.response_template(tokenizer)["fields"]


@pytest.mark.parametrize("name", ["qwen3", "gemma4", "mistral-v0.3", "llama3.1", "gpt-oss"])
@pytest.mark.filterwarnings("ignore:this response_template")
def test_real_tokenizers(data, name):
    tokenizer = titofuzz.load_model(data / "zoo" / name).tokenizer
    tokenizer.response_template = titofuzz.response_template(tokenizer)
    message = reply(calls=CALLS[:1])
    assert calls_of(read_back(tokenizer, message)) == calls_of(message)
    assert read_back(tokenizer, reply("It is 21 °C."))["content"] == "It is 21 °C."
