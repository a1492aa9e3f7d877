"""What commands write, and where."""

import json
import os
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from titofuzz.cli import baseline as command
from titofuzz.cli import main
from titofuzz.data.paths import portable_path
from titofuzz.reports.files import write_atomically


def write_report(name, model="m", **keys):
    results = [{"model": model, "property": "renders", "status": "holds", "cases": 1}]
    models = [{"spec": {"name": model, "source": model}}]
    Path(name).write_text(
        json.dumps({"format": 1, "seed": 0, "versions": {}, "results": results, "models": models} | keys)
    )


@pytest.mark.parametrize("named", ["other.json", "new/folder/b.json", "../outside.json"])
def test_a_report_cannot_say_where_to_write(inline, named):
    Path("other.json").write_text(other := '{"format": 1, "versions": {}, "models": {}}')
    write_report("r.json", baseline=named)
    done = inline("baseline r.json")
    assert done.status == 2 and "--baseline" in done.err
    assert sorted(os.listdir()) == ["other.json", "r.json"] and Path("other.json").read_text() == other
    assert not Path("../outside.json").exists()


def test_the_zoo_can(inline):
    write_report("r.json", baseline="ci/known.json")
    Path("zoo.toml").write_text('baseline = "ci/known.json"\nmodels.m = "builtin:chatml"')
    assert inline("baseline r.json").status == 0 and Path("ci/known.json").exists()
    Path("zoo.toml").rename("ci/zoo.toml")
    assert inline("baseline r.json --zoo ci/zoo.toml").status == 0 and Path("ci/ci/known.json").exists()


def test_nothing_written_holds_an_absolute_path(inline, model_copy, tmp_path, builtin_template):
    model_copy("plain-marks", "model")
    Path("t.jinja").write_text(builtin_template("chatml"))
    outputs = f"--json {tmp_path}/out/r.json --html out/r.html --markdown out/r.md --junit out/r.xml"
    line = f"check {tmp_path}/model t.jinja builtin:plain-marks ./nowhere -p stop-token unforgeable --examples 5"
    inline(line)
    inline("baseline --baseline out/b.json")
    inline(f"{line} --baseline {tmp_path}/out/b.json {outputs}")
    for file in (*Path("out").glob("*.*"), Path(".titofuzz/last-run.json")):
        if file.is_file():
            text = file.read_text()
            assert str(tmp_path) not in text and sys.prefix not in text, file


def test_a_path_outside_the_working_folder_hides_the_home_folder(monkeypatch, tmp_path):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "home/sam"))
    names = ("work/org/model", "work", "data/m", "home/sam/m")
    assert [portable_path(tmp_path / it) for it in names] == ["./org/model", ".", "../data/m", "~/m"]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_replacing_a_file_keeps_its_mode(tmp_path, mode):
    (file := tmp_path / "out").write_text("old")
    file.chmod(mode)
    (tmp_path / "link").symlink_to(file)
    write_atomically(tmp_path / "link", "new")
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", mode)


def test_baseline_calls_at_once_lose_nothing(inline, monkeypatch):
    def slowly(path, read=command.read_baseline):
        baseline = read(path)
        time.sleep(0.05)
        return baseline

    monkeypatch.setattr(command, "read_baseline", slowly)
    for name in "abcd":
        write_report(f"{name}.json", model=name)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: main(["baseline", f"{name}.json"]), "abcd")) == [0] * 4
    assert list(json.loads(Path("titofuzz-baseline.json").read_text())["models"]) == list("abcd")


def test_a_job_summary_keeps_earlier_text_and_other_files_do_not(inline, monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    write_report("r.json")
    for name in ("summary", "other.md"):
        Path(name).write_text("Built in 3 s")
        inline(f"merge r.json --markdown {name}")
    assert Path("summary").read_text() == "Built in 3 s\n\n" + Path("other.md").read_text()


def test_standard_output_that_goes_to_a_log_is_not_replaced(tmp_path):
    (log := tmp_path / "log").write_text("before ")
    code = "from titofuzz.reports.files import *; write_atomically(Path('/dev/stdout'), 'after')"
    with log.open("a") as output:
        subprocess.run([sys.executable, "-c", code], stdout=output, check=True)
    assert log.read_text() == "before after"
