import json
from dataclasses import replace
from pathlib import Path

import pytest

from titofuzz.data.report import ModelRecord, Report
from titofuzz.data.spec import ModelSpec
from titofuzz.errors import UsageError
from titofuzz.reports.merging import merge

CHECK = "check -p stop-token --examples 10"


def timeless(report):
    return report | {"models": [record | {"seconds": 0} for record in report["models"]]}


def test_three_merged_shards_equal_one_run(inline):
    inline(CHECK)
    inline("baseline")
    baseline = Path("titofuzz-baseline.json")
    content = json.loads(baseline.read_text())
    content["versions"]["jinja2"] = "1"
    content["models"]["departed"] = content["models"].pop("reference")
    baseline.write_text(json.dumps(content))
    whole = inline(f"{CHECK} --baseline {baseline}")
    for shard in (1, 2, 3):
        inline(f"{CHECK} --baseline {baseline} --shard {shard}/3 --json {shard}.json")
    merged = inline("merge 3.json 1.json 2.json")
    assert len(whole.report["baseline_changes"]) == 3
    assert (merged.status, timeless(merged.report)) == (whole.status, timeless(whole.report))

    missing = inline("merge 1.json 3.json --json merged.json")
    assert missing.status == 2 and "shard 2 of 3 is missing" in missing.err and not Path("merged.json").exists()
    assert "more than once" in inline("merge 1.json 2.json 3.json 3.json").err
    for other in ("", f"--baseline {baseline} --template t.jinja"):
        inline(f"{CHECK} --shard 2/3 --json 2.json {other}")
        assert "zoo, options or baseline" in inline("merge 1.json 2.json 3.json").err


def test_a_shard_may_be_empty(inline):
    outputs = "--html r.html --markdown r.md --junit r.xml"
    statuses = [inline(f"{CHECK} --zoo={zoo_of_one()} --shard {i}/2 --json {i}.json {outputs}").status for i in (1, 2)]
    assert statuses == [1, 0]
    assert inline("merge 1.json 2.json").status == 1


def zoo_of_one():
    Path("one.toml").write_text('models.only = "builtin:plain-marks"')
    return "one.toml"


FIRST = Report(1, 0, {"transformers": "5"}, [], shard=(1, 2))
SECOND = replace(FIRST, shard=(2, 2))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (replace(SECOND, seed=1), "seed is 0 and 1"),
        (replace(SECOND, versions={"transformers": "4"}), "version of transformers"),
        (replace(SECOND, versions={}), "version of transformers"),
        (replace(SECOND, baseline="known.json"), "baseline is None and known.json"),
        (replace(SECOND, models=[ModelRecord(ModelSpec("m", "m"))]), "no results for m"),
        (replace(SECOND, shard=(2, 3)), "number of shards"),
        (replace(SECOND, shard=None), "number of shards"),
    ],
)
def test_shards_of_different_runs_are_refused(other, cause):
    with pytest.raises(UsageError, match=cause):
        merge([("a", FIRST), ("b", other)])


def test_one_partial_shard_makes_the_whole_partial():
    assert merge([("a", FIRST), ("b", replace(SECOND, partial=True))]).partial


@pytest.mark.parametrize("text", ["0/3", "4/3", "3", "a/b"])
def test_a_wrong_shard_is_refused(inline, text):
    with pytest.raises(SystemExit, match="2"):
        inline(f"check --shard {text}")
