"""Faults in a tokenizer or its configuration, under a sound template."""

import json
import shutil

import pytest

from titofuzz.models.sources import local_path


@pytest.fixture
def altered(tmp_path):
    """A copy of the built-in ChatML model, with top-level keys of its JSON files replaced."""

    def make(prefix="", **files):
        folder = shutil.copytree(local_path("builtin:chatml"), tmp_path / "model")
        for name, changes in files.items():
            path = folder / f"{name}.json"
            path.write_text(json.dumps(json.loads(path.read_text()) | changes))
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
    assert kinds(search(folder, "tokenizer-config")["tokenizer-config"]) == expected


def test_a_script_passes_once_the_configuration_is_mended(search, altered):
    folder = altered(generation_config={"eos_token_id": 0}, tokenizer_config={"eos_token": None})
    finding = next(it for it in search(folder, "stop-token")["stop-token"].findings if it.kind == "stop-undeclared")
    with pytest.raises(AssertionError):
        exec(finding.script, {})
    shutil.copy(local_path("builtin:chatml") / "generation_config.json", folder)
    exec(finding.script, {})
