"""check --weights"""

import json
import shutil
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache
from safetensors import safe_open
from safetensors.numpy import save_file

from titofuzz import load_model
from titofuzz.models.sources import local_path

INPUT, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(local_path("builtin:chatml"), tmp_path / "model")


@pytest.fixture(scope="module")
def ids():
    return load_model("builtin:chatml").control_ids


def trained(seed=0):
    return np.random.default_rng(seed).normal(0.01, 0.05, (640, 48))


def check(search, folder, tensors=None, dtype=ml_dtypes.bfloat16):
    if tensors:
        save_file({name: it.astype(dtype) for name, it in tensors.items()}, folder / "model.safetensors")
    result = search(folder, "tokenizer-config", examples=20, weights=True)["tokenizer-config"]
    return replace(result, findings=[it for it in result.findings if it.kind.startswith("untrained")])


def test_trained_rows_hold_although_unused_ones_are_zero(search, folder):
    rows = trained()
    rows[600:] = 0
    result = check(search, folder, {INPUT: rows})
    assert result.asserted and not result.findings


def test_a_mean_row_under_tied_embeddings_cannot_stop(search, folder, ids):
    rows = trained()
    rows[ids["<|im_end|>"]] = np.delete(rows, ids["<|im_end|>"], axis=0).mean(axis=0)
    (finding,) = check(search, folder, {INPUT: rows}).findings
    assert (finding.kind, finding.severity) == ("untrained-stop", "error")
    assert "<|im_end|>" in finding.details[0]
    assert "1/640" in finding.details[0]


@pytest.mark.parametrize(("dtype", "words"), [(np.float16, "is zero"), (np.float32, "equals that of")])
def test_a_zero_or_copied_row(search, folder, ids, dtype, words):
    rows = trained()
    rows[ids["<call>"]] = 0 if words == "is zero" else rows[7]
    (finding,) = check(search, folder, {INPUT: rows, OUTPUT: trained(1)}, dtype).findings
    assert finding.kind == "untrained-token"
    assert finding.details[0].startswith(f"<call> ({ids['<call>']}) {words}")


def test_only_the_shards_with_embeddings_are_read(search, folder, ids):
    head = trained(1)
    head[ids["<|im_end|>"]] = 0
    for shard, tensors in {"a.safetensors": {INPUT: trained()}, "c.safetensors": {OUTPUT: head}}.items():
        save_file(tensors, folder / shard)
    places = {INPUT: "a.safetensors", "model.layers.0.mlp.weight": "absent.safetensors", OUTPUT: "c.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert OUTPUT in check(search, folder).findings[0].details[0]


def test_weights_that_cannot_be_read_leave_the_cell_unchecked(search, folder):
    assert "no token embeddings" in check(search, folder).reason
    assert "quantized" in check(search, folder, {INPUT: trained()}, np.int8).reason
    (folder / "model.safetensors").write_bytes(b"version https://git-lfs")
    assert "Git LFS pointer" in check(search, folder).reason
    (folder / "model.safetensors").write_bytes(b"cut short")
    result = check(search, folder)
    assert (result.status, "damaged" in result.reason) == ("unchecked", True)


def test_real_embeddings_are_trained_until_a_mean_row_replaces_one(search, data, tmp_path):
    checkpoint = try_to_load_from_cache("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    if not isinstance(checkpoint, str):
        pytest.skip("the hub cache lacks the weights of SmolLM2")
    folder = shutil.copytree(data / "zoo" / "smollm2", tmp_path / "real")
    with safe_open(checkpoint, "np") as file:
        rows = file.get_tensor(INPUT).astype(np.float32)
    before = {it.kind for it in check(search, folder, {INPUT: rows}).findings}
    rows[2] = rows.mean(axis=0)
    after = {it.kind for it in check(search, folder, {INPUT: rows}).findings}
    assert (after - before, "untrained-token" in before) == ({"untrained-stop"}, False)
