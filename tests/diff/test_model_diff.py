import json
import re
import shutil
from functools import cache

import pytest

from titofuzz.data.spec import Settings
from titofuzz.engine.diff.pair import load_pair
from titofuzz.engine.diff.search import DiffSearch
from titofuzz.engine.draws import draw_sketches
from titofuzz.models.loading import load_model
from titofuzz.models.sources import local_path, resolve

PLAIN = """{%- macro shown(text) %}{{ text }}{% endmacro -%}
{%- set closing = '<|end|>' -%}
{%- for message in messages -%}
{{- '<|' + message.role + '|>' -}}
{{- shown(message.content) -}}
{%- if message.role == 'assistant' %}{{ closing }}{% else %}{{ '<|over|>' }}{% endif -%}
{%- endfor -%}
{%- if add_generation_prompt %}<|assistant|>{% endif -%}"""
sketches = cache(draw_sketches)


def diff(old, new, host=None):
    pair = load_pair(resolve(str(old)), resolve(str(new)), host and resolve(host), load_model)
    results = DiffSearch(pair, ["ids", "masks", "refusals"], Settings(examples=20)).run(sketches(0, 20), "pair")
    for result in results:
        assert result.status != "unchecked" or result.property == "masks", result.reason
    return {result.property: result for result in results}


def roles(finding):
    return [message["role"] for message in finding.case.messages]


def assert_script_fails(finding):
    assert not re.search(r"(import|from) titofuzz", finding.script)
    with pytest.raises(AssertionError):
        exec(finding.script, {})


def test_a_comment_or_a_marker_that_is_never_written_changes_nothing(template_file):
    edit = ("{%- if tools -%}", "{# <|aaa|> #}{%- if false -%}<|aab|>{%- endif -%}{%- if tools -%}")
    results = diff(template_file("builtin:chatml"), template_file("builtin:chatml", edit))
    assert [result.status for result in results.values()] == ["holds"] * 3
    assert min(result.cases for result in results.values()) > 100


@pytest.mark.parametrize("one_line", [False, True])
def test_each_edit_is_one_finding_even_behind_a_difference_in_every_render(template_file, one_line):
    source = PLAIN.replace("\n", "") if one_line else PLAIN
    edits = [("{%- for", "{{- bos_token -}}{%- for"), ("'<|end|>'", "'<|stop|>'"), ("{{ text }}", "{{ text | trim }}")]
    findings = diff(template_file(source), template_file(source, *edits))["ids"].findings
    assert [roles(it) for it in findings] == [["user"], ["user", "assistant"], ["user"]]
    assert [it.blame.line for it in findings] == ([1, 1, 1] if one_line else [3, 2, 1])
    assert findings[0].case.messages == [{"role": "user", "content": "a"}]
    assert (findings[2].kind, findings[2].tier) == ("whitespace", "hostile")
    assert [strip.tokens[strip.mark - strip.start] for strip in findings[1].strips] == ["<|end|>", "<|stop|>"]


def test_a_script_fails_until_the_edit_is_undone(template_file):
    old, new = template_file(PLAIN), template_file(PLAIN, ("<|assistant|>", "<|assistant|>\n\n"))
    (finding,) = diff(old, new)["ids"].findings
    assert (finding.blame.template, finding.blame.counterpart.template) == ("new", "old")
    assert_script_fails(finding)
    shutil.copy(old, new)
    exec(finding.script, {})


def test_a_branch_that_only_one_side_has_is_found_from_either_side(template_file):
    hidden = "{%- if messages[-1].zone == 'north' %}!{% endif -%}{%- if add_gen"
    plain, odd = template_file(PLAIN), template_file(PLAIN, ("{%- if add_gen", hidden))
    for pair in ((plain, odd), (odd, plain)):
        (finding,) = diff(*pair)["ids"].findings
        assert finding.case.messages[-1]["zone"] == "north"
        assert len(finding.case.messages) <= 2


@pytest.mark.parametrize(
    "output",
    [
        "name | trim",
        "name[:900]",
        "'' if 'refund' in name else name",
        "'' if messages | length > 9 else name",
        "'' if messages | selectattr('tool_calls') | list | length > 2 else name",
    ],
)
def test_an_edit_that_needs_a_rare_branch_and_extreme_input_at_once(template_file, output):
    source = (
        "{% for m in messages %}{{ m.content }}{% endfor %}{% if messages[-1].zone == 'north' %}"
        "{% set name = messages[-1].content or '' %}{% if name is string %}[{{ name }}]{% endif %}{% endif %}"
    )
    assert diff(template_file(source), template_file(source, ("{{ name }}", f"{{{{ {output} }}}}")))["ids"].findings


def test_unrelated_templates_give_only_short_conversations(template_file):
    other = template_file("{% for m in messages %}{{ m.role }}: </a> b]]>```{{ m.content }}\n{% endfor %}")
    result = diff(other, "builtin:chatml")["ids"]
    assert result.reason is None
    assert result.findings[0].case.messages == [{"role": "user", "content": "a"}]
    assert max(len(it.case.messages) for it in result.findings) <= 6


def test_a_new_refusal(template_file):
    guard = "{%- if messages | length > 3 %}{{ raise_exception('too long') }}{% endif -%}{%- for"
    results = diff(template_file(PLAIN), template_file(PLAIN, ("{%- for", guard)))
    (finding,) = results["refusals"].findings
    assert (finding.kind, finding.blame.line, len(finding.case.messages)) == ("new-refuses", 3, 4)
    assert (results["ids"].status, results["masks"].status) == ("holds", "not-applicable")
    assert_script_fails(finding)


def test_a_moved_generation_tag_differs_in_the_mask_alone(template_file):
    stop, tag = "{{- '<|im_end|>' -}}", "{%- endgeneration -%}"
    results = diff("builtin:chatml", template_file("builtin:chatml", (f"{stop}\n        {tag}", tag + stop)))
    (finding,) = results["masks"].findings
    assert (finding.kind, roles(finding), results["ids"].status) == ("trains-less", ["user", "assistant"], "holds")
    assert finding.strips[1].tokens[finding.strips[1].mark - finding.strips[1].start] == "<|im_end|>"
    assert_script_fails(finding)


def test_tags_on_one_side_only(template_file):
    untagged = template_file("builtin:chatml", ("{%- generation -%}", ""), ("{%- endgeneration -%}", ""))
    assert [it.kind for it in diff(untagged, "builtin:chatml")["masks"].findings] == ["only-new-has-tags"]


def test_a_bare_template_takes_a_real_tokenizer(template_file):
    named, spelled = (template_file(PLAIN, ("'<|end|>'", it)) for it in ("eos_token", "'<|im_end|>'"))
    assert diff(named, spelled)["ids"].status == "broken"
    assert diff(named, spelled, host="builtin:chatml")["ids"].status == "holds"


def test_a_gguf_template_against_its_model(tmp_path, builtin_template):
    gguf = pytest.importorskip("gguf")
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_chat_template(builtin_template("chatml").replace("assistant\\n' -}}", "assistant\\n\\n' -}}"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    (finding,) = diff("builtin:chatml", tmp_path / "model.gguf")["ids"].findings
    assert (finding.kind, roles(finding)) == ("whitespace", ["user"])
    assert_script_fails(finding)


def test_a_changed_tokenizer_is_blamed(tmp_path):
    folder = shutil.copytree(local_path("builtin:chatml"), tmp_path / "revised")
    content = json.loads((folder / "tokenizer.json").read_text())
    content["normalizer"] = {"type": "NFKC"}
    (folder / "tokenizer.json").write_text(json.dumps(content))
    (finding,) = diff("builtin:chatml", folder)["ids"].findings
    assert (finding.kind, finding.blame.layer) == ("tokenization", "tokenizer")
    assert len(finding.case.messages[0]["content"]) <= 2
    assert_script_fails(finding)


def test_a_real_training_template(data):
    results = diff(data / "templates/trl/qwen3.jinja", data / "templates/trl/qwen3_training.jinja")
    assert [roles(it) for it in results["ids"].findings] == [["user", "assistant", "user"]]
    assert results["refusals"].status == "holds"


def test_the_command(cli, template_file):
    old, new = template_file(PLAIN), template_file(PLAIN, ("'<|end|>'", "'</script>\x1b[31m'"))
    done = cli("diff", old, new, "--examples", 10, "--json", "diff.json", "--html", "diff.html")
    assert done.returncode == 1
    assert "\x1b" not in done.stdout
    assert [result["property"] for result in done.report["results"] if result["findings"]] == ["ids"]
    assert cli("diff", old, new, "--examples", 10, "--only", "refusals").returncode == 0
    missing = cli("diff", old, "absent.jinja", "--examples", 10)
    assert (missing.returncode, "absent.jinja" in missing.stderr) == (2, True)
