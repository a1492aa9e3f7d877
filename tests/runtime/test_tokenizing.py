import sys
from random import Random
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from titofuzz.runtime.tokenizing import Fastokens, Pipeline, Words

PIECES = [*"abc19.,'>\n\t\r\x04\u00a0\u0301é漢▁", " ", " ", " ", " ", "  ", "the", "It's", "</", "слово", "👩‍🔬", "'ll"]


def assert_exact(backend, extra=()):
    random, words = Random(0), Words(Pipeline(backend))
    for _ in range(150):
        text = "".join(random.choices([*PIECES, *extra], k=random.randrange(150)))
        assert words.encode(text) == backend.encode(text, add_special_tokens=False).ids, text
    return words


@pytest.mark.parametrize("name", ["builtin:chatml", "smollm2", "llama2", "phi3"])
def test_words_give_the_tokenizers_ids(model_of, name):
    model = model_of(name)
    words = assert_exact(model.tokenizer.backend_tokenizer, list(model.control_ids)[:4] + list(model.control_ids)[-3:])
    assert words._known, "no word was looked up"


@pytest.mark.parametrize(
    ("normalizer", "pre_tokenizer"),
    [
        (None, None),
        (normalizers.Sequence([normalizers.NFKC(), normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]), None),
        (normalizers.Strip(), pre_tokenizers.ByteLevel(add_prefix_space=True)),
        (None, pre_tokenizers.FixedLength(7)),
    ],
)
def test_pipelines_in_which_a_space_does_not_part_words(normalizer, pre_tokenizer):
    backend, random = Tokenizer(models.BPE()), Random(1)
    for stage, value in (("normalizer", normalizer), ("pre_tokenizer", pre_tokenizer)):
        if value is not None:
            setattr(backend, stage, value)
    texts = ["".join(random.choices(PIECES, k=60)) for _ in range(200)]
    backend.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=150, show_progress=False))
    assert_exact(backend)


def test_fastokens_gives_the_tokenizers_ids(model_of):
    pytest.importorskip("fastokens")
    backend, random = model_of("phi3").tokenizer.backend_tokenizer, Random(0)
    fast = Fastokens(Pipeline(backend))
    for _ in range(400):
        text = "".join(random.choices(PIECES, k=30))
        assert fast.encode(text) == backend.encode(text, add_special_tokens=False).ids


def test_fastokens_is_retired_by_one_wrong_result(model_of, monkeypatch):
    pipeline = Pipeline(model_of("builtin:chatml").tokenizer.backend_tokenizer)
    library = SimpleNamespace(encode=lambda text: SimpleNamespace(ids=pipeline.encode(text.replace("ø", "o"))))
    monkeypatch.setitem(
        sys.modules, "fastokens", SimpleNamespace(Tokenizer=SimpleNamespace(from_json_str=lambda _: library))
    )
    fast = Fastokens(pipeline)
    assert all(fast.encode(f"text {number}") == pipeline.encode(f"text {number}") for number in range(300))
    assert fast.encode("Tromsø") is None
    assert fast.encode("text") is None
