"""Nothing that a template says beside a fault, and nothing that a property leaves unsaid, makes a run greener."""

from functools import cache

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import titofuzz
from titofuzz.data.finding import at_least
from titofuzz.data.spec import Settings
from titofuzz.engine.search import Search
from titofuzz.properties import HELD, Fault, Property, Violation, select_properties
from titofuzz.strategies.ladder import conversation

# Each name in capitals is a place where a fault or a decoy goes.
SKELETON = """START
{%- if TOOLS_GIVEN %}<|open|>tools\n{{ tools | tojson }}<|close|>{% endif %}
{%- for m in messages %}EACH<|open|>{{ m.role + '\n' }}
{%- if m.role == 'assistant' %}{% generation %}THOUGHT{{ REPLY }}
{%- for call in CALLS %}<call>ID{{ {'name': NAME, 'arguments': call.function.arguments} | tojson }}</call>{% endfor %}
{{- STOP }}{% endgeneration %}{% else %}{{ TEXT }}<|close|>{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|open|>{{ HEADER }}PREFILL{% endif %}END"""
SOUND = {
    **dict.fromkeys(("START", "EACH", "THOUGHT", "ID", "PREFILL", "END"), ""),
    "TOOLS_GIVEN": "tools",
    "REPLY": "m.content or ''",
    "CALLS": "m.tool_calls or []",
    "NAME": "call.function.name",
    "STOP": "'<|close|>'",
    "TEXT": "m.content",
    "HEADER": "'assistant\\n'",
}
FAULTS = {
    "user text lost": ("lossless", {"TEXT": "'' if m.role == 'user' else m.content"}),
    "later user text lost": ("lossless", {"TEXT": "'' if m.role == 'user' and loop.index > 2 else m.content"}),
    "system text lost": ("lossless", {"TEXT": "'' if m.role == 'system' else m.content"}),
    "reply lost": ("lossless", {"REPLY": "''"}),
    "tools misspelt": ("lossless", {"TOOLS_GIVEN": "tool"}),
    "name lost": ("lossless", {"NAME": "'f'"}),
    "second call lost": ("lossless", {"CALLS": "(m.tool_calls or [])[:1]"}),
    "reasoning misspelt": (
        "lossless",
        {"THOUGHT": "{% if m.reasoning_content %}<r>{{ m.reasoning_contnet }}</r>{% endif %}"},
    ),
    "reasoning never read": (
        "lossless",
        {"THOUGHT": "{% if m.reasoning_contents %}{{ m.reasoning_contents }}{% endif %}"},
    ),
    "field taken for a variable": ("lossless", {"THOUGHT": "{{ m.reasoning_content if reasoning_content }}"}),
    "word cut out": ("lossless", {"REPLY": "(m.content or '').split('thinking')[-1]"}),
    "history rewritten": ("turn-prefix", {"REPLY": "('thought ' if loop.last else '') ~ (m.content or '')"}),
    "marker on the last turn": ("turn-prefix", {"REPLY": "('<|think|>' if loop.last else '') ~ (m.content or '')"}),
    "other header": ("prompt-prefix", {"HEADER": "'model\\n'"}),
    "no stop": ("stop-token", {"STOP": "''"}),
}
WORDS = st.lists(
    st.sampled_from(["think", "reason", "step", "end", "stop", "final", "verdict", "audio", "query", "the", "we"]),
    max_size=14,
)
DECOYS = st.one_of(
    WORDS.map(lambda words: {"PREFILL": " ".join(words)}),
    WORDS.map(lambda words: {"END": " ".join(words)}),
    WORDS.map(lambda words: {"START": "<|open|>system\n" + " ".join(words) + "<|close|>"}),
    st.sampled_from(
        [
            {"END": "{% if not add_generation_prompt %}<|open|>assistant\nNow give a verdict on all of it.{% endif %}"},
            {"EACH": "{% if m.content is not string and m.content and m.content[0].type == 'audio' %}<|a|>{% endif %}"},
            {"EACH": "{% if m.role == 'query' or m.role == 'document' %}<|passage|>{% endif %}"},
            {"START": "{% if false %}<think></think><|think|><|end_of_turn|>{% endif %}"},
            {"START": "{% if enable_thinking %}Reasoning: high{% endif %}"},
            {"START": "{% set limit = 64 %}{% set other = 100 %}"},
            {"PREFILL": "<think>\n"},
            {"END": "<|open|>assistant\n<|think|><|done|>"},
            {"ID": "{{ call.id }}"},
        ]
    ),
)


@pytest.fixture(scope="module")
def worst(tmp_path_factory):
    """The most severe finding of one property, on the skeleton with some places filled."""
    path = tmp_path_factory.mktemp("templates") / "template.jinja"

    @cache
    def search(property, source):
        path.write_text(source)
        (result,) = Search(titofuzz.load_model(path), select_properties([property]), Settings(examples=1)).run([])
        return result

    def run(property, *fillings):
        source = SKELETON
        for place, sound in SOUND.items():
            source = source.replace(place, "".join(it[place] for it in fillings if place in it) or sound)
        return search(property, source)

    return run


def has_error(result):
    return any(at_least(finding.severity, "error") for finding in result.findings)


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_an_error_and_the_skeleton_has_none(worst, name):
    property, fault = FAULTS[name]
    assert has_error(worst(property, fault))
    assert not has_error(worst(property))


@settings(max_examples=25)
@given(st.sampled_from(sorted(FAULTS)), st.lists(DECOYS, min_size=1, max_size=3))
def test_a_decoy_never_lowers_a_faults_severity(worst, name, decoys):
    property, fault = FAULTS[name]
    result = worst(property, fault, *decoys)
    # A fault of another property may keep this one from running, but never lets it pass.
    assert has_error(result) or result.status == "unchecked", result


def test_lost_calls_hide_no_other_fault_of_a_tool_round(worst):
    lost = {"CALLS": "[]"}
    rewritten = {"REPLY": "('!' if loop.last and m.tool_calls else '') ~ (m.content or '')"}
    assert has_error(worst("tool-prefix", lost, rewritten))
    assert worst("tool-prefix", lost).status == "holds"


def test_an_excuse_is_named_on_its_finding_alone(worst):
    fault = {"TEXT": "m.content if m.content is string and m.role != 'system' else ''"}
    findings = {it.id: it for it in worst("lossless", fault).findings}
    parts = next(it for id, it in findings.items() if id.endswith("content-form"))
    assert (parts.severity, [it.name for it in parts.excuses]) == ("warning", ["wire-input"])
    assert (findings["lossless/system-unused"].severity, findings["lossless/system-unused"].excuses) == ("error", [])


def test_a_rewrite_that_only_comes_with_reasoning_is_not_taken_for_dropping_it(worst):
    dropped = "{% if m.reasoning_content and loop.last %}<r>{{ m.reasoning_content }}</r>{% endif %}"
    replaced = "{% if m.reasoning_content and not loop.last %}(redacted){% endif %}"
    assert [it.kind for it in worst("turn-prefix", {"THOUGHT": dropped}).findings] == ["old-reasoning"]
    assert has_error(worst("turn-prefix", {"THOUGHT": dropped + replaced}))


def test_reasoning_markup_holds_no_plain_word(template_file):
    source = SKELETON
    for place, text in (SOUND | {"THOUGHT": "{{ '<|lane|>ponder\n' ~ m.thinking ~ '<lane|>' if m.thinking }}"}).items():
        source = source.replace(place, text)
    dialect = titofuzz.load_model(template_file(source)).dialect
    assert set(dialect.think_markup) == {"<|lane|>", "<|lane|>ponder", "<lane|>"}
    assert dialect.think_closers == ("<lane|>",)


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages if m.role in ('query', 'document') %}<|{{ m.role }}|>{{ m.content }}{% endfor %}<|p|>",
        "<|ask|>{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}<|end|><|verdict|>",
    ],
)
def test_a_template_for_another_task_has_one_error_and_is_no_pass(search, template_file, source):
    results = search(template_file(source), "lossless", "prefix", "mask", "unforgeable", examples=5).values()
    assert [it.kind for result in results for it in result.findings if it.severity == "error"] == ["not-a-chat"]
    assert {it.status for it in results if it.property != "lossless"} == {"not-applicable"}


@pytest.mark.parametrize("source", ["", "{{ 1 / 0 }}"])
def test_no_property_holds_on_a_template_that_writes_nothing(search, template_file, source):
    results = search(template_file(source), examples=5)
    assert [name for name, it in results.items() if it.status == "holds"] == (["renders"] if not source else [])
    assert results["rollout"].status == "unchecked"


def own(check):
    property = Property("own", "custom", check, ("rl",), None, (), False)
    return Search(titofuzz.load_model("builtin:reference"), [property], Settings(examples=20)).run([])[0]


@pytest.mark.parametrize(
    ("gives", "status"),
    [
        (None, "holds"),
        (True, "holds"),
        (False, "broken"),
        (numpy.bool(False), "broken"),
        ([HELD, Violation(Fault("mine", "is wrong"))], "broken"),
        ([], "unchecked"),
        ("it failed", "unchecked"),
        (0, "unchecked"),
    ],
)
def test_what_a_users_property_returns_is_read(gives, status):
    assert own(lambda trial: gives).status == status


def test_a_generator_that_a_users_property_returns_is_run():
    assert own(lambda trial: (len(message["content"]) < 0 for message in trial.case.messages[:1])).status == "broken"


def test_a_coroutine_is_no_pass():
    async def never_awaited(trial):
        raise AssertionError

    assert own(never_awaited).status == "unchecked"


def test_a_users_fault_has_its_own_severity_whatever_its_name():
    def refusing(trial):
        yield Violation(Fault("refused", "is mine"))

    assert {it.severity for it in own(refusing).findings if it.tier == "plain"} == {"error"}


def test_a_round_length_excuses_no_mask():
    def cuts_to_a_multiple(tokenizer, messages, tools):
        ids, mask = titofuzz.assistant_mask(tokenizer, messages, tools)
        cut = len(ids) - len(ids) % 64 or len(ids)
        return ids[:cut], mask[:cut]

    def has_a_limit(tokenizer, messages, tools):
        return titofuzz.assistant_mask(tokenizer, messages, tools, max_length=37)

    long = conversation("ua").put(("messages", 1, "content"), "b " * 80)
    for function, kinds in ((cuts_to_a_multiple, ["ids-differ"]), (has_a_limit, [])):
        model = titofuzz.load_model(titofuzz.ModelSpec("m", "builtin:chatml", mask=function))
        assert [it.fault.kind for it in titofuzz.violations("mask", model, long)] == kinds
