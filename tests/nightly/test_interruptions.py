import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
BASELINE = '{"format": 1, "versions": {}, "models": {}}'


@pytest.mark.parametrize("victim", [signal.SIGINT, signal.SIGTERM, "worker"])
def test_a_run_cut_short_leaves_a_partial_report(tmp_path, victim):
    (tmp_path / "b.json").write_text(BASELINE)
    words = "check builtin:plain-marks -p stop-token --time 200 --baseline b.json --json r.json"
    with subprocess.Popen(
        [sys.executable, "-m", "titofuzz", *words.split()],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        # A shell starts background jobs, such as a CI step, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # This comes through the pipe while the model has minutes to go.
        assert process.stdout.readline().startswith("found error plain-marks, stop-token/")
        worker = next(it for server in psutil.Process(process.pid).children() for it in server.children())
        if victim == "worker":
            worker.kill()
        else:
            process.send_signal(victim)
        assert "PARTIAL RUN" in process.stdout.read()
    report = json.loads((tmp_path / "r.json").read_text())
    (cell,) = report["results"]
    assert report["partial"] and cell["status"] == "unchecked" and cell["findings"]
    assert process.returncode == 1 and not worker.is_running()
    assert (tmp_path / "b.json").read_text() == BASELINE


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_log_on_a_full_disk_leaves_a_partial_report(tmp_path):
    words = "check builtin:plain-marks -p stop-token --examples 10 --json r.json"
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "titofuzz", *words.split()]
        done = subprocess.run(command, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "titofuzz: No space left on device\n")
    assert json.loads((tmp_path / "r.json").read_text())["partial"]
