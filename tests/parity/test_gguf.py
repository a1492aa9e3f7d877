"""GGUF files, written by the gguf package."""

import struct
from dataclasses import replace

import gguf
import pytest

from titofuzz import load_model
from titofuzz.engine.diff.config import compare_configs
from titofuzz.engine.diff.pair import load_pair
from titofuzz.errors import LoadError
from titofuzz.models.gguf_file import read_gguf
from titofuzz.models.sources import expand, resolve

TEXT = "<|im_start|>user\nHello,  wörld 中 1234<|im_end|>\n"


@pytest.fixture(scope="module")
def tokenizer():
    return load_model("builtin:chatml").tokenizer


def retyped(token, kind):
    return lambda metadata: metadata["token_type"].__setitem__(metadata["tokens"].index(token), kind)


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_metadata_is_read_as_the_gguf_package_reads_it(order, tokenizer, export):
    path = export(tokenizer, endianess=order)
    theirs = {name: it.contents() for name, it in gguf.GGUFReader(path).fields.items() if not name.startswith("GGUF.")}
    assert read_gguf(path).metadata == theirs


def test_the_vocabulary_is_the_files_own(tokenizer, export):
    model = load_model(export(tokenizer))
    assert not model.stand_in
    assert model.encode(TEXT) == tokenizer.encode(TEXT, add_special_tokens=False)
    assert model.decode(model.encode(TEXT)) == TEXT
    scope = {}
    exec(model.origin.script, scope)
    assert (scope["tokenizer"].encode(TEXT), scope["tokenizer"].chat_template) == (
        model.encode(TEXT),
        tokenizer.chat_template,
    )


def test_a_sentencepiece_vocabulary(data, export):
    original = load_model(data / "zoo/llama2").tokenizer
    model, text = load_model(export(original)), "Hello, wörld 🦙\n1234 unbelievably"
    assert model.tokenizer.encode(text) == original.encode(text)
    assert model.decode(model.encode(text)) == text


@pytest.mark.parametrize("flag", [True, False])
def test_the_bos_flag(flag, tokenizer, export):
    path = export(tokenizer, edit=lambda it: it.update(add_bos_token=flag, bos_token_id=tokenizer.eos_token_id))
    assert load_model(path).adds_bos is flag


@pytest.mark.parametrize(("key", "status"), [(None, "broken"), ("eot_token_id", "holds"), ("eom_token_id", "holds")])
def test_generation_stops_on_what_the_file_says(key, status, tokenizer, export, search):
    ids = {"eos_token_id": tokenizer.convert_tokens_to_ids("a")} | ({key: tokenizer.eos_token_id} if key else {})
    model = load_model(export(tokenizer, edit=lambda it: it.update(ids)))
    assert model.stop_ids == list(ids.values())
    if not key:
        assert search(model.spec.source, "stop-token", examples=20)["stop-token"].status == status


def test_diff_shows_what_an_export_changed(tokenizer, export, cli):
    def spoil(metadata):
        retyped("<|im_start|>", 1)(metadata)
        metadata.update(add_bos_token=True, bos_token_id=0, eos_token_id=metadata["tokens"].index("a"))

    # An unknown rule for splitting words is the original's, and so no difference.
    same = export(tokenizer, "same.gguf", lambda it: it.update(pre="unheard-of"))
    assert cli("diff", "builtin:chatml", same, "--examples", 1).returncode == 0
    done = cli("diff", "builtin:chatml", export(tokenizer, edit=spoil), "--examples", 1, "--only", "ids", "config")
    assert done.returncode == 1
    assert "now stops on a" in done.stdout
    assert "config/added-tokens" in done.stdout
    assert "ids/control-tokens" in done.stdout


def test_llama_cpp_may_know_a_stop_that_the_file_does_not_list(tokenizer, export):
    original = replace(resolve("builtin:chatml"), stop_tokens=["<|im_end|>", "<|im_start|>"])
    result = compare_configs(load_pair(original, resolve(str(export(tokenizer))), None, load_model), "pair")
    assert (result.status, "does not list <|im_start|>" in result.reason) == ("unchecked", True)


def test_a_split_model_is_read_from_its_first_file(tokenizer, export, tmp_path):
    second = export(tokenizer, "m-00002-of-00002.gguf", lambda it: it.clear() or it.update(template=None))
    with pytest.raises(LoadError, match=r"m-00001-of-00002\.gguf is missing"):
        load_model(second)
    first = export(tokenizer, "m-00001-of-00002.gguf")
    assert load_model(second).tokenizer.chat_template == tokenizer.chat_template
    assert [it.source for it in expand(str(tmp_path))] == [str(first)]


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda it: it.update(eos_token_id=10**6), "its EOS id, 1000000, is not among"),
        (lambda it: it["token_type"].pop(), "not as long as the vocabulary"),
        (lambda it: it.update(tokens="abc"), "wrong type"),
        (lambda it: it["merges"].append("no such"), "does not load"),
        (lambda it: it.update(template=None), "has no chat template"),
    ],
)
def test_wrong_metadata_is_named(edit, complaint, tokenizer, export):
    with pytest.raises(LoadError, match=complaint):
        load_model(export(tokenizer, edit=edit))


def test_a_damaged_file_is_refused(tokenizer, export):
    path = export(tokenizer)
    whole = path.read_bytes()
    endless = whole[:24] + struct.pack("<Q1sIIQ", 1, b"k", 9, 8, 2**60)
    cuts = [whole[:size] for size in (0, 3, 20, 40, len(whole) // 2, len(whole) - 1)]
    for damaged in (*cuts, endless, b"GGML" + whole[4:], whole[:24] + b"\xff" * 99):
        path.write_bytes(damaged)
        with pytest.raises(LoadError, match="not a readable GGUF file"):
            load_model(path)
