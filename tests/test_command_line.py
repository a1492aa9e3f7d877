"""check, replay and explain, as a user runs them."""

import shlex
import subprocess
import sys
from pathlib import Path

BROKEN = ("message.tool_calls or []", "(message.tool_calls or [])[:1]")


def test_a_finding_is_printed_replayed_and_then_reported_as_fixed(cli, template_file, builtin_template):
    template = template_file("builtin:chatml", BROKEN)
    done = cli("check", template, "-p", "lossless", "--examples", "20", "--json", "out.json")
    assert (done.returncode, done.stderr) == (1, "")
    assert "stand-in vocabulary" in done.stdout
    (result,) = done.report["results"]
    assert result.keys() >= {"model", "property", "status", "cases", "reason", "findings"}
    assert result["findings"][0].keys() >= {
        "id",
        "kind",
        "severity",
        "tier",
        "summary",
        "blame",
        "case",
        "twin",
        "script",
    }
    command = next(line for line in reversed(done.stdout.splitlines()) if "titofuzz replay" in line)
    words = shlex.split(command.partition("titofuzz ")[2])
    assert cli(*words).returncode == 1
    Path(template).write_text(builtin_template("chatml"))
    mended = cli(*words)
    assert (mended.returncode, mended.stdout.split()[0]) == (0, "fixed")


def test_the_number_of_jobs_changes_nothing(cli):
    models = ("builtin:reasoning", "builtin:plain-marks", "-p", "prefix", "mask", "--examples", "10", "--seed", "5")
    one, two = (cli("check", *models, "--jobs", jobs, "--json", f"{jobs}.json").report["results"] for jobs in (1, 4))
    assert one == two


def test_the_corpus_carries_over(cli, tmp_path):
    arguments = (
        "check",
        "builtin:chatml",
        "-p",
        "renders",
        "--examples",
        "1",
        "--corpus",
        "kept",
        "--json",
        "out.json",
    )
    first = cli(*arguments).report
    (stored,) = (tmp_path / "kept").iterdir()
    assert "messages" in stored.read_text()
    assert cli(*arguments).report["models"][0]["coverage"]["reached"] >= first["models"][0]["coverage"]["reached"]


def test_explain(cli):
    assert "all at once" in cli("explain", "tool-prefix").stdout
    wrong = cli("explain", "tool-prefx")
    assert (wrong.returncode, "did you mean 'tool-prefix'" in wrong.stderr) == (2, True)


def test_help_imports_nothing_heavy():
    probe = "import sys, titofuzz.cli as cli; cli.build_parser(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    assert not {"transformers", "hypothesis", "pydantic", "rich", "jinja2"} & set(modules)
