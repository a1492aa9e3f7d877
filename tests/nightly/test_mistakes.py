"""Slips that must end in a message, and not in a green run or a lost file."""

import json
from itertools import product
from pathlib import Path

import pytest

import titofuzz
from titofuzz.cli import main
from titofuzz.errors import UsageError

QUICK = "-p stop-token --examples 10"


@pytest.mark.parametrize("option", ["--mask ours:collate", "--bridge ours:step", "--weights"])
def test_what_would_never_be_tested_is_refused(inline, option):
    done = inline(f"check builtin:chatml {option} -p prefix")
    assert done.status == 2 and "not among those chosen" in done.err


@pytest.mark.parametrize(
    "line",
    [
        "check t.jinja --json t.jinja",
        "check model --template t.jinja --html t.jinja",
        "check model --json model/tokenizer.json",
        "diff model t.jinja --markdown t.jinja",
        "show t.jinja rows.jsonl --html t.jinja",
        "shrink model rows.jsonl -o model/chat_template.jinja",
        "audit model rows.jsonl --template t.jinja --clean t.jinja",
    ],
)
def test_no_output_replaces_the_model(inline, model_copy, line):
    Path("t.jinja").write_text((model_copy("chatml", "model") / "chat_template.jinja").read_text())
    Path("rows.jsonl").write_text('{"prompt": "a"}\n')
    done = inline(line)
    assert (done.status, done.out) == (2, "") and "for something else" in done.err


@pytest.mark.parametrize(
    ("command", "kind"), [*product(["replay", "baseline"], ["an audit", "a diff"]), ("merge", "a diff")]
)
def test_reports_of_other_commands_are_refused(inline, command, kind):
    extra = {"rows": 1} if kind == "an audit" else {}
    results = [{"model": "a → b", "property": "ids", "status": "holds"}]
    models = [{"spec": {"name": name, "source": name}} for name in "ab"]
    report = {"format": 1, "seed": 0, "versions": {}, "results": results, "models": models}
    Path("r.json").write_text(json.dumps(report | extra))
    done = inline(f"{command} r.json")
    assert done.status == 2 and f"report of {kind}" in done.err
    assert not Path("titofuzz-baseline.json").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["check", ""], "it is empty"),
        (["check", "builtin:chatml", "--bridge", ""], "it is empty"),
        (["check", "--json", "-"], "name a file"),
        (["check", "-p", "prefix", "builtin:chatml"], "put models and files before -p"),
    ],
)
def test_slips_on_the_command_line(words, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert cause in capsys.readouterr().err


def test_a_tilde_that_the_shell_left_alone_means_home(inline, monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    inline("check ./nowhere --json=~/out.json")
    assert Path("home/out.json").exists() and not Path("~").exists()


def test_odd_paths_are_just_missing(inline):
    Path("loop").symlink_to("loop")
    assert inline("check loop ~no-such-user/a/b").out.count("no such file or folder") == 2


def test_an_audits_own_cells_can_be_named(inline, cli):
    Path("rows.jsonl").write_text('{"prompt": "a<|im_end|>", "completion": "b"}\n')
    assert "--max-length" in inline("audit builtin:chatml rows.jsonl -p truncation").err
    words = "audit builtin:chatml rows.jsonl -p truncation --max-length 3 --jobs 1 --json r.json"
    cells = cli(*words.split()).report["results"]
    assert [cell["property"] for cell in cells if cell["findings"]] == ["truncation"]


def test_explain_knows_of_audits(inline):
    assert "--max-length" in inline("explain truncation/reply-cut").out


def test_the_reason_is_not_buried_when_nothing_loads(inline):
    done = inline("check builtin:chatm")
    reason, *_ = done.out.splitlines()
    assert done.status == 3 and "there are chatml, plain-marks" in reason
    assert "--zoo other.toml" in inline("check other.toml").err


def test_a_repair_is_tallied_and_typos_get_a_suggestion(inline, model_copy):
    template = model_copy("chatml", "model") / "chat_template.jinja"
    sound = template.read_text()
    template.write_text(sound.replace("<|im_end|>", ""))
    assert inline(f"check model {QUICK} --fail-on warning").status == 1
    assert "nearest is 'model'" in inline("replay --model modl").err
    assert "nearest is 'stop-token/" in inline("replay --id stop_token").err
    assert "replayed: 0 fixed" in inline("replay").out
    Path("mended.jinja").write_text(sound)
    mended = inline("replay --template mended.jinja")
    assert mended.status == 0 and " 0 still there" in mended.out


def test_explain_narrows_to_a_finding_and_pads_nothing(inline):
    lines = inline("explain tool-prefix/history-rewritten/tool.message").out.splitlines()
    assert any("appending a tool result changes" in it for it in lines) and not any("seam" in it for it in lines)
    assert not any(it.endswith(" ") for it in lines + inline("explain").out.splitlines())


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"uses": ["chat"]}, "uses should be"),
        ({"stop_token": ["a"]}, "did you mean 'stop_tokens'"),
        ({"stop_tokens": "</s>"}, "stop_tokens: Input should be"),
        ({"mask": print, "properties": "prefix"}, "needs the property mask"),
    ],
)
def test_slips_in_python(keywords, cause):
    with pytest.raises(UsageError, match=cause):
        titofuzz.check("builtin:chatml", **keywords)
