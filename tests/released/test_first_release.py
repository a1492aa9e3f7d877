"""The JSON files here were written by titofuzz 0.1.0, and must never be regenerated."""

import json
import shutil
from pathlib import Path

import pytest

CHECK = (
    "check builtin:plain-marks builtin:reasoning careless.jinja --examples 20 "
    "-p lossless prefix stop-token renders mask --baseline baseline.json"
)


@pytest.fixture(autouse=True)
def stored(tmp_path):
    for file in Path(__file__).parent.glob("*.j*"):
        shutil.copy(file, tmp_path)


def read(name):
    return json.loads(Path(name).read_text())


def findings_in(report):
    return {(cell["model"], it["id"]): it for cell in report["results"] for it in cell["findings"]}


def entries_in(baseline):
    return {(name, it["id"]): it for name, model in baseline["models"].items() for it in model["findings"]}


def test_known_findings_stay_known_with_their_reasons(inline):
    old = entries_in(read("baseline.json"))
    report = inline(CHECK).report
    found, changes = findings_in(report), report["baseline_changes"]
    assert {it["kind"] for it in changes} == {"changed"}
    renamed = {(it["model"], it["finding_id"]): it["description"].split()[-1] for it in changes if it["topic"]}
    for (model, id), entry in old.items():
        if entry["severity"] != "note" or (model, id) in found:
            assert found[model, renamed.get((model, id), id)]["known_reason"] == "ticket 7"

    assert inline("baseline --baseline baseline.json --prune --reason later").status == 0
    accepted = read("baseline.json")
    assert accepted["format"] == 2 and all("pin" in it and "legacy" not in it for it in accepted["models"].values())
    for key, entry in entries_in(accepted).items():
        assert entry["reason"] == ("ticket 7" if found[key]["known"] else "later")


def test_a_report_opens_whole(inline):
    before = findings_in(read("report.json"))
    assert inline("merge report.json --json merged.json --html page.html").status == 1
    after = findings_in(read("merged.json"))
    assert after.keys() == before.keys()
    for key, finding in before.items():
        assert all(after[key][name] == finding[name] for name in ("severity", "case", "twin", "summary", "script"))
    assert inline("diff report.json merged.json").status == 0
    assert inline("baseline report.json --baseline again.json").status == 0
    assert entries_in(read("again.json")).keys() == before.keys()


def test_a_report_is_replayed(inline):
    Path("zoo.toml").write_text('models.careless = "careless.jinja"')
    done = inline("replay report.json")
    assert done.status == 1 and "12 findings replayed: 0 fixed, 12 still there" in done.out


def test_a_shrunk_case_still_shows_its_fault(inline):
    done = inline("shrink careless.jinja shrunk.json -o again.json")
    assert done.status == 1 and read("again.json") == read("shrunk.json")
