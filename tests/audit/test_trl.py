"""`--mask trl`, and the objects of `datasets` and TRL."""

import pytest

import titofuzz
from titofuzz.data.messages import make_call, say
from titofuzz.subjects.trl_mask import trl_mask

CHAT = [say("user", "a?"), say("assistant", "b"), say("user", "c?"), say("assistant", "d")]


def test_an_audit_for_trl_names_what_trl_does_not_read(model_of, monkeypatch):
    monkeypatch.setattr("titofuzz.subjects.masks.load_trl", lambda: None)
    rows = [
        {"messages": CHAT},
        {"messages": [CHAT[0], CHAT[1] | {"weight": 0}, *CHAT[2:]]},
        {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
    ]
    report = titofuzz.audit(titofuzz.ModelSpec("chatml", "builtin:chatml", mask="trl"), rows, properties="rows")
    assert {it.kind: it.rows for _, it in report.findings("error")} == {"trl-ignores": [2, 3]}


@pytest.mark.torch
def test_trls_mask_is_tested(model_of, search):
    pytest.importorskip("trl")
    assert trl_mask(model_of().tokenizer, CHAT, None) == titofuzz.assistant_mask(model_of(), CHAT)
    assert search("builtin:chatml", "mask", examples=5, mask="trl")["mask"].status == "holds"
    # It has no generation tags, and TRL has no patched template for it.
    findings = search("builtin:plain-marks", "mask", examples=5, mask="trl")["mask"].findings
    assert {it.kind for it in findings} == {"mask-raised"}


@pytest.mark.torch
def test_a_dataset_a_pack_and_a_batch(hits, model_of):
    datasets, trl = pytest.importorskip("datasets"), pytest.importorskip("trl")
    rows = [{"messages": [CHAT[0], say("assistant", "", tool_calls=[make_call("f", {key: 1})])]} for key in "xy"]
    assert hits(datasets.Dataset.from_list(rows)) == {("arrow-nulls", "error"): [1, 2]}
    assert hits(datasets.Dataset.from_list(rows, on_mixed_types="use_json")) == {}
    ids, mask = titofuzz.assistant_mask(model_of(), CHAT)
    labels = [id if bit else -100 for id, bit in zip(ids, mask, strict=True)]
    for last, expected in ((labels[-1], {}), (-100, {("stop-not-trained", "error"): [1]})):
        prepared = datasets.Dataset.from_dict({"input_ids": [ids] * 2, "labels": [[*labels[:-1], last], labels]})
        packed = trl.pack_dataset(prepared, 999)
        collate = trl.trainer.sft_trainer.DataCollatorForLanguageModeling(0, pad_to_multiple_of=64)
        assert [hits(it) for it in (prepared, packed, collate(list(prepared)), collate(list(packed)))] == [expected] * 4
