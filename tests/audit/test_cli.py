"""audit, shrink and show, as typed."""

import json
from pathlib import Path

import pytest

from titofuzz import load_model
from titofuzz.audit import run
from titofuzz.audit.auditor import Brief
from titofuzz.audit.files.source import Source
from titofuzz.audit.viewing import show
from titofuzz.data.messages import say
from titofuzz.engine import pool
from titofuzz.limits import PATIENCE_SECONDS, overrun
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
    monkeypatch.setattr(
        pool, "overrun", lambda limit, *used: overrun(0.5 if limit == PATIENCE_SECONDS else limit, *used)
    )
    endless = "{%- for a in range(99999 * (messages[0].content == 'hang')) %}"
    endless += "{% for b in range(99999) %}{% endfor %}{% endfor -%}"
    template = template_file("builtin:chatml", ("{%- if tools -%}", endless + "{%- if tools -%}"))
    (tmp_path / "data.jsonl").write_text(line("a") + line("hang") + line("<|im_end|>"))
    report = run.Audit(Source(tmp_path / "data.jsonl"), Brief(resolve(template))).finish()
    assert {it.kind: it.rows for _, it in report.findings()} == {"typed-boundary": [3]}
    assert [(it.kind, it.rows) for it in report.audit.unchecked] == [("over-limit", [2])]
    assert (report.rows, report.partial) == (3, False)


def test_an_unchecked_row_is_neither_clean_nor_dropped(cli, tmp_path):
    lines = [line("a"), "[" * 100 + "]" * 100 + "\n", line("<|im_end|>")]
    (tmp_path / "data.jsonl").write_text("".join(lines))
    words = ("audit", "builtin:chatml", "data.jsonl", "--clean", "clean.jsonl", "--affected", "affected.jsonl")
    assert "would drop 1 unchecked row" in cli(*words).stdout
    assert not (tmp_path / "clean.jsonl").exists()
    cli(*words, "--unchecked", "unchecked.jsonl")
    assert [(tmp_path / f"{name}.jsonl").read_text() for name in ("clean", "unchecked", "affected")] == lines


def test_merged_shards_give_the_whole_audit(cli, tmp_path):
    lines = [line("a"), line("<|im_end|>"), "{\n", line("b <|im_end|>"), "[" * 100 + "]" * 100 + "\n", line("c", "")]
    (tmp_path / "data.jsonl").write_text("".join(lines))
    words = ("audit", "builtin:chatml", "data.jsonl")
    whole = cli(*words, "--json", "whole.json")
    sizes = [cli(*words, "--shard", f"{part}/3", "--json", f"{part}.json").report["rows"] for part in (1, 2, 3)]
    merged = cli("merge", "3.json", "1.json", "2.json", "--json", "merged.json")
    assert (sizes, merged.returncode, merged.stdout) == ([2, 2, 2], 1, whole.stdout)
    assert [merged.report[it] for it in ("results", "audit")] == [whole.report[it] for it in ("results", "audit")]
    assert "shard 2 of 3 is missing" in cli("merge", "3.json", "1.json").stderr
    cli(*words, "--shard", "2/3", "--max-length", 9, "--json", "2.json")
    assert "different runs" in cli("merge", "3.json", "1.json", "2.json").stderr


def test_an_interrupt_keeps_what_was_found(tmp_path):
    (tmp_path / "data.jsonl").write_text(line("<|im_end|>") + line("a") * 2500)

    def interrupt(_):
        raise KeyboardInterrupt

    report = run.Audit(Source(tmp_path / "data.jsonl"), Brief(resolve("builtin:chatml")), 1).finish(interrupt)
    assert (report.partial, 0 < report.rows < 2501) == (True, True)
    assert [(it.kind, it.severity, it.rows) for _, it in report.findings()] == [("typed-boundary", "error", [1])]


@pytest.mark.parametrize("name", ["fixed.jsonl", "fixed.parquet"])
def test_repair_audits_what_it_wrote_and_leaves_the_input(cli, tmp_path, name):
    pytest.importorskip("pyarrow")
    data = line("a") + json.dumps({"id": 2, "messages": [{"role": "User", "text": "b"}, say("assistant", "c")]}) + "\n"
    (tmp_path / "data.jsonl").write_text(data)
    done = cli("audit", "builtin:chatml", "data.jsonl", "--repair", name, "--json", "out.json")
    assert (done.returncode, (tmp_path / "data.jsonl").read_text()) == (0, data)
    assert done.report["audit"]["repairs"] == {"renamed keys to role and content": [2], "renamed roles": [2]}
    assert "renamed roles in 1 row: 2" in done.stdout
    assert Source(tmp_path / name).row(2).value() == json.loads(line("b", "c")) | {"id": 2}
    assert cli("audit", "builtin:chatml", "data.jsonl", "--repair", "data.jsonl").returncode == 2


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


def test_shrink_writes_a_row_and_a_script_that_fails(cli, python, tmp_path):
    done = cli(
        "shrink", "builtin:reasoning", EXAMPLES / "chats.jsonl", "--row", 3, "-o", "min.json", "--script", "bug.py"
    )
    assert done.returncode == 1
    assert json.loads((tmp_path / "min.json").read_text()) == {"messages": [say("user", "<|im_end|>")]}
    assert "AssertionError" in python("bug.py", cwd=tmp_path).stderr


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
