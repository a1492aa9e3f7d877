"""`replay` says "fixed" only with evidence, and runs no code that only a report names."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from titofuzz.properties import registry

SOUND = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
FAULTY = "{% if messages[-1].role == 'tool' %}!{% endif %}" + SOUND.replace("m.content", "m.content.lstrip('~')")
MARKING = "from pathlib import Path\nPath('imported').touch()\n"
MASK = """
def everything(tokenizer, messages, tools):
    ids = tokenizer.apply_chat_template(messages, tools=tools, return_dict=False)
    return ids, [1] * len(ids)
"""
RULE = """
import titofuzz

@titofuzz.register_property("terse")
def terse(trial):
    assert len(trial.case.messages) < 2
"""


@pytest.fixture(autouse=True)
def forget_modules(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", dict(registry._REGISTERED))
    monkeypatch.setattr("titofuzz.plugins._added", set())
    yield
    sys.modules.pop("ours", None)


def test_only_a_template_that_renders_the_case_can_fix_it(inline):
    Path("t.jinja").write_text(FAULTY)
    inline("check t.jinja -p tool-prefix renders --examples 5")
    assert " 0 fixed" in inline("replay").out
    for source in (
        "",
        "{{ 1 // 0 }}",
        "{{ raise_exception('no') }}",
        "the same words whatever is said",
        "{{ bos_token }}",
    ):
        Path("other.jinja").write_text(source)
        done = inline("replay --template other.jinja")
        assert done.status in (1, 3) and " 0 fixed" in done.out, source
    Path("other.jinja").write_text(SOUND.replace("in messages", "in messages if m.role != 'tool' and not m.tool_calls"))
    done = inline("replay --template other.jinja --id tool-prefix")
    assert done.status == 3 and " 0 fixed" in done.out
    Path("other.jinja").write_text(SOUND)
    done = inline("replay --template other.jinja")
    assert done.status == 0 and " 0 still there" in done.out


def test_another_fault_on_the_same_case_is_no_fix(inline, template_file):
    stop, tag = "{{- '<|im_end|>' -}}", "{%- endgeneration -%}"
    untrained_stop = template_file("builtin:chatml", (f"{stop}\n        {tag}", tag + stop))
    untagged = template_file("builtin:chatml", ("{%- generation -%}", ""), (tag, ""))
    assert inline(f"check {untrained_stop} -p mask --examples 5").status == 1
    done = inline(f"replay --template {untagged}")
    assert done.status == 1 and " 0 fixed" in done.out and "no-generation-tags" in done.out


def test_a_report_of_nothing_checked_is_not_clean(inline):
    inline("check ./nowhere")
    assert inline("replay").status == 3


def forget_import():
    sys.modules.pop("ours", None)
    Path("imported").unlink()


def test_a_function_runs_only_if_the_user_names_it(inline):
    Path("ours.py").write_text(MARKING + MASK)
    checked = inline("check builtin:reference -p mask --mask ours:everything --examples 5 --json r.json")
    inline("merge r.json --json merged.json")
    forget_import()
    for line in ("replay", "replay r.json", "replay merged.json"):
        done = inline(line)
        assert done.status == 3 and "--mask ours:everything" in done.out and not Path("imported").exists()
    printed = next(line for line in checked.out.splitlines() if "titofuzz replay" in line)
    assert inline(" ".join(shlex.split(printed)[2:])).status == 1
    forget_import()
    Path("zoo.toml").write_text('models.m = { source = "builtin:reference", mask = "ours:everything" }')
    assert inline("replay").status == 1 and Path("imported").exists()


def test_a_report_can_name_no_module_and_no_folder(inline):
    Path("elsewhere").mkdir()
    Path("elsewhere/ours.py").write_text(MARKING + RULE)
    report = inline("check builtin:plain-marks -p stop-token --examples 5").report
    report["results"][0]["property"] = "terse"
    report["results"][0]["findings"][0]["kind"] = "assertion"
    Path("r.json").write_text(json.dumps(report | {"plugins": ["ours"], "import_paths": ["./elsewhere"]}))
    done = inline("replay r.json")
    assert done.status == 3 and "--plugin ours" in done.out and not Path("imported").exists()
    assert inline("replay r.json --plugin ours").status == 2
    assert inline("replay r.json --plugin ours --import-from elsewhere").status == 1


def test_a_report_is_replayed_from_another_folder(inline, model_copy, monkeypatch, tmp_path):
    model_copy("plain-marks", "project/model")
    monkeypatch.chdir("project")
    inline("check model -p stop-token --examples 5 --json out/r.json")
    monkeypatch.chdir(tmp_path)
    Path("project").rename("moved")
    assert inline("replay moved/out/r.json").status == 1
