import json
import os
import re
import socket
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path

import pytest

import titofuzz
from titofuzz.engine.pool import pack
from titofuzz.models.zoo import read_zoo
from titofuzz.reports.baseline import read_baseline

ENVIRONMENT = dict(os.environ)
ROOT = Path(__file__).parents[2]
QUICK = ("--titofuzz-examples=10", "--titofuzz-jobs=1", "-p", "titofuzz", "--assert=plain")
ZOO = '[models]\nsound = "builtin:chatml"\nfaulty = "builtin:plain-marks"\n'
OWN_PROPERTY = """
import titofuzz

class Limit:
    messages = 2

@titofuzz.register_property("{name}")
def {name}(trial):
    assert len(trial.case.messages) <= Limit.messages, "too long"
"""


@pytest.fixture(autouse=True)
def no_other_plugins(monkeypatch):
    """Loading them would double the cost of each run."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


@pytest.fixture
def pytester(pytester, python, monkeypatch):
    """Its subprocesses are forks with the imports done."""

    def run(_, *arguments, timeout=None):
        env = {name: ENVIRONMENT[name] for name in ("HOME", "PYTHONPATH") if name in ENVIRONMENT}
        done = python(*arguments, cwd=pytester.path, env=env)
        return pytest.RunResult(done.returncode, done.stdout.splitlines(), done.stderr.splitlines(), 0)

    monkeypatch.setattr(pytester, "run", run)
    monkeypatch.setattr(pytester, "runpytest_subprocess", lambda *words: run(None, "-m", "pytest", *words))
    return pytester


def outcomes(result):
    found = re.findall(r"^zoo\.toml::(\S+) ([A-Z]+)", result.stdout.str(), re.MULTILINE)
    return dict(found)


def test_outcomes_of_a_users_zoo(pytester):
    pytester.makefile(".toml", zoo=f'baseline = "known.json"\n{ZOO}missing = "./nowhere"')
    arguments = ("-v", *QUICK, "-k", "stop-token or tool-prefix or unforgeable")
    result = pytester.runpytest_subprocess(*arguments, "--titofuzz-json=r.json")
    expected = {
        "sound::unforgeable": "PASSED",  # with a warning
        "sound::tool-prefix": "PASSED",
        "sound::stop-token": "PASSED",
        "faulty::unforgeable": "FAILED",
        "faulty::tool-prefix": "SKIPPED",
        "faulty::stop-token": "FAILED",
        "missing::unforgeable": "FAILED",
        "missing::tool-prefix": "SKIPPED",
        "missing::stop-token": "SKIPPED",
    }
    assert outcomes(result) == expected
    result.stdout.fnmatch_lines(["error faulty: *", "*replay titofuzz replay r.json --model=faulty*"])
    result.stdout.fnmatch_lines(["unchecked missing: no such file or folder*"])
    assert len(json.loads((pytester.path / "r.json").read_text())["results"]) == len(expected)

    pytester.run(sys.executable, "-m", "titofuzz", "baseline")
    result = pytester.runpytest_subprocess("-v", *QUICK, "zoo.toml::faulty::stop-token")
    assert (result.ret, outcomes(result)) == (0, {"faulty::stop-token": "XFAIL"})

    pytester.makefile(".toml", zoo='baseline = "known.json"\nmodels.faulty = "builtin:reference"')
    result = pytester.runpytest_subprocess("-v", *QUICK, "-k", "stop-token")
    assert outcomes(result) == {"faulty::stop-token": "FAILED"}
    result.stdout.fnmatch_lines(["regressed sound: it is in the baseline but not in the zoo", "fixed faulty, stop-*"])


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_own_properties_reach_the_workers(pytester, mode):
    pytester.makefile(".toml", zoo='plugins = ["house_rules"]\nmodels.sound = "builtin:reference"')
    pytester.makepyfile(house_rules=OWN_PROPERTY.format(name="brief"))
    pytester.mkdir("tests").joinpath("conftest.py").write_text(OWN_PROPERTY.format(name="short"))
    result = pytester.runpytest_subprocess("-v", *QUICK, "--assert=rewrite", f"--import-mode={mode}", "-k", "custom")
    assert outcomes(result) == {"sound::short": "FAILED", "sound::brief": "FAILED"}
    result.stdout.fnmatch_lines(["*short/assertion*", "*detail too long*"])
    if mode == "prepend":
        own_code = ("--plugin=conftest", "--import-from=tests")
        replayed = pytester.run(sys.executable, "-m", "titofuzz", "replay", "--id=short", *own_code)
        assert replayed.ret == 1 and "too long" in replayed.stdout.str()


def test_a_function_from_a_test_module_reaches_the_worker():
    def mask(tokenizer, messages, tools):
        ids = tokenizer.apply_chat_template(messages, tools=tools, return_dict=False)
        return ids, everything(ids)

    report = titofuzz.check("builtin:reference", properties=["mask"], examples=10, mask=mask)
    assert report.models[0].spec.mask is mask
    assert {finding.blame.layer for _, finding in report.findings("error")} == {"your-code"}


def test_a_function_that_cannot_be_sent_says_so():
    lock = threading.Lock()
    with pytest.raises(titofuzz.TitofuzzError, match=r"cannot be sent to a worker process.*lock"):
        pack(lambda: lock)


def everything(ids):
    return [1] * len(ids)


def test_the_plugin_costs_nothing_without_a_zoo(pytester):
    pytester.makepyfile("""
        import sys

        def test_modules():
            assert {it for it in sys.modules if it.startswith("titofuzz")} == {"titofuzz", "titofuzz.pytest_plugin"}
    """)
    subprocess.run([sys.executable, "-m", "pytest", *QUICK], check=True)
    assert not (pytester.path / ".titofuzz").exists()


@pytest.mark.parametrize(
    ("zoo", "option", "line"),
    [("[models", "-q", "titofuzz: zoo.toml is not valid TOML*"), (ZOO, "--titofuzz-for=chat", "*--titofuzz-for: 'ch*")],
)
def test_a_wrong_zoo_or_option_gives_one_line(pytester, zoo, option, line):
    pytester.makefile(".toml", zoo=zoo)
    result = pytester.runpytest_subprocess(*QUICK, option)
    result.stdout.fnmatch_lines([line])
    assert result.ret == pytest.ExitCode.INTERRUPTED and "Traceback" not in result.stdout.str()


@pytest.mark.parametrize(
    "foreign", ["[animals]\nlion = 3", "[models]\ncat = 'tabby'", "not TOML", "[models.big]\nlayers = 3", ""]
)
def test_another_projects_zoo_is_left_alone(pytester, foreign):
    (pytester.path / "zoo.toml").write_text(foreign)
    pytester.makepyfile("def test_theirs(): pass")
    result = pytester.runpytest_subprocess("-p", "titofuzz")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["titofuzz: zoo.toml names no model*"])


def test_a_damaged_zoo_fails_but_lets_other_tests_run(pytester):
    pytester.makefile(".toml", zoo="[modles.tuned]\nsorce = 'owner/name'")
    pytester.makepyfile("def test_theirs(): pass")
    result = pytester.runpytest_subprocess("-p", "titofuzz")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["titofuzz: zoo.toml: unknown key 'modles'*"])


@pytest.fixture
def socket_gateway(pytester):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=pytester.path) as server:
        server.stdout.readline()
        yield f"socket={address}//chdir={pytester.path}"
        server.kill()


def test_xdist_keeps_a_model_on_one_worker(pytester, request):
    pytest.importorskip("xdist")
    pytester.makefile(".toml", zoo=ZOO)
    pytester.makepyfile("def test_unrelated_prefix(): pass")
    workers = ("-p", "xdist", "--dist=load", "--tx=popen", f"--tx={request.getfixturevalue('socket_gateway')}")
    result = pytester.runpytest_subprocess("-v", *QUICK, *workers, "-k", "prefix", "--titofuzz-json=r.json")
    result.assert_outcomes(passed=6, skipped=1)
    homes = defaultdict(set)
    for worker, model in re.findall(r"\[(gw\d)\].* zoo\.toml::(\w+)", result.stdout.str()):
        homes[model].add(worker)
    assert sorted(map(sorted, homes.values())) == [["gw0"], ["gw1"]]
    assert len(json.loads((pytester.path / "r.json").read_text())["results"]) == 6


def test_bare_pytest_here_is_green_and_shows_the_known_faults(pytester, monkeypatch):
    for name in ("conftest.py", "zoo.toml", "titofuzz-baseline.json"):
        (pytester.path / name).write_bytes((ROOT / name).read_bytes())
    pytester.makepyfile("def test_not_in_the_zoo_plain_marks(): assert False")
    monkeypatch.setenv("HF_HUB_CACHE", str(pytester.path / "empty"))
    result = pytester.runpytest_subprocess("-v", "--titofuzz-examples=20")
    seen = outcomes(result)
    assert result.ret == 0 and seen["plain-marks::unforgeable"] == "XFAIL" and seen["reference::lossless"] == "PASSED"
    assert {outcome for name, outcome in seen.items() if name.startswith("qwen3::")} == {"SKIPPED"}
    result.stdout.fnmatch_lines(["known error plain-marks, unforgeable/*", "skipped qwen3: *"])


def test_the_default_baseline_covers_the_default_zoo():
    zoo = read_zoo(ROOT / "zoo.toml")
    models = read_baseline(zoo.baseline).models
    assert set(models) == {spec.name for spec in zoo.models}
    assert "tool-prefix" in {it.property for it in models["qwen3"].findings if it.severity == "error"}
