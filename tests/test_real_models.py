"""Verdicts on real tokenizers and templates, against what is publicly known about them."""

from functools import partial

import pytest

import titofuzz
from titofuzz.data.messages import make_call, say


def kinds(result, *severities):
    return {finding.kind for finding in result.findings if finding.severity in severities}


def test_qwen3_breaks_the_tool_prefix_on_line_44(search, data):
    results = search(data / "zoo/qwen3", "tool-prefix", "turn-prefix")
    (finding,) = results["tool-prefix"].findings
    assert (finding.severity, finding.blame.line) == ("error", 44)
    assert [message["role"] for message in finding.case.messages] == ["user", "assistant", "tool"]
    assert results["turn-prefix"].status == "holds"
    assert kinds(results["turn-prefix"], "note") == {"old-reasoning"}


@pytest.mark.parametrize(
    ("model", "template", "status"),
    [
        ("qwen2.5", None, "holds"),
        ("llama3.1", None, "holds"),
        ("gpt-oss", None, "holds"),
        ("qwen3", "trl/qwen3_training.jinja", "holds"),
        ("smollm2", None, "not-applicable"),
    ],
)
def test_others_keep_it(search, data, model, template, status):
    template = template and str(data / "templates" / template)
    assert search(data / "zoo" / model, "tool-prefix", template=template)["tool-prefix"].status == status


@pytest.mark.parametrize(
    ("model", "template", "property", "kind", "severity"),
    [
        ("qwen3", "trl/qwen3_training", "lossless", "part-lost", "warning"),
        ("gpt-oss", "trl/gptoss", "lossless", "vanishes", "error"),
        ("llama3.1", "trl/llama3_1_training", "renders", "shape-refused", "warning"),
        (None, "trl/glm4moe", "lossless", "type-collision", "warning"),
        (None, "trl/glm4moe", "stop-token", "stop-is-next-header", "warning"),
        ("qwen2.5", "trl/qwen2_5_training", "prompt-prefix", "rare-seam", "warning"),
        ("qwen2.5", "trl/qwen2_5", "unforgeable", "control-token-turn", "warning"),
        ("smollm2", "trl/smollm2", "tokenizer-config", "loader-disagrees", "warning"),
        ("mistral-v0.3", "trl/mistral_7b_v0_3", "tokenizer-config", "bos-added-again", "warning"),
        (None, "hub/google-gemma-4-E4B-it", "tool-prefix", "history-rewritten", "error"),
        (None, "hub/moonshotai-Kimi-K2-Instruct-0905", "lossless", "name-only-in-id", "error"),
    ],
)
def test_known_faults_are_found(search, data, model, template, property, kind, severity):
    template = str(data / "templates" / f"{template}.jinja")
    run = partial(search, until=lambda it: (it.kind, it.severity) == (kind, severity))
    result = run(data / "zoo" / model, property, template=template) if model else run(template, property)
    assert kind in kinds(result[property], severity)


@pytest.mark.parametrize(
    "template",
    [
        "trl/qwen2_5_training",
        "trl/glm4_7",  # Stops on the next header, also after reasoning.
        "trl/deepseekv4_1_flash",  # Keeps a tool loop's reasoning only with a tool list.
        "trl/muse_glimmer_v2",  # Rewrites phrases of its own in the system text.
    ],
)
def test_deliberate_formats_raise_no_error(search, data, template):
    results = search(
        data / "templates" / f"{template}.jinja", "injectivity", "round-trip", "prefix", "mask", "stop-token", "format"
    )
    assert [it.id for result in results.values() for it in result.findings if it.severity == "error"] == []


def test_the_published_qwen3_ids(data):
    call = make_call("add", {"a": 2, "b": 2})
    case = titofuzz.Case([say("user", "What is 2+2."), say("assistant", "", tool_calls=[call]), say("tool", "4")])
    ids = titofuzz.load_model(data / "zoo/qwen3").render(case).ids
    published = """151644 872 198 3838 374 220 17 10 17 13 151645 198 151644 77091 198 151657 198 4913 606 788 330 718
        497 330 16370 788 5212 64 788 220 17 11 330 65 788 220 17 11248 151658 151645 198 151644 872 198 151665 198 19
        198 151666 151645 198"""
    assert ids == [int(id) for id in published.split()]
