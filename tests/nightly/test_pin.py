"""A baseline pins the ids and masks."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from transformers import PreTrainedTokenizerBase

import titofuzz
from titofuzz.data.baseline import FormatCheck, Pin
from titofuzz.data.spec import Settings
from titofuzz.engine.job import record_of
from titofuzz.engine.pinning import check_format
from titofuzz.models.loading import load_model
from titofuzz.models.sources import resolve

CHECK = "check model -p stop-token --examples 5"
AGAIN = f"{CHECK} --baseline titofuzz-baseline.json"
RENAMED_HEADER = ("message.role + '", "message.role | replace('tool', 'function') + '")
SHORT = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{{ ending }}{% endfor %}"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def pin_of(source, **entry):
    """Gives a function that checks a model against what this one is now."""
    old = record_of(load_model(replace(resolve(str(source)), **entry)))
    pin = Pin(old.vocabulary, old.fingerprints, {name: it.split("\n") for name, it in old.templates.items()})

    def check(source=source, **entry):
        model = load_model(replace(resolve(str(source)), **entry))
        return check_format(model, record_of(model), pin, old.spec.kwargs, Settings(), [])

    return check


def roles(case):
    return [message["role"] for message in case.messages]


def test_a_changed_header_is_red_until_it_is_accepted(inline, model_copy, python, tmp_path):
    template = model_copy("chatml", "model") / "chat_template.jinja"
    inline(CHECK)
    assert "pinned the format of model" in inline("baseline").out
    assert Path("titofuzz-baseline.json").stat().st_size < template.stat().st_size + 3_000
    edit(template, *RENAMED_HEADER)
    report = titofuzz.check("model", properties="stop-token", examples=5, baseline="titofuzz-baseline.json")
    (change,) = [it for it in report.baseline_changes if it.kind == "regressed"]
    assert report.exit_status() == 1 and roles(change.example.case) == ["user", "assistant", "tool"]
    with pytest.raises(AssertionError, match="the ids differ"):
        exec(change.example.script, {})
    Path("zoo.toml").write_text('baseline = "titofuzz-baseline.json"\nmodels.model = "model"')
    tested = python("-m", "pytest", "zoo.toml", "-k", "stop-token", "--titofuzz-examples=5", cwd=tmp_path)
    assert tested.returncode == 1 and '"tool" became "function"' in tested.stdout
    inline("baseline")
    assert inline(AGAIN).status == 0
    edit(template, *RENAMED_HEADER[::-1])
    done = inline(AGAIN)
    assert done.status == 1 and '"function" became "tool"' in done.out


def test_deleted_generation_tags_show_in_the_mask(template_file):
    untagged = template_file("builtin:chatml", ("{%- generation -%}", ""), ("{%- endgeneration -%}", ""))
    (example,) = pin_of(template_file("builtin:chatml"))(untagged).differences
    assert (example.kind, roles(example.case)) == ("only-old-has-tags", ["user", "assistant"])


def test_an_edit_that_no_fixed_conversation_reaches(template_file):
    rare = template_file(SHORT, ("m.content", "'' if 'refund' in m.content | string else m.content"))
    (example,) = pin_of(template_file(SHORT))(rare).differences
    assert example.case.messages == [{"role": "user", "content": "refund"}]


def test_an_edit_that_changes_no_output_is_no_change(template_file):
    source = SHORT + "{{ range(99) | random }}"
    reworded = template_file(source, ("{% for m", "{# <|new|> #}\r\n{%- for turn"), ("m.", "turn."))
    assert pin_of(template_file(source))(reworded) == FormatCheck()


def test_other_keywords_in_the_zoo_entry(template_file):
    check = pin_of(template_file(SHORT), kwargs={"ending": "."})
    assert check(kwargs={"ending": ".", "unread": 1}) == FormatCheck()
    (example,) = check(kwargs={"ending": "!"}).differences
    with pytest.raises(AssertionError, match="the ids differ"):
        exec(example.script, {})


def test_changes_of_the_tokenizer(model_copy):
    file = model_copy("chatml", "model") / "tokenizer.json"
    check, content = pin_of(file.parent), json.loads(file.read_text())

    def check_with(**keys):
        file.write_text(json.dumps(content | keys, indent=3))
        return check()

    assert check_with() == FormatCheck()
    (example,) = check_with(normalizer={"type": "NFKC"}).differences
    assert (example.id, example.blame.layer) == ("ids/unicode", "tokenizer")
    last = content["added_tokens"][-1]
    added = last | {"id": last["id"] + 1, "content": "<|fresh|>"}
    (example,) = check_with(added_tokens=[*content["added_tokens"], added]).differences
    assert example.case.messages == [{"role": "user", "content": "<|fresh|>"}]
    vocabulary = content["model"]["vocab"]
    swapped = vocabulary | {"Ā": vocabulary["ā"], "ā": vocabulary["Ā"]}
    assert "vocabulary" in check_with(model=content["model"] | {"vocab": swapped}).remark


def test_a_library_that_gives_other_ids(monkeypatch):
    check, real = pin_of("builtin:chatml"), PreTrainedTokenizerBase.apply_chat_template

    def with_bos(tokenizer, *messages, **options):
        output = real(tokenizer, *messages, **options)
        return [0, *output] if isinstance(output, list) else output

    monkeypatch.setattr(PreTrainedTokenizerBase, "apply_chat_template", with_bos)
    (example,) = check().differences
    assert (example.kind, roles(example.case)) == ("ids", ["user"])


def test_a_pin_that_cannot_be_compared_is_not_green():
    model = load_model("builtin:chatml")
    check = check_format(model, record_of(model), Pin(templates={"default": ["{% if %}"]}), {}, Settings(), [])
    assert "could not be compared" in check.remark
