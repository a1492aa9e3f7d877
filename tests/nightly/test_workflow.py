import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from titofuzz.models.sources import local_path
from titofuzz.models.zoo import read_zoo

yaml = pytest.importorskip("yaml")
ROOT = Path(__file__).parents[2]
WORKFLOW = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())


def test_no_nightly_model_can_be_skipped():
    models = read_zoo(ROOT / WORKFLOW["env"]["ZOO"]).models
    assert len(models) >= 25
    assert not [it for it in models if it.optional or it.problem or local_path(it.source)]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_passes():
    subprocess.run(["actionlint", *(ROOT / ".github/workflows").iterdir()], check=True)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_workflows_own_commands(tmp_path):
    """On built-in models. TITOFUZZ_WORKFLOW_ZOO names a folder of others."""
    sources = [os.environ.get("TITOFUZZ_WORKFLOW_ZOO", "builtin:reference")]
    entries = (f"m{number} = {json.dumps(it)}" for number, it in enumerate(["builtin:plain-marks", *sources]))
    (tmp_path / "zoo.toml").write_text("\n".join(['baseline = "known.json"', "[models]", *entries]))
    shards = WORKFLOW["jobs"]["check"]["strategy"]["matrix"]["shard"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "CI": "true", "ZOO": "zoo.toml", "SEED": "17000000001", "FUZZ_SECONDS": "0.1"}

    def run_job(name, **more):
        scripts = [it["run"] for it in WORKFLOW["jobs"][name]["steps"] if "run" in it and it["name"] != "Install"]
        return [subprocess.run(["bash", "-ec", it], cwd=tmp_path, env=env | more).returncode for it in scripts]

    for shard in shards:
        run_job("check", SHARD=str(shard), SHARDS=str(len(shards)))
    assert run_job("report", GITHUB_STEP_SUMMARY="summary.md") == [1, 0]
    report = json.loads((tmp_path / "report/report.json").read_text())
    assert report["seed"] == 17000000001 and len(report["models"]) > len(sources)
    assert all(cell["status"] != "unchecked" for cell in report["results"])
    assert "m0" in (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert len(list((tmp_path / ".titofuzz/corpus").iterdir())) == len(report["models"])

    subprocess.run(["titofuzz", "baseline", "report/report.json"], cwd=tmp_path, env=env, check=True)
    assert run_job("check", SHARD="1", SHARDS=str(len(shards)), SEED="17000000002") == [0]
