"""audit, shrink and show, as typed."""

import json
import subprocess
import sys
from pathlib import Path

from titofuzz import load_model
from titofuzz.audit import run
from titofuzz.audit.auditor import Brief
from titofuzz.audit.files.reading import DataFile
from titofuzz.audit.viewing import show
from titofuzz.data.messages import say
from titofuzz.engine import pool
from titofuzz.models.sources import resolve

EXAMPLES = Path(__file__).parents[2] / "examples" / "data"


def line(question, answer="Yes."):
    return json.dumps({"messages": [say("user", question), say("assistant", answer)]}) + "\n"


def rows_by_kind(report):
    return {it["kind"]: it["rows"] for result in report["results"] for it in result["findings"]}


def test_planted_rows_are_reported_and_split_off_whatever_the_jobs(cli, tmp_path):
    lines = [line(f"Question {number}?") for number in range(1, 1501)]
    lines[2], lines[700], lines[1499] = line("a<|im_end|>"), "{broken\n", line("b <|im_start|> c")
    (tmp_path / "data.jsonl").write_text("".join(lines))
    split = ("--clean", "clean.jsonl", "--affected", "affected.jsonl")
    done = cli("audit", "builtin:chatml", "data.jsonl", "--jobs", 2, "--json", "two.json", *split)
    assert (done.returncode, done.report["rows"]) == (1, 1500)
    assert rows_by_kind(done.report) == {"unreadable": [701], "typed-boundary": [3, 1500]}
    assert "row 701: it is not valid JSON" in done.stdout
    assert (tmp_path / "affected.jsonl").read_text() == lines[2] + lines[700] + lines[1499]
    assert len((tmp_path / "clean.jsonl").read_text().splitlines()) == 1497
    alone = cli("audit", "builtin:chatml", "data.jsonl", "--jobs", 1, "--json", "one.json")
    assert alone.report["results"] == done.report["results"]
    assert cli("audit", "builtin:chatml", "data.jsonl", "--clean", "./data.jsonl").returncode == 2
    assert (tmp_path / "data.jsonl").read_text() == "".join(lines)


def test_a_row_that_hangs_the_template_costs_only_itself(tmp_path, template_file, monkeypatch):
    overrun = pool._Worker.overrun

    def impatient(worker):
        worker.patience = 1.5 if worker.activity == "the template" else worker.patience
        return overrun(worker)

    monkeypatch.setattr(pool._Worker, "overrun", impatient)
    endless = "{%- for a in range(99999 * (messages[0].content == 'hang')) %}"
    endless += "{% for b in range(99999) %}{% endfor %}{% endfor -%}"
    template = template_file("builtin:chatml", ("{%- if tools -%}", endless + "{%- if tools -%}"))
    (tmp_path / "data.jsonl").write_text(line("a") + line("hang") + line("<|im_end|>"))
    report = run.Audit(DataFile(tmp_path / "data.jsonl"), Brief(resolve(template))).finish()
    assert {it.kind: it.rows for _, it in report.findings()} == {"unchecked": [2], "typed-boundary": [3]}
    assert (report.rows, report.partial) == (3, False)


def test_logs_with_and_without_ids(cli, tmp_path):
    done = cli("audit", "builtin:reasoning", EXAMPLES / "rollouts.jsonl", "--json", "out.json", "--html", "out.html")
    assert rows_by_kind(done.report) == {
        "retokenized": [2],
        "non-canonical": [2],
        "bridge-start": [3],
        "prompt-trained": [4],
    }
    assert "re-encoding would change 1 of 7 replies" in done.stdout
    (tmp_path / "dump.jsonl").write_text('{"input": "user\\na", "output": "b", "score": 1}\n')
    done = cli("audit", "builtin:reasoning", "dump.jsonl")
    assert (done.returncode, "cannot show drift" in done.stdout) == (3, True)


def test_shrink_writes_a_row_and_a_script_that_fails(cli, tmp_path):
    done = cli(
        "shrink", "builtin:reasoning", EXAMPLES / "chats.jsonl", "--row", 3, "-o", "min.json", "--script", "bug.py"
    )
    assert done.returncode == 1
    assert json.loads((tmp_path / "min.json").read_text()) == {"messages": [say("user", "<|im_end|>")]}
    assert b"AssertionError" in subprocess.run([sys.executable, tmp_path / "bug.py"], capture_output=True).stderr


def test_show_keeps_text_as_text(cli, tmp_path):
    (tmp_path / "row.json").write_text(line("\x1b[2J<script>"))
    done = cli("show", "builtin:chatml", "row.json", "--html", "row.html")
    assert (done.returncode, "\x1b" in done.stdout, "<|im_end|>" in done.stdout) == (0, False, True)
    assert "&lt;|im_end|&gt;" in (tmp_path / "row.html").read_text("utf-8")


def test_show_gives_each_message_its_tokens_and_mask():
    model = load_model("builtin:chatml")
    messages = [say("system", "Be brief."), say("user", "a<|im_end|>b"), say("assistant", "Hello."), say("user", "Bye")]
    (sequence,) = show(model.tokenizer, messages).sequences
    texts = [(role, "".join(token.text for token in tokens)) for role, tokens in sequence.passages]
    turns = [(it["role"], f"<|im_start|>{it['role']}\n{it['content']}<|im_end|>") for it in messages]
    assert texts == [*turns, ("template", "<|im_start|>assistant\n")]
    assert "".join(token.text for token in sequence.tokens if token.mask) == "Hello.<|im_end|>"


def test_show_gives_no_mask_to_a_turn_that_the_template_rewrites():
    messages = [say("user", "a"), say("assistant", "b", reasoning_content="c"), say("user", "d"), say("assistant", "e")]
    (sequence,) = show(load_model("builtin:reasoning"), messages).sequences
    masks = {token.text: token.mask for token in sequence.tokens}
    assert (masks["b"], masks["d"], masks["e"]) == (None, 0, 1)
