"""Rows with images, on a small model that has a real processor."""

import io
import json
import shutil

import pytest

import titofuzz
from titofuzz.audit.auditor import Auditor, Brief
from titofuzz.audit.files.rows import Row
from titofuzz.audit.repairing import repair_row
from titofuzz.data.messages import as_parts, say
from titofuzz.models.processor import processor_of
from titofuzz.models.sources import local_path
from titofuzz.runtime.processors import with_image_ids
from titofuzz.runtime.rollout import Rollout

Image = pytest.importorskip("PIL.Image")

TEMPLATE = """{%- for message in messages -%}
{{- '<|im_start|>' + message.role + '\n' -}}
{%- for part in ([{'text': message.content}] if message.content is string else message.content) -%}
{{- '<|image_pad|>' if part.type == 'image' else part.text -}}
{%- endfor -%}
{{- '<|im_end|>' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\n' if add_generation_prompt else '' -}}"""
PLACEHOLDER = {"type": "image"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its processor makes one token of each 28 by 28 pixels, and would need torch for video."""
    folder = tmp_path_factory.mktemp("vision")
    tokenizer = titofuzz.load_model(local_path("builtin:chatml")).tokenizer
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|image_pad|>", "<|video_pad|>"]})
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    config = {"image_processor_type": "Qwen2VLImageProcessor", "processor_class": "Qwen2VLProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    return folder


def picture(side=112):
    file = io.BytesIO()
    Image.new("RGB", (side, side)).save(file, "PNG")
    return {"bytes": file.getvalue(), "path": None}


def row(*parts, images=1, reply="A cat."):
    return {
        "messages": [say("user", [*parts, *as_parts("What?")]), say("assistant", reply)],
        "images": [picture()] * images,
    }


def real_ids(model, messages, images):
    text = model.tokenizer.apply_chat_template(messages, tokenize=False)
    return processor_of(model)(text=[text], images=[Image.open(io.BytesIO(it["bytes"])) for it in images])["input_ids"][
        0
    ]


def test_each_fault_of_a_row_with_images(hits, folder):
    rows = [
        row(PLACEHOLDER),
        row(PLACEHOLDER | {"image": picture()}, images=0),
        row(PLACEHOLDER, PLACEHOLDER),
        row(*as_parts("<image>")),
        row(reply=[PLACEHOLDER]),
        row(PLACEHOLDER, *as_parts("<|image_pad|>")),
        row({"type": "image_url", "image_url": {"url": "a.png"}}, images=0),
    ]
    assert hits(rows, folder) == {
        ("image-count", "error"): [3, 4],
        ("image-in-loss", "error"): [5],
        ("processor-refuses", "error"): [6],
        ("typed-special-token", "warning"): [6],
        ("image-ignored", "error"): [7],
    }


def test_lengths_and_masks_are_those_of_the_processor(hits, model_of, folder):
    model, example = model_of(folder), row(PLACEHOLDER)
    ids = real_ids(model, example["messages"], example["images"])
    first = ids.index(model.control_ids["<|image_pad|>"])
    kinds = [
        {kind for kind, _ in hits([example], folder, max_length=it)} for it in (len(ids), len(ids) - 1, first + 15)
    ]
    assert kinds == [set(), {"stop-cut"}, {"image-cut", "no-reply-left"}]
    for given in (model, processor_of(model)):
        (sequence,) = titofuzz.show(given, example).sequences
        assert [token.id for token in sequence.tokens] == ids
        assert "".join(token.text for token in sequence.tokens if token.mask) == "A cat.<|im_end|>"


def test_a_helpers_ids_get_their_images_and_no_image_is_trained(model_of, folder):
    model, images = model_of(folder), [picture(), picture(56), picture()]
    parts = [PLACEHOLDER | {"image": it} for it in images]
    messages = [say("user", [parts[0], *as_parts("\n"), parts[1]]), say("assistant", [*as_parts("See"), parts[2]])]
    plain = model.tokenizer.apply_chat_template(messages, return_dict=False)
    ids, mask = with_image_ids(processor_of(model), messages, plain, [1] * len(plain))
    assert ids == real_ids(model, messages, images)
    assert mask == [int(id != model.control_ids["<|image_pad|>"]) for id in ids]
    with pytest.raises(titofuzz.RemedyError, match="3 image placeholders, and the messages hold 2"):
        with_image_ids(processor_of(model), messages[:1], plain)


def test_the_helpers_take_a_processor(model_of, folder):
    processor, ask = (
        processor_of(model_of(folder)),
        say("user", [PLACEHOLDER | {"image": picture()}, *as_parts("What?")]),
    )
    messages = [ask, say("assistant", "A cat."), ask, say("assistant", "A dog.")]
    ids = real_ids(model_of(folder), messages, [picture()] * 2)
    (first, _), (second, mask) = titofuzz.turn_samples(processor, messages)
    assert titofuzz.encode(processor, messages) == titofuzz.assistant_mask(processor, messages)[0] == second == ids
    assert titofuzz.bridge(processor, messages[:2], first, [ask]) == ids[: mask.index(1)]
    with pytest.raises(titofuzz.RemedyError, match="part of an image"):
        titofuzz.assistant_mask(processor, messages, max_length=len(first) + 9)
    with pytest.raises(titofuzz.RemedyError, match="takes no processor"):
        Rollout(processor, [ask])


def test_an_image_in_a_logged_loss(hits, model_of, folder):
    model = model_of(folder)
    prompt, reply = map(
        model.encode, ("<|im_start|>user\na<|im_end|><|im_start|>assistant\n", "<|image_pad|><|im_end|>")
    )
    assert hits([{"prompt_ids": prompt, "completion_ids": reply}], folder) == {("image-trained", "error"): [1]}


def test_a_row_is_unchecked_without_its_processor_or_its_image(model_of, folder, tmp_path):
    (shutil.copytree(folder, tmp_path / "bare") / "preprocessor_config.json").unlink()
    remote = row(PLACEHOLDER) | {"images": ["https://example.invalid/a.png"]}
    for source, example, words in (
        (tmp_path / "bare", row(PLACEHOLDER), "no image processor"),
        (folder, remote, "downloads no"),
    ):
        report = titofuzz.audit(model_of(source), [example], max_length=999)
        assert (report.exit_status(), [it.property for it in report.unchecked()]) == (3, ["images", "truncation"])
        assert words in report.audit.unchecked[0].reason


def test_repair_gives_each_image_a_placeholder(model_of, folder):
    auditor = Auditor(model_of(folder), Brief(model_of(folder).spec))
    for text in ("<image>What?", "What?"):
        given = row() | {"messages": [say("user", text), say("assistant", "A cat.")]}
        assert repair_row(auditor, Row.of(given))[0].value() == row(PLACEHOLDER)


def test_a_processor_with_another_template(hits, search, folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    (other / "chat_template.jinja").unlink()
    config = json.loads((other / "tokenizer_config.json").read_text()) | {"chat_template": TEMPLATE}
    (other / "tokenizer_config.json").write_text(json.dumps(config))
    for template, is_found in ((TEMPLATE + "{# the same #}", False), ("Hi." + TEMPLATE, True)):
        (other / "chat_template.json").write_text(json.dumps({"chat_template": template}))
        kinds = [it.kind for it in search(other, "tokenizer-config", examples=5)["tokenizer-config"].findings]
        assert ("processor-template" in kinds) is is_found
    assert hits([row(PLACEHOLDER)], other) == {("processor-template", "error"): [1]}
