from pathlib import Path

import pytest

from titofuzz.models.zoo import read_zoo

QUICK = "-p stop-token --examples 10"


def reasons(report):
    return {record["spec"]["name"]: record["error"] for record in report["models"]}


def test_each_bad_model_gives_one_line_and_the_rest_run(inline, model_copy):
    (model_copy("reference", "untemplated") / "chat_template.jinja").unlink()
    (model_copy("reference", "syntax") / "chat_template.jinja").write_text("\n{% if %}")
    (model_copy("reference", "cut") / "tokenizer.json").write_text('{"version": ')
    (model_copy("reference", "hollow") / "tokenizer.json").write_text("{}")
    Path("zoo.toml").write_text("""[models]
missing = "./nowhere"
untemplated = "untemplated"
syntax = "syntax"
cut = "cut"
hollow = "hollow"
misspelt = { source = "builtin:chatml", stop_token = ["a"] }
mistyped = { source = "builtin:chatml", uses = ["chat"] }
sourceless = { optional = true }
empty = ""
good = "builtin:reference"
""")
    done = inline(f"check {QUICK}")
    causes = {
        "missing": "no such file or folder",
        "untemplated": "no chat template",
        "syntax": "line 2",
        "cut": "tokenizer.json is damaged",
        "hollow": "tokenizer.json is damaged",
        "misspelt": "did you mean 'stop_tokens'?",
        "mistyped": "uses: Input should be",
        "sourceless": "source: Field required",
        "empty": "source is empty",
    }
    for name, cause in causes.items():
        (line,) = [line for line in done.out.splitlines() if line.startswith(f"unchecked {name}")]
        assert cause in line
    assert done.status == 3
    assert [cell["status"] for cell in done.report["results"]] == ["unchecked"] * len(causes) + ["holds"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[models", "is not valid TOML"),
        (b"", "lists no models"),
        (b'[model.a]\nsource = "x"', "did you mean 'models'?"),
        (b'baseline = 3\nmodels.a = "x"', "baseline a path"),
        ('models.a = "x"'.encode("utf-16"), "save it as UTF-8"),
        (b'plugins = ["nowhere"]\nmodels.a = "x"', "cannot import nowhere"),
    ],
)
def test_a_wrong_zoo_file_gives_one_line(inline, content, cause):
    Path("zoo.toml").write_bytes(content)
    done = inline("check")
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1) and cause in done.err


def test_a_zoo_saved_on_windows_reads_the_same(tmp_path):
    text = '[models]\n"a.1" = "builtin:chatml"\n\n'
    (tmp_path / "clean.toml").write_text(text)
    (tmp_path / "saved.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_zoo(tmp_path / "saved.toml").models == read_zoo(tmp_path / "clean.toml").models


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--json .", "it is a folder"),
        ("--html file/report.html", "Not a directory"),
        ("--corpus file", "Not a directory"),
        ("--json out --html out", "something else"),
        ("--json file --baseline file", "something else"),
    ],
)
def test_outputs_are_checked_before_the_run(inline, options, cause):
    Path("file").write_text("kept")
    done = inline(f"check {options}")
    assert (done.status, done.out, Path("file").read_text()) == (2, "", "kept") and cause in done.err


def test_a_greedy_template_is_stopped_and_the_rest_run(cli, template_file):
    greedy = template_file(
        "{% set ns = namespace(all=[]) %}{% for n in range(9999) %}"
        "{% set ns.all = ns.all + ['a' * (20000000 + n)] %}{% endfor %}"
    )
    done = cli("check", greedy, "builtin:reference", *QUICK.split(), "--jobs", 2, "--json", "r.json")
    assert done.returncode == 3 and not done.report["partial"]
    assert list(reasons(done.report).values()) == [
        "the template was stopped for using more than 1.3 GB of memory",
        None,
    ]
