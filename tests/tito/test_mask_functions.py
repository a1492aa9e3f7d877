"""Faults that have been reported in training code, each written as a user would have written it."""

import pytest

import titofuzz
from titofuzz.data.messages import make_tool, say
from titofuzz.data.sequences import shared_length


def text(tokenizer, messages, tools, prompt=False):
    return tokenizer.apply_chat_template(messages, tools=tools, tokenize=False, add_generation_prompt=prompt)


def encode(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def sound(tokenizer, messages, tools):
    return titofuzz.assistant_mask(tokenizer, messages, tools)


def joined(pieces):
    return [id for ids, _ in pieces for id in ids], [int(role == "assistant") for ids, role in pieces for _ in ids]


def each_message_alone(tokenizer, messages, tools):
    return joined(
        [
            (encode(tokenizer, text(tokenizer, [it], None if at else tools)), it["role"])
            for at, it in enumerate(messages)
        ]
    )


def by_first_difference(tokenizer, messages, tools):
    pieces, before = [], ""
    for end, message in enumerate(messages, 1):
        after = text(tokenizer, messages[:end], tools, prompt=message["role"] == "user")
        pieces.append((encode(tokenizer, after[shared_length(before, after) :]), message["role"]))
        before = after
    return joined(pieces)


def by_marker(tokenizer, messages, tools):
    ids, marker = encode(tokenizer, text(tokenizer, messages, tools)), encode(tokenizer, "<|assistant|>")
    start = max((at + len(marker) for at in range(len(ids)) if ids[at : at + len(marker)] == marker), default=len(ids))
    return ids, [int(at >= start) for at in range(len(ids))]


def tokenized_with_defaults(tokenizer, messages, tools):
    ids = tokenizer.encode(text(tokenizer, messages, tools))
    whole, mask = titofuzz.assistant_mask(tokenizer, messages, tools, allow_control_tokens=True)
    return ids, [0] * (len(ids) - len(whole)) + mask


def only_eos_is_a_stop(tokenizer, messages, tools):
    ids, mask = sound(tokenizer, messages, tools)
    added = tokenizer.added_tokens_decoder.keys() - {tokenizer.eos_token_id}
    return ids, [it and id not in added for id, it in zip(ids, mask, strict=True)]


def through_arrow(tokenizer, messages, tools):
    """Every tool's schema gets the parameters of all, with null for those that it lacks."""
    schemas = [tool["function"].get("parameters", {}) for tool in tools or ()]
    names = [name for schema in schemas for name in schema.get("properties", {})]
    aligned = [
        {
            **tool,
            "function": {
                **tool["function"],
                "parameters": {
                    **it,
                    "properties": it["properties"] | {n: None for n in names if n not in it["properties"]},
                },
            },
        }
        if "properties" in it
        else tool
        for tool, it in zip(tools or (), schemas, strict=True)
    ]
    return sound(tokenizer, messages, aligned or tools)


def pads_by_itself(tokenizer, messages, tools):
    ids, mask = sound(tokenizer, messages, tools)
    padded = tokenizer.pad({"input_ids": ids}, padding="max_length", max_length=len(ids) + 30)["input_ids"]
    return padded, mask + [0] * 30


def truncates_the_wrong_end_of_the_mask(tokenizer, messages, tools, max_length):
    ids, mask = sound(tokenizer, messages, tools)
    return ids[:max_length], mask[-max_length:]


def pops(tokenizer, messages, tools):
    result = sound(tokenizer, messages, tools)
    messages.pop()
    return result


@pytest.mark.parametrize(
    ("function", "name", "template", "kind"),
    [
        (each_message_alone, "qwen3", None, "ids-differ"),
        (by_first_difference, "qwen3", None, "ids-differ"),
        (by_first_difference, "trl/qwen3_5_think", None, "mask-raised"),
        (by_first_difference, "llama2", "trl/tinyllama", "ids-differ"),
        (by_first_difference, "trl/glm4moe", None, "stop-not-trained"),
        (by_marker, "llama2", "trl/tinyllama", "reply-not-trained"),
        (tokenized_with_defaults, "llama3.1", None, "ids-differ"),
        (only_eos_is_a_stop, "trl/gemma3", None, "stop-not-trained"),
        (pads_by_itself, "builtin:chatml", None, "padding-trained"),
        (truncates_the_wrong_end_of_the_mask, "builtin:chatml", None, "prompt-trained"),
        (lambda *_: {"input_ids": []}, "builtin:chatml", None, "mask-result"),
        (lambda *it: (sound(*it)[0], [1]), "builtin:chatml", None, "mask-result"),
    ],
)
def test_a_faulty_mask_function_is_caught(cell, function, name, template, kind):
    result = cell("mask", name, template, mask=function)
    errors = {finding.kind: finding for finding in result.findings if finding.severity == "error"}
    assert errors[kind].blame.layer == "your-code"


def test_null_parameters_from_column_alignment_are_caught(model_of):
    tools = [make_tool(name, "Does it.", {name: {"type": "string"}}, []) for name in ("f", "g")]
    case = titofuzz.Case([say("user", "a"), say("assistant", "b")], tools)
    model = model_of("builtin:chatml", mask=through_arrow)
    assert [it.fault.kind for it in titofuzz.violations("mask", model, case)] == ["ids-differ"]
    assert not titofuzz.violations("mask", model, titofuzz.Case(case.messages, tools[:1]))


def keeps_the_end(tokenizer, messages, tools, max_length=40):
    return tuple(it[-max_length:] for it in sound(tokenizer, messages, tools))


def stops_at_the_last_stop(tokenizer, messages, tools):
    ids, mask = sound(tokenizer, messages, tools)
    return ids[:-1][:128], [bool(it) for it in mask[:-1][:128]]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (keeps_the_end, "builtin:chatml"),
        (stops_at_the_last_stop, "builtin:reasoning"),
        (tokenized_with_defaults, "builtin:chatml"),
    ],
)
def test_a_sound_mask_function_raises_no_alarm(cell, function, name):
    result = cell("mask", name, mask=function)
    assert (result.status, result.findings) == ("holds", [])


def test_a_changed_argument_is_a_warning(cell):
    (finding,) = cell("mask", "builtin:chatml", mask=pops).findings
    assert (finding.kind, finding.severity, finding.details[-1]) == ("mask-mutates", "warning", "it changed `messages`")


def results_one_by_one(tokenizer, messages, ids, new_messages, tools):
    for number, message in enumerate(new_messages):
        ids = titofuzz.bridge(tokenizer, messages, ids, [message], tools)
        if ids and number < len(new_messages) - 1:
            ids = ids[: len(ids) - ids[::-1].index(tokenizer.eos_token_id)]
    return ids


def suffix_encoded_alone(tokenizer, messages, ids, new_messages, tools):
    before, after = text(tokenizer, messages, tools), text(tokenizer, messages + new_messages, tools, True)
    closed = ids if ids[-1] == tokenizer.eos_token_id else [*ids, tokenizer.eos_token_id]
    return closed + encode(tokenizer, "\n")[-1:] + encode(tokenizer, after[len(before) :])


@pytest.mark.parametrize(
    ("function", "name", "template", "kind"),
    [
        (results_one_by_one, "qwen3", "trl/qwen3_instruct_2507", "wrong-bridge"),
        (suffix_encoded_alone, "llama2", "trl/tinyllama", "bridge-spacing"),
        (suffix_encoded_alone, "qwen2.5", "trl/tinyllama", None),
    ],
)
def test_piecewise_loops_are_caught(cell, function, name, template, kind):
    findings = cell("rollout", name, template, bridge=function).findings
    assert {finding.kind for finding in findings if finding.severity == "error"} == ({kind} if kind else set())


def test_transformers_own_mask_is_tried_under_truncation_and_padding(search, template_file, model_of, monkeypatch):
    source = template_file("builtin:chatml")
    assert search(source, "mask", examples=20)["mask"].status == "holds"
    tokenizer_class = type(model_of("builtin:chatml").tokenizer)
    apply = tokenizer_class.apply_chat_template

    def forgets_the_padding(self, *arguments, **options):
        output = apply(self, *arguments, **options)
        if options.get("padding") and self.padding_side == "left":
            output["assistant_masks"] = [*output["assistant_masks"][1:], 0]
        return output

    monkeypatch.setattr(tokenizer_class, "apply_chat_template", forgets_the_padding)
    found = {finding.kind: finding for finding in search(source, "mask", examples=20)["mask"].findings}
    assert (found["padded-mask"].severity, found["padded-mask"].blame.layer) == ("note", "library")
