"""Faults in a tokenizer or its configuration, under a sound template."""

import json
import shutil

import pytest

from titofuzz import Model, Trial, load_model, violations
from titofuzz.models.sources import local_path
from titofuzz.properties import select_properties
from titofuzz.strategies.ladder import conversation


@pytest.fixture
def altered(tmp_path):
    """A copy of the built-in ChatML model, with top-level keys of its JSON files replaced."""

    def make(prefix="", **files):
        folder = shutil.copytree(local_path("builtin:chatml"), tmp_path / "model")
        for name, changes in files.items():
            path = folder / f"{name}.json"
            path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))
        template = folder / "chat_template.jinja"
        template.write_text(prefix + template.read_text())
        return folder

    return make


def kinds(result):
    return {finding.kind: finding.severity for finding in result.findings}


@pytest.mark.parametrize(
    ("normalizer", "expected"),
    [
        (None, {}),
        ({"type": "NFC"}, {"normalized": "note"}),
        ({"type": "Replace", "pattern": {"String": "\x04"}, "content": ""}, {"decodes-differently": "warning"}),
        ({"type": "Replace", "pattern": {"String": "é"}, "content": "e"}, {"decodes-differently": "error"}),
    ],
)
def test_text_roundtrip(search, altered, normalizer, expected):
    folder = altered(tokenizer={"normalizer": normalizer})
    assert kinds(search(folder, "text-roundtrip")["text-roundtrip"]) == expected


def test_a_bare_template_has_no_text_roundtrip_to_pass(search, template_file):
    assert search(template_file("builtin:chatml"), "text-roundtrip")["text-roundtrip"].status == "not-applicable"


@pytest.mark.parametrize(
    ("prefix", "config", "expected"),
    [
        ("", {}, {}),
        ("", {"pad_token": "<|im_end|>"}, {"pad-is-stop": "warning"}),
        ("{{ bos_token }}", {"bos_token": "<call>"}, {}),
        ("{{ bos_token }}{{ bos_token }}", {"bos_token": "<call>"}, {"double-bos": "error"}),
    ],
)
def test_tokenizer_config(search, altered, prefix, config, expected):
    folder = altered(prefix, tokenizer_config=config)
    assert kinds(search(folder, "tokenizer-config")["tokenizer-config"]) == expected | {"markup-skipped": "warning"}


def added_tokens(**changes):
    """Those of the built-in model, with the call tags as ordinary tokens, and further flags on every token."""
    tokens = json.loads((local_path("builtin:chatml") / "tokenizer.json").read_text())["added_tokens"]
    return {"added_tokens": [it | {"special": "call" not in it["content"]} | changes for it in tokens]}


def test_a_control_token_that_a_name_spells_is_no_markup_of_the_template(altered):
    model = load_model(altered(tokenizer=added_tokens()))
    case = conversation("uc").rename(("messages", 1, "tool_calls", 0, "function", "arguments", "x"), "<|im_start|>")
    assert violations("tokenizer-config", model, case) == []


TRUNCATION = {"direction": "Right", "max_length": 512, "strategy": "LongestFirst", "stride": 0}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, {}),
        ({"generation_config": {"eos_token_id": 0}}, {"generation-config-stop": "error"}),
        ({"config": {"eos_token_id": 0}}, {"model-config-stop": "warning"}),
        ({"tokenizer": {"truncation": TRUNCATION}}, {"saved-state": "warning"}),
        ({"tokenizer_config": {"eos_token": "<|im_start|>"}}, {"eos-unused": "note"}),
    ],
)
def test_each_file_is_right_alone(search, altered, files, expected):
    folder = altered(**files | {"tokenizer": added_tokens() | files.get("tokenizer", {})})
    assert kinds(search(folder, "tokenizer-config", examples=20)["tokenizer-config"]) == expected


def test_a_chat_without_the_bos_that_every_text_gets(search, altered):
    id = next(it["id"] for it in added_tokens()["added_tokens"] if it["content"] == "<call>")
    adds_bos = {"type": "BertProcessing", "cls": ["<call>", id], "sep": ["<call>", id]}
    folder = altered(tokenizer={"post_processor": adds_bos}, tokenizer_config={"bos_token": "<call>"})
    assert "bos-missing" in kinds(search(folder, "tokenizer-config", examples=1)["tokenizer-config"])


def test_tokens_that_strip_whitespace(search, altered):
    folder = altered(tokenizer=added_tokens(lstrip=True))
    assert kinds(search(folder, "text-roundtrip", examples=20)["text-roundtrip"]) == {"absorbed": "note"}


def test_a_library_mask_that_truncation_spoils(search, monkeypatch):
    apply = Model.apply

    def forgetful(model, case, **options):
        output = apply(model, case, **options)
        return dict(output, assistant_masks=[0] * options["max_length"]) if "truncation" in options else output

    assert "truncated-mask" not in kinds(search("builtin:reference", "mask", examples=1)["mask"])
    monkeypatch.setattr(Model, "apply", forgetful)
    trial = Trial(load_model("builtin:reference"), conversation("ua"), thorough=True)
    assert "truncated-mask" in {it.fault.kind for it in select_properties(["mask"])[0].outcomes(trial) if it}


def test_a_script_passes_once_the_configuration_is_mended(search, altered):
    folder = altered(generation_config={"eos_token_id": 0}, tokenizer_config={"eos_token": None})
    finding = next(it for it in search(folder, "stop-token")["stop-token"].findings if it.kind == "stop-undeclared")
    with pytest.raises(AssertionError):
        exec(finding.script, {})
    shutil.copy(local_path("builtin:chatml") / "generation_config.json", folder)
    exec(finding.script, {})
