"""The helpers before an oracle that shares no code with them. benchmarks/helpers_oracle.py runs it on far more."""

from random import Random

import pytest

import titofuzz

from .oracle import SHAPES, Oracle, conversation, runs_of
from .trials import judge

TEMPLATES = ["gemma4_v10", "gptoss", "mistral_7b_v0_3", "glm4moe", "nemotron_3_super", "qwen3_5_think", "llama3_1"]


@pytest.mark.parametrize("name", ["builtin:reasoning", "llama2", "phi3", *(f"trl/{it}" for it in TEMPLATES)])
def test_no_result_is_wrong_and_no_tool_round_is_declined(model_of, name):
    counts, wrong, _ = judge(model_of(name), 0, ["ua", *Random(name).sample(SHAPES, 6)])
    assert wrong == []
    assert counts["turn_samples", "right"] > 0
    assert counts["bridge to results", "refused"] == 0


def test_the_oracle_tells_wrong_results(model_of):
    model = model_of("builtin:chatml")
    messages, tools = conversation("uxta", Random(0))
    oracle = Oracle(model.tokenizer, model.stop_ids, messages, tools, {})
    ids, mask = titofuzz.assistant_mask(model, messages, tools)
    (start, end), _ = runs_of(mask)
    assert oracle.run_fault(1, ids[:start], ids[start:end]) is None
    assert "generation prompt" in oracle.run_fault(1, ids[: start - 1], ids[start - 1 : end])
    assert "stop id" in oracle.run_fault(1, ids[:start], ids[start : end - 1])
    assert "is trained as" in oracle.run_fault(1, ids[:start], ids[end - 1 : end])
    bridged = titofuzz.bridge(model, messages[:2], ids[:end], messages[2:3], tools)
    assert oracle.bridge_fault(1, 3, ids[:end], bridged) is None
    for wrong in bridged[:-1], bridged[:end] + bridged[end + 1 :], bridged[:end] + bridged[end - 1 :]:
        assert "does not append" in oracle.bridge_fault(1, 3, ids[:end], wrong)
