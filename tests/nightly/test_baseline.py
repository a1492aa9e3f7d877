import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from titofuzz.data.baseline import Baseline
from titofuzz.data.case import Case
from titofuzz.data.finding import Blame, Finding
from titofuzz.data.report import ModelRecord, Report, Result
from titofuzz.data.spec import ModelSpec
from titofuzz.reports.baseline import accept, prune, read_baseline
from titofuzz.reports.baseline_comparison import Comparison

CHECK = "check zoo -p tool-prefix stop-token --examples 10"
AGAIN = f"{CHECK} --baseline titofuzz-baseline.json"
BASELINE = Path("titofuzz-baseline.json")
UNSTABLE = "{%- if messages[-1].role == 'tool' %}!{% endif -%}\n"


@pytest.fixture
def template(inline, model_copy):
    """A zoo with one faulty model and one sound one, accepted. This is the sound one's template."""
    model_copy("plain-marks", "zoo/faulty")
    sound = model_copy("chatml", "zoo/sound")
    assert inline(CHECK).status == 1
    assert inline("baseline --reason=ticket-7").status == 0
    return sound / "chat_template.jinja"


def changes(done, kind):
    return [(it["model"], it["property"]) for it in done.report["baseline_changes"] if it["kind"] == kind]


def test_new_seeds_stay_green_and_leave_the_file_alone(inline, template):
    before = BASELINE.read_bytes()
    for seed in (1, 2, 3):
        done = inline(f"{AGAIN} --seed {seed}")
        assert (done.status, done.report["baseline_changes"]) == (0, [])
        assert "known error faulty, stop-token/" in done.out and "(ticket-7)" in done.out
    inline("baseline --prune")
    assert BASELINE.read_bytes() == before
    assert str(Path.cwd()).encode() not in before


def test_a_broken_template_alone_is_red_and_then_fixed(inline, template):
    original = template.read_text()
    template.write_text(UNSTABLE + original)
    done = inline(AGAIN)
    new = [(cell["model"], it) for cell in done.report["results"] for it in cell["findings"] if not it["known"]]
    assert done.status == 1 and {model for model, _ in new} == {"sound"}
    assert [it["role"] for it in new[0][1]["case"]["messages"]] == ["user", "assistant", "tool"]
    assert "changed sound: the template went from" in done.out and "new error sound, tool-prefix/" in done.out

    inline("baseline")
    assert inline(AGAIN).status == 0
    template.write_text(original)
    done = inline(AGAIN)
    assert done.status == 0 and set(changes(done, "fixed")) == {("sound", "tool-prefix")}
    assert "fixed sound, tool-prefix/" in done.out

    inline("baseline")
    assert read_baseline(BASELINE).models["sound"].findings
    inline("baseline --prune")
    assert not read_baseline(BASELINE).models["sound"].findings
    assert read_baseline(BASELINE).models["faulty"].findings[0].reason == "ticket-7"


def test_a_fault_too_rare_to_find_is_replayed(inline, template):
    original = template.read_text()
    template.write_text(UNSTABLE + original)
    inline(AGAIN)
    inline("baseline")
    BASELINE.write_text(BASELINE.read_text().replace('"content": "a"', '"content": "aaaaaaaaaaaaaaaaaaaaaaaaaaaaa"'))
    rare = "(messages[0].content | string).count('a' * 29) == 1 and"
    template.write_text(UNSTABLE.replace("if", f"if {rare}", 1) + original)
    done = inline(AGAIN)
    assert (done.status, changes(done, "fixed")) == (0, [])
    assert "known error sound, tool-prefix/" in done.out


def test_a_cell_that_stops_applying_is_red_until_accepted(inline, template):
    template.write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    done = inline(AGAIN)
    assert (done.status, changes(done, "regressed")) == (1, [("sound", "tool-prefix")])
    assert "no longer applies" in inline("baseline").out
    assert inline(AGAIN).status == 0


def test_an_unchecked_model_is_a_regression_that_cannot_be_accepted(inline, template):
    before = BASELINE.read_bytes()
    Path("zoo/faulty/tokenizer.json").write_text("{")
    done = inline(AGAIN)
    assert (done.status, changes(done, "regressed"), changes(done, "fixed")) == (3, [("faulty", None)], [])
    assert inline("baseline --prune").status == 3
    assert BASELINE.read_bytes() == before


def test_a_model_that_leaves_the_zoo_is_red_until_pruned(inline, template):
    assert inline(AGAIN.replace("check zoo", "check zoo/sound")).status == 0
    inline("baseline --prune")
    assert set(read_baseline(BASELINE).models) == {"faulty", "sound"}
    shutil.rmtree("zoo/faulty")
    done = inline(AGAIN)
    assert (done.status, changes(done, "regressed")) == (1, [("faulty", None)])
    inline("baseline --prune")
    assert inline(AGAIN).status == 0


def test_a_change_of_library_or_tokenizer_is_named(inline, template):
    content = json.loads(BASELINE.read_text())
    content["versions"]["transformers"] = "4.0"
    BASELINE.write_text(json.dumps(content), encoding="utf-8-sig")
    with (template.parent / "tokenizer.json").open("a") as file:
        file.write("\n")
    done = inline(AGAIN)
    assert done.status == 0
    assert "the library transformers went from 4.0 to" in done.out and "changed sound: the tokenizer" in done.out


def test_a_full_disk_leaves_the_baseline_whole(inline, template, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = BASELINE.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    done = inline("baseline")
    assert (done.status, done.err) == (2, f"titofuzz: cannot write {BASELINE}: No space left on device\n")
    done = inline(f"{AGAIN} --json out.json")
    assert done.status == 2 and "0 new errors" in done.out
    assert BASELINE.read_bytes() == before
    assert {path.name for path in Path().iterdir()} == {".titofuzz", "zoo", BASELINE.name}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<<<<<<< HEAD", "is not valid JSON"),
        ('{"format": 99}', "has format 99"),
        ('{"format": 1, "seed": 0, "versions": {}, "results": []}', "is not a titofuzz baseline"),
        ('{"format": 1, "versions": {}, "models": {"m": {"findngs": []}}}', "models.m.findngs"),
    ],
)
def test_a_wrong_baseline_is_refused(inline, content, cause):
    BASELINE.write_text(content)
    done = inline(f"check builtin:reference --baseline {BASELINE}")
    assert done.status == 2 and cause in done.err and done.err.count("\n") == 1


def test_a_mistyped_baseline_is_not_an_empty_one(inline):
    assert "there is no baseline b.json" in inline("check builtin:reference --baseline b.json").err


RECORD = ModelRecord(ModelSpec("m", "m"), template_hash="one")
KNOWN = Finding("p/k/a", "k", "warning", "hostile", "", Blame("template", 4), Case([]))
SIBLING = replace(KNOWN, id="p/k/b")


def report_of(*findings):
    return Report(1, 0, {}, [Result("m", "p", "broken", 1, None, list(findings))], [RECORD])


@pytest.mark.parametrize(
    ("findings", "edited", "gone", "is_known"),
    [
        pytest.param([KNOWN], True, [], True, id="same id"),
        pytest.param([replace(KNOWN, severity="error")], False, [], False, id="more severe"),
        pytest.param([KNOWN, SIBLING], False, [], True, id="same line"),
        pytest.param([KNOWN, SIBLING], True, [], False, id="same line after an edit"),
        pytest.param([KNOWN, replace(SIBLING, blame=Blame("template", 9))], False, [], False, id="other line"),
        pytest.param([KNOWN, replace(SIBLING, kind="other")], False, [], False, id="other kind"),
        pytest.param([KNOWN, replace(SIBLING, blame=Blame("your-code", 4))], False, [], False, id="own code"),
        pytest.param([SIBLING], True, [], True, id="in its place"),
        pytest.param([replace(SIBLING, tier="wire")], True, [], False, id="tamer after an edit"),
        pytest.param([SIBLING], True, [KNOWN.id], False, id="after a fix"),
    ],
)
def test_what_counts_as_known(findings, edited, gone, is_known):
    comparison = Comparison(accept(Baseline(1, {}, {}), report_of(KNOWN)), {})
    record = replace(RECORD, template_hash="two") if edited else RECORD
    (result,), _ = comparison.of_model(record, report_of(*findings).results, gone)
    assert result.findings[-1].known is is_known


def test_prune_keeps_what_still_fails_under_another_id():
    baseline, report = accept(Baseline(1, {}, {}), report_of(KNOWN)), report_of(SIBLING)
    assert prune(baseline, replace(report, baseline="b.json")) == baseline
    assert not prune(baseline, report).models["m"].findings
