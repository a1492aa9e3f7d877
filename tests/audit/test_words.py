"""The short cuts of `text-roundtrip`, against encoding and decoding the whole text."""

import json
import random
import shutil

import pytest

import titofuzz
from titofuzz.audit.dataset.words import KnownWords
from titofuzz.models.sources import local_path

PIECES = "he,in,a b,Zed,--,e,\u0301,é,ﬁ, ,  ,\n,\t,\r,{,<|im_end|>,<0x41>,7".split(",")  # noqa: SIM905


def replacing(old, new):
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def share_an_id(file):
    vocabulary = file["model"]["vocab"]
    vocabulary["he"] = vocabulary["in"]


def split_off(behavior):
    def edit(file):
        split = {"type": "Split", "pattern": {"String": "--"}, "behavior": behavior, "invert": False}
        file["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, file["pre_tokenizer"]]}

    return edit


def strip_after_controls(file):
    for token in file["added_tokens"]:
        token["rstrip"] = True


def lose_a_letter(file):
    vocabulary = file["model"]["vocab"]
    vocabulary["ZZZZ"] = vocabulary.pop("Z")


@pytest.mark.parametrize(
    ("edit", "is_quick"),
    [
        (lambda _: None, True),
        (lambda it: it.update(normalizer={"type": "NFKC"}), True),
        (strip_after_controls, True),
        (split_off("Isolated"), True),
        (split_off("Removed"), False),
        (lambda it: it.update(normalizer=replacing("Zed", "Z")), False),
        (lambda it: it.update(decoder={"type": "Sequence", "decoders": [it["decoder"], replacing("he", "")]}), False),
        (share_an_id, False),
        (lose_a_letter, False),
    ],
)
def test_no_text_is_vouched_for_that_does_not_come_back(tmp_path, edit, is_quick):
    folder = shutil.copytree(local_path("builtin:chatml"), tmp_path / "model")
    file = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    edit(file)
    (folder / "tokenizer.json").write_text(json.dumps(file))
    model = titofuzz.load_model(folder)
    tokenizer, words, chance = model.tokenizer, KnownWords(model), random.Random(0)
    texts = ["".join(chance.choices(PIECES, k=chance.randint(1, 8))) for _ in range(300)]
    sound = {it for it in texts if tokenizer.decode(tokenizer.encode(it, add_special_tokens=False)) == it}
    assert set(filter(words.vouches_for, texts)) == (sound if is_quick else set())
    assert set(filter(words.knows, texts)) <= sound
    assert is_quick or len(sound) < len(set(texts))
