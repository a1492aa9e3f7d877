import hashlib
import json
import random
from dataclasses import asdict, replace

from titofuzz.data.fixed_cases import FIXED_CASES, MASK_CASES
from titofuzz.engine.fingerprints import fingerprints_of
from titofuzz.models.loading import load_model


def changed(old, new):
    return {name for name in old | new if old.get(name) != new.get(name)}


def test_the_conversations_never_change():
    """Reports of earlier releases are compared by name. To add one, update this; to alter one, rename it too."""
    text = json.dumps({name: asdict(case) for name, case in (FIXED_CASES | MASK_CASES).items()})
    assert hashlib.sha256(text.encode()).hexdigest()[:12] == "33f368b8958b"


def test_they_are_small_and_owe_nothing_to_the_dialect():
    model = load_model("builtin:chatml")
    before = fingerprints_of(model)
    model.dialect = replace(model.dialect, arguments="string", content_beside_calls="null")
    assert fingerprints_of(model) == before
    assert len(json.dumps(before)) < 1200


def test_a_library_that_passes_other_input_to_the_template_shows(monkeypatch, template_file):
    model = load_model(template_file("{% for m in messages %}{{ m.content }}{% endfor %}"))
    before, real = fingerprints_of(model), model.tokenizer.apply_chat_template

    def filling_in(messages, **options):
        return real([it | {"content": "-"} if it.get("content", "") is None else it for it in messages], **options)

    monkeypatch.setattr(model.tokenizer, "apply_chat_template", filling_in)
    assert changed(before, fingerprints_of(model)) == {
        "null-reply",
        "call/null-content/object-args",
        "call/null-content/string-args",
    }


def test_an_edit_shows_only_where_it_acts(template_file):
    def of(*edits):
        return fingerprints_of(load_model(template_file("builtin:chatml", *edits)))

    stop, tag = "{{- '<|im_end|>' -}}", "{%- endgeneration -%}"
    assert changed(of(), of((f"{stop}\n        {tag}", tag + stop))) == set(MASK_CASES)
    # A new marker renumbers the stand-in vocabulary.
    assert changed(of(), of(("{%- if tools -%}", "{%- if tools == [] -%}<|a|>{%- elif tools -%}"))) == {"no-tools"}


def test_refusals_crashes_and_chance(template_file):
    source = "{% if tools %}{{ raise_exception('no') }}{% endif %}{{ range(9999) | random }}"
    model = load_model(template_file(source + "{% for m in messages %}{{ m.content + '.' }}{% endfor %}"))
    state, first = random.getstate(), fingerprints_of(model)
    assert random.getstate() == state
    assert (first["tools"], first["parts"]) == ("refused", "crashed")
    random.random()
    assert fingerprints_of(model) == first
