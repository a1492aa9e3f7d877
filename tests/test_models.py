"""The fast path equals transformers, and the probe learns what a template wants."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2 import TemplateError, UndefinedError
from tokenizers import normalizers

import titofuzz
from titofuzz.errors import LoadError
from titofuzz.format.dialect import Support
from titofuzz.models.library import library_environment
from titofuzz.models.template import Template
from titofuzz.properties.mask.loss_mask import library_mask, quick_mask
from titofuzz.strategies import cases

REPLY = "{{- text_of(message.content) -}}"


def assert_same_as_transformers(model, examples):
    @settings(max_examples=examples)
    @given(cases(model, "hostile"))
    def same(case):
        for prompt in (False, True):
            ours = model.render(case, prompt)
            try:
                theirs = model.apply(case, add_generation_prompt=prompt, return_dict=False)
            except Exception as error:
                assert (ours.failure.type, ours.failure.refused) == (type(error).__name__, type(error) is TemplateError)
            else:
                assert ours.ids == theirs
                assert model.decode(theirs) == model.tokenizer.decode(theirs, clean_up_tokenization_spaces=False)

    same()


@pytest.mark.parametrize("name", ["reference", "plain-marks", "chatml", "reasoning"])
def test_built_in_models_give_the_ids_of_transformers(name, template_file):
    assert_same_as_transformers(titofuzz.load_model(f"builtin:{name}"), 25)
    assert_same_as_transformers(titofuzz.load_model(template_file(f"builtin:{name}")), 15)


@pytest.mark.parametrize("name", ["llama2", "mistral-v0.3", "phi3", "deepseek-v3", "llama3.1", "smollm2"])
def test_real_tokenizers_give_the_ids_of_transformers(data, name):
    assert_same_as_transformers(titofuzz.load_model(data / "zoo" / name), 40)


@pytest.mark.parametrize(
    ("ours", "theirs", "is_same"),
    [("Word", "word", True), ("word", "ward", False), ("a b", "a  b", False), ("e\u0301", "\xe9", True)],
)
def test_long_texts_give_the_same_ids_only_if_the_tokenizer_says_so(ours, theirs, is_same):
    tokenizer = titofuzz.load_model("builtin:chatml").tokenizer
    tokenizer.backend_tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    model, filler = titofuzz.Model(tokenizer), " some more text " * 40
    cases = [titofuzz.Case([{"role": "user", "content": filler + it + filler}]) for it in (ours, theirs)]
    assert (model.apply(cases[0]) == model.apply(cases[1])) == is_same
    assert model.gives_same_ids(*map(model.render, cases)) == is_same


def test_the_reference_vocabulary_is_512_entries_and_four_reserved_tokens():
    model = titofuzz.load_model("builtin:reference")
    assert (len(model.tokenizer), len(model.control_ids)) == (516, 4)


@pytest.mark.parametrize(
    "attack",
    [
        "messages.__class__.__name__",
        "messages.append(1)",
        "messages[0].pop('role')",
        "messages[0]['pop']('role')",
        "'{0.__class__.__name__}'.format(messages)",
        "'{0.__class__.__name__}'['format'](messages)",
        "namespace(a=1).__class__.__name__",
        "namespace(a=1)._library()",
        "namespace(a=1)['_Namespace__attrs'].clear()",
        "raise_exception.__globals__.keys()",
    ],
)
def test_the_fast_sandbox_is_as_strict_as_jinjas(template_file, attack):
    model = titofuzz.load_model(template_file("{{ " + attack + " }}"))
    rendered = model.render(titofuzz.Case([{"role": "user", "content": "a"}]))
    assert rendered.failure.type == "SecurityError"


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([], {"arguments": "dict", "calls": Support.SUPPORTED, "reasoning": Support.IGNORED, "switches": ()}),
        ([("arguments if arguments is string else arguments | tojson", "'' + arguments")], {"arguments": "string"}),
        ([(REPLY, "{{ message.thought }}" + REPLY)], {"reasoning": Support.SUPPORTED, "reasoning_field": "thought"}),
        ([("call.function.name | tojson", "(call.id + call.function.name) | tojson")], {"fields_read": {"id"}}),
        (
            [("message in messages", "message in messages[:2] + messages[2:] | sort(attribute='tool_call_id,role')")],
            {"fields_read": {"tool_call_id"}},
        ),
        ([("message.tool_calls or []", "(message.tool_calls or [])[:1]")], {"parallel_calls": Support.PARTIAL}),
        ([("{{- content -}}", "")], {"roles_in_parts": {"system", "user", "assistant", "tool"}}),
        ([("{%- if tools -%}", "{%- if tools | length -%}")], {"needs_tools": True}),
        ([(REPLY, "{{ '!' if loud }}" + REPLY)], {"switches": (("loud", True), ("loud", False))}),
        ([(REPLY, "{{ '!' if tone == 'shrill' }}{{ name }}" + REPLY)], {"switches": (("tone", "shrill"),)}),
    ],
)
def test_the_probe(template_file, edits, expected):
    dialect = titofuzz.load_model(template_file("builtin:chatml", *edits)).dialect
    assert {name: getattr(dialect, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("source", "stops"),
    [
        ("{% for m in messages %}<|{{ m.role }}|>{{ m.content }}</answer><|end|>\n{% endfor %}", ["<|end|>", "<eos>"]),
        ("{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}", ["<|user|>", "<eos>"]),
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}", ["<eos>"]),
    ],
)
def test_stops_are_inferred_for_a_bare_template(template_file, source, stops):
    model = titofuzz.load_model(template_file(source))
    assert model.stops_inferred
    assert [model.token_text(id) for id in model.stop_ids] == stops


def test_a_template_saved_on_windows_renders_the_same(tmp_path, builtin_template, template_file):
    (path := tmp_path / "WINDOWS.JINJA").write_text(builtin_template("chatml"), encoding="utf-8-sig", newline="\r\n")
    case = titofuzz.Case([{"role": "user", "content": "a"}])
    assert (
        titofuzz.load_model(path).render(case).text
        == titofuzz.load_model(template_file("builtin:chatml")).render(case).text
    )


def test_a_template_in_a_gguf_file(tmp_path, builtin_template):
    gguf = pytest.importorskip("gguf")

    def write(name, template):
        writer = gguf.GGUFWriter(tmp_path / name, "llama")
        if template:
            writer.add_chat_template(template)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        return tmp_path / name

    model = titofuzz.load_model(write("chat.gguf", builtin_template("chatml")))
    assert model.stand_in
    assert model.templates["default"].source == builtin_template("chatml")
    with pytest.raises(LoadError, match="has no chat template"):
        titofuzz.load_model(write("base.gguf", None))
    (tmp_path / "cut.gguf").write_bytes((tmp_path / "chat.gguf").read_bytes()[:40])
    with pytest.raises(LoadError, match="not a readable GGUF"):
        titofuzz.load_model(tmp_path / "cut.gguf")


@pytest.mark.parametrize("tokenizer", [None, "builtin:chatml"])
def test_the_quick_mask_is_the_mask_of_transformers(template_file, tokenizer):
    template = template_file("builtin:chatml")
    model = titofuzz.load_model(titofuzz.ModelSpec("m", tokenizer or template, template=template))

    @settings(max_examples=40)
    @given(cases(model, "hostile"))
    def same(case):
        assert quick_mask(model, model.render(case)) == library_mask(model, model.render(case))

    same()


@pytest.mark.parametrize(
    "source",
    [
        "{% set x = 1 %}{% macro m(a, b=2) %}{{ a }}{{ b }}{{ x }}{% endmacro %}{{ m(0) }}{{ m(b=3, a=4) }}{{ m() }}",
        "{% macro m() %}{{ varargs }}{{ kwargs }}{{ caller() }}{% endmacro %}{% call m(1, k=2) %}c{% endcall %}",
        "{% set x = 1 %}{% block b %}{{ x }}{% endblock %}{% for m in messages %}{% set y = 2 %}{{ y }}{% endfor %}",
        "{% set ns = namespace(a=1) %}{% set ns.b = [2] %}{{ ns.a }}{{ ns['b'] }}{{ ns.c is defined }}{{ ns }}",
        "{% for k in [[1, [2]]] recursive %}{{ loop(k) if k is iterable else k }}{% endfor %}",
        "{{ messages[0].get('x', 3) }}{{ messages[0].role.upper() }}{{ messages[0].items() | list }}{{ messages.get }}",
        "{% macro m() %}{{ late }}{% endmacro %}{% set late = 5 %}{{ m() }}{% if 1 %}{% set z = 1 %}{% endif %}{{ z }}",
    ],
)
def test_the_short_cuts_change_no_output(template_file, source):
    model, case = titofuzz.load_model(template_file(source)), titofuzz.Case([{"role": "user", "content": "a"}])
    assert model.render(case).text == model.apply(case, tokenize=False) != ""


OPERANDS = ["absent", "none", "' a '", "0", "[]", "m", "m.role", "m.absent", "m['absent']", "m['items']", "m.items"]
OPERANDS += [
    "m.absent.deeper",
    "{'k': absent}.k",
    "ns.a",
    "ns.absent",
    "ns._p",
    "loop.first",
    "loop.revindex0",
    "m.get",
]
SHAPES = ["{0} is defined", "{0} is undefined", "{0} is string", "{0} is none", "{0} is true", "{0} is false"]
SHAPES += ["not {0}", "{0} and {1}", "{0} or {1}", "{0} == {1}", "{0} in {1}", "{0} not in {1}", "{0} < {1}"]
SHAPES += ["{0} ~ {1}", "{0} | trim", "{0}.strip({1})", "{0}.get({1})", "{0}.role", "1 if {0} else 2"]
LOOPS = [
    "messages",
    "m0.items()",
    "'ab'",
    "range(70)",
    "messages | select",
    "messages if m.role == 'user'",
    "absent",
    "3",
]
expressions = st.recursive(
    st.sampled_from(OPERANDS),
    lambda inner: st.builds(lambda shape, *parts: f"({shape.format(*parts)})", st.sampled_from(SHAPES), inner, inner),
    max_leaves=4,
)


@settings(max_examples=150)
@given(expressions, expressions, st.sampled_from(LOOPS), st.sampled_from(["loop.index", "loop.nextitem", "k"]))
def test_drawn_templates_render_as_in_jinja(condition, value, items, inner):
    source = (
        "{% set ns = namespace(a=1) %}{% set m0 = messages[0] %}"
        f"{{% for m in {items} %}}{{% if {condition} %}}{{% set ns.a = {value} %}}{{% endif %}}"
        f"{{% for k in [loop.last] %}}{{{{ {inner} }}}}{{% endfor %}}{{{{ ns.a is callable or ns.a }}}}{{% endfor %}}"
    )
    variables = {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": ""}]}

    def outcome(render):
        try:
            return re.sub("0x[0-9a-f]+", "", "".join(render(variables)))
        except Exception as error:
            return type(error), str(error) if isinstance(
                error, UndefinedError
            ) and "ns." not in condition + value else ""

    assert outcome(Template(source).chunks) == outcome(library_environment().from_string(source).generate)
