"""The public strategies, as a user's own `@given` sees them."""

from itertools import product

import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import titofuzz
from titofuzz import strategies
from titofuzz.data.messages import calls_of, is_valid
from titofuzz.engine.draws import draw_sketches
from titofuzz.strategies.ladder import ladder
from titofuzz.strategies.sketch import Sketch
from titofuzz.strategies.traits import UNSUPPORTED, tier_of, traits_of
from titofuzz.strategies.twists import TWISTS

TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


@pytest.fixture(scope="module")
def model():
    return titofuzz.load_model("builtin:reasoning")


@settings(max_examples=60)
@given(st.data())
def test_plain_cases_are_valid_plain_and_render(model, data):
    case = data.draw(strategies.cases(model))
    assert is_valid(case)
    assert tier_of(traits_of(case, model)) == "plain"
    assert model.render(case).ok


@settings(max_examples=60)
@given(st.data())
def test_calls_fit_their_schemas(data):
    tools = data.draw(strategies.tool_lists())
    function = data.draw(strategies.tool_calls(tools))["function"]
    (schema,) = [tool["function"]["parameters"] for tool in tools if tool["function"]["name"] == function["name"]]
    assert set(schema["required"]) <= function["arguments"].keys() <= schema["properties"].keys()
    for key, value in function["arguments"].items():
        wanted = schema["properties"][key]
        assert type(value) is TYPES[wanted["type"]] or (value is None and wanted["nullable"])


@settings(max_examples=20)
@given(st.data())
def test_endings(model, data):
    assert data.draw(strategies.message_lists(model, ending="reply"))[-1]["role"] == "assistant"
    assert data.draw(strategies.message_lists(model, ending="prompt"))[-1]["role"] != "assistant"
    prefill = data.draw(strategies.prefills(model))
    assert model.apply(prefill, tokenize=False).endswith(prefill.messages[-1]["content"])


def test_hostile_contents_come_from_the_model(model):
    assert "</think>" in find(strategies.contents(model, "hostile"), lambda text: "</think>" in text)


def test_a_template_without_tools_gets_no_calls():
    @settings(max_examples=30)
    @given(strategies.cases(titofuzz.load_model("builtin:reference")))
    def no_calls(case):
        assert case.tools is None and not any(map(calls_of, case.messages))

    no_calls()


def test_hypothesis_finds_and_shrinks_a_violation(model):
    def forged(case):
        return any(it.fault.kind == "control-token-turn" for it in titofuzz.violations("unforgeable", model, case))

    assert [message["role"] for message in find(strategies.cases(model), forged).messages] == ["user", "assistant"]


def test_a_drawn_conversation_and_one_twist_reach_every_trait_that_the_ladder_has(template_file):
    """Users' own tests get only the strategies, which are made of those two."""
    picky = "{{ call.id ~ message.thinking ~ (documents or '') }}{{ '!' if reasoning_effort == 'high' }}"
    model = titofuzz.load_model(template_file("builtin:chatml", ("{%- set arguments", picky + "{%- set arguments")))
    plain = sorted((it.plain for it in draw_sketches(0, 300)), key=lambda case: len(case.key()))
    needs = [{"system", "parameters", "arguments"}, {"parallel-calls", "several-rounds", "multi-turn"}]
    needs += [{"reasoning"}, {"text-beside-call"}]
    drawn = [next(case for case in plain if traits <= traits_of(case, model)) for traits in needs]
    twists = product(drawn, TWISTS, range(3), range(16))
    reached = [Sketch(case, (tuple(twist),)).bind(model.dialect) for case, *twist in twists]
    on_ladder = list(ladder(model.dialect))
    assert {it for case in on_ladder for it in traits_of(case, model)} - {UNSUPPORTED} <= {
        it for case in reached for it in traits_of(case, model)
    }
    for size in (lambda case: len(case.messages), lambda case: len(case.tools or ())):
        assert max(map(size, reached)) >= max(map(size, on_ladder))


def test_a_seeds_draws_do_not_depend_on_the_literals_of_local_modules(python, tmp_path):
    (tmp_path / "unrelated.py").write_text("NUMBERS = [" + ", ".join(map(str, range(101, 900, 7))) + "]\n")
    program = "from titofuzz.engine.draws import draw_sketches\nprint(draw_sketches(3, 120))\n"
    (tmp_path / "before.py").write_text(program)
    (tmp_path / "after.py").write_text("import unrelated\n" + program)
    before, after = (python(name, cwd=tmp_path).stdout for name in ("before.py", "after.py"))
    assert before == after != ""
