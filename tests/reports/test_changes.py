import json
from dataclasses import replace

import pytest

from titofuzz.cli import main
from titofuzz.data.changes import Change
from titofuzz.data.report import BaselineChange, ModelRecord, Report, Result
from titofuzz.data.spec import ModelSpec
from titofuzz.reports.changes import compare_reports
from titofuzz.reports.json_report import write_report


def run_of(*findings, status=None, name="m", versions=None, **record):
    result = Result(name, "mask", status or ("broken" if findings else "holds"), 5, None, list(findings))
    return Report(1, 0, versions or {}, [result], [ModelRecord(ModelSpec(name, name), **record)])


@pytest.fixture
def diff(tmp_path, capsys):
    def run(old, new, *options):
        paths = [tmp_path / "old.json", tmp_path / "NEW.JSON"]
        for report, path in zip((old, new), paths, strict=True):
            write_report(report, path)
        status = main(["diff", *map(str, (*paths, *options))])
        return status, "".join(capsys.readouterr())

    return run


def test_new_fixed_and_changed(finding, diff, tmp_path):
    stays, goes, comes, eases = (replace(finding, id=id) for id in ("stays", "goes", "comes", "eases"))
    comes = replace(comes, kind="other", severity="warning")
    moved = replace(stays, blame=replace(stays.blame, line=99), summary="reworded")
    old, new = run_of(stays, goes, eases), run_of(moved, comes, replace(eases, severity="note"), template_hash="new")
    status, output = diff(old, new, "--json", tmp_path / "out.json")
    written = json.loads((tmp_path / "out.json").read_text())
    found = {key: [it["finding"]["id"] for it in written[key]] for key in ("new", "fixed", "changed")}
    assert found == {"new": ["comes"], "fixed": ["goes"], "changed": ["eases"]}
    assert status == 1
    assert "eases: severity error → note" in output
    assert "1 new, 1 fixed, 1 changed" in output


@pytest.mark.parametrize("status", ["unchecked", "not-applicable"])
def test_a_finding_in_a_cell_that_was_not_checked_is_not_fixed(finding, status):
    changes = compare_reports(run_of(finding), run_of(status=status))
    assert (changes.fixed, len(changes.unverified)) == ([], 1)
    assert changes.cells == [Change("m", "mask", "checked", status)]


RENDERS = {"prompt": "a:a", "reply": "b:b"}
EDITED = run_of(template_hash="new", fingerprints=RENDERS)


@pytest.mark.parametrize(
    ("new", "doubt"),
    [
        (run_of(fingerprints=RENDERS), "neither the model nor a library changed"),
        (replace(EDITED, seed=1), "another seed"),
        (replace(EDITED, examples=5), "searched less"),
        (replace(EDITED, versions={"titofuzz": "9"}), "another release"),
        (run_of(template_hash="new", fingerprints=RENDERS | {"reply": "crashed"}), "no longer renders"),
        (run_of(template_hash="new", fingerprints=dict.fromkeys(RENDERS, "c:c")), "writes the same"),
        (run_of(template_hash="new", dialect={"calls": "ignored"}), "no longer supports calls"),
    ],
)
def test_absence_alone_is_no_evidence_of_a_fix(finding, new, doubt):
    old = replace(run_of(finding, fingerprints=RENDERS, dialect={"calls": "supported"}), examples=300)
    assert len(compare_reports(old, EDITED).fixed) == 1
    changes = compare_reports(old, new)
    assert not changes.fixed and doubt in changes.unverified[0].doubt
    replayed = replace(new, baseline_changes=[BaselineChange("fixed", "m", "mask", "", finding.id)])
    assert len(compare_reports(old, replayed).fixed) == 1


def test_a_finding_that_gave_way_to_another_is_not_fixed(finding):
    assert not compare_reports(run_of(finding), run_of(replace(finding, id="other"), template_hash="new")).fixed


def test_runs_that_checked_nothing_are_not_called_the_same(diff):
    for report in (run_of(status="unchecked", error="offline", skipped=True), Report(1, 0, {}, [])):
        assert diff(report, report)[0] == 3


def test_a_model_that_left_is_one_change(report):
    fewer = replace(report, results=[it for it in report.results if it.model != "faulty"])
    changes = compare_reports(report, fewer)
    assert changes.cells == [Change("faulty", "every property", "checked", None)]
    assert (changes.fixed, len(changes.unverified)) == ([], 3)


def test_what_changed_is_named_but_is_no_difference_by_itself(diff):
    old = run_of(versions={"transformers": "4.57"}, revision="r1", template_hash="t1", tokenizer_hash="k1")
    new = run_of(name="n", versions={"transformers": "5.0"}, revision="r2", template_hash="t2", tokenizer_hash="k2")
    status, output = diff(old, new)
    assert status == 0
    for words in ("transformers 4.57 → 5.0", "revision r1 → r2", "template t1 → t2", "tokenizer k1 → k2"):
        assert words in output


def test_fingerprints_name_the_conversation(diff):
    null = "call/null-content/string-args"
    old = {null: "a:a", "unicode": "a:a", "reply": "a:a", "system": "a:a", "retired": "a:a", "mask": "a:a"}
    new = {null: "crashed", "unicode": "a:b", "reply": "b:b", "system": "b:a", "added": "a:a"}
    changes = compare_reports(run_of(fingerprints=old), run_of(fingerprints=new))
    found = {it.conversation: it.change for it in changes.outputs}
    assert found == {null: "outcome", "unicode": "ids", "reply": "text", "mask": "outcome"}
    status, output = diff(run_of(fingerprints=old), run_of(fingerprints=new))
    assert status == 1
    assert "rendered → crashed" in output
    assert "assistant null calls f(" in output


def test_notes_count_only_when_shown(finding, diff):
    noted = run_of(replace(finding, severity="note"), status="holds")
    assert diff(run_of(), noted)[0] == 0
    assert diff(run_of(), noted, "--show", "note")[0] == 1


def test_equal_but_incomplete_runs_are_not_called_the_same(report, diff):
    status, output = diff(report, report)
    assert status == 3
    assert "cut short" in output


def test_bad_usage(diff, tmp_path, capsys):
    assert diff(run_of(), run_of(), "--html", tmp_path / "x.html")[0] == 2
    status, output = diff(run_of(), run_of(), "--json", tmp_path / "old.json")
    assert (status, "for something else" in output) == (2, True)
    assert main(["diff", str(tmp_path / "old.json"), "builtin:chatml"]) == 2
    assert "two reports, or two models" in capsys.readouterr().err
