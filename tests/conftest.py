import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from titofuzz.data.spec import Settings
from titofuzz.engine.draws import draw_sketches
from titofuzz.engine.processes import import_environment
from titofuzz.engine.search import Search
from titofuzz.models.loading import load_model
from titofuzz.models.sources import local_path, resolve
from titofuzz.properties import select_properties

pytest_plugins = ["pytester"]

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

OFFLINE = {"HF_HUB_OFFLINE": "1"}
ENVIRONMENT = os.environ | OFFLINE


def pytest_configure(config):
    """Gives each xdist worker one core, so that a search does not start helpers for cores that are busy."""
    if hasattr(config, "workerinput") and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(config.workerinput["workerid"].removeprefix("gw")) % len(cores)]})


@pytest.fixture(scope="session")
def data():
    """The folder of real tokenizers and templates."""
    folder = os.environ.get("TITOFUZZ_TEST_DATA")
    if not folder:
        pytest.skip("TITOFUZZ_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def builtin_template():
    return lambda name: (local_path(f"builtin:{name}") / "chat_template.jinja").read_text()


@pytest.fixture
def template_file(tmp_path, builtin_template):
    """Writes a template: some source, or a built-in model's with each `(old, new)` edit made in it."""
    numbers = count()

    def write(source, *edits):
        source = builtin_template(source.removeprefix("builtin:")) if source.startswith("builtin:") else source
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        path = tmp_path / f"template{next(numbers)}.jinja"
        path.write_text(source, encoding="utf-8")
        return str(path)

    return write


@pytest.fixture(scope="session")
def search():
    """Searches one model in this process, and gives the results by property. Keywords are those of a zoo entry.

    It stops at the first finding for which `until` is true.
    """
    sketches = cache(draw_sketches)

    class Found(BaseException):
        pass

    def run(source, *properties, examples=40, seed=0, until=lambda _: False, **entry):
        def on_finding(_, finding):
            if until(finding):
                raise Found

        model = load_model(replace(resolve(str(source)), **entry))
        search = Search(model, select_properties(properties), Settings(examples=examples, seed=seed), on_finding)
        try:
            results = search.run(sketches(seed, examples))
        except Found:
            results = search.results()
        return {result.property: result for result in results}

    return run


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    """Like `subprocess.run` of `python -m MODULE ...` or `python SCRIPT ...`, without the seconds of imports.

    It is offline, unless `env` says otherwise.
    Setting a variable that is read on import, such as HF_HOME, costs a new interpreter.
    """
    folder = tmp_path_factory.mktemp("launcher")
    outputs = {name: folder / name for name in ("stdout", "stderr")}
    command, pipe = [sys.executable, Path(__file__).with_name("launcher.py")], subprocess.PIPE

    def run(*arguments, cwd, env=None):
        words, env = [str(argument) for argument in arguments], os.environ | OFFLINE | (env or {})
        is_forkable = sys.platform == "linux" and (words[0] == "-m" or not words[0].startswith("-"))
        if not is_forkable or import_environment(env) != import_environment(ENVIRONMENT):
            return subprocess.run([sys.executable, *words], cwd=cwd, env=env, capture_output=True, encoding="utf-8")
        for path in outputs.values():
            path.write_bytes(b"")
        request = {"arguments": words, "cwd": cwd, "env": env, **outputs}
        print(json.dumps(request, default=str), file=launcher.stdin, flush=True)
        status = int(launcher.stdout.readline())
        return subprocess.CompletedProcess(words, status, *(it.read_text(encoding="utf-8") for it in outputs.values()))

    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=ENVIRONMENT) as launcher:
        yield run


@pytest.fixture
def cli(python, tmp_path):
    """Runs the command line in a scratch folder. With `--json NAME`, the outcome has the parsed file as `report`."""

    def run(*arguments, env=None):
        words = [str(argument) for argument in arguments]
        done = python("-m", "titofuzz", *words, cwd=tmp_path, env=env)
        assert "Traceback" not in done.stderr, done.stderr
        written = tmp_path / words[words.index("--json") + 1] if "--json" in words else None
        done.report = json.loads(written.read_text()) if written and written.exists() else None
        return done

    return run
