"""Installs the committed project from a wheel, an sdist and a git URL, and uses each install offline.

Arguments are the Python interpreters to try, in turn. The default is this one.
"""

import os
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ONLY_TITOFUZZ = """
from importlib.metadata import files
from importlib.util import find_spec
tops = {path.parts[0] for path in files("titofuzz")} - {".."}
assert {top for top in tops if not top.endswith(".dist-info")} == {"titofuzz"}, tops
assert any(path.name == "py.typed" for path in files("titofuzz"))
assert not any(map(find_spec, ["torch", "properties", "strategies", "reports"]))
"""


def run(*command, cwd, status=0, offline=False):
    env = os.environ | ({"HF_HUB_OFFLINE": "1"} if offline else {})
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, encoding="utf-8")
    if done.returncode != status:
        sys.exit(f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def environment(python, folder):
    run(python, "-m", "venv", folder, cwd=folder.parent)
    return folder / ("Scripts" if os.name == "nt" else "bin") / "python"


def try_install(python, source, folder):
    (project := folder / "project").mkdir(parents=True)
    python = environment(python, folder / "venv")
    run(python, "-m", "pip", "install", source, cwd=project)
    run(python, "-c", ONLY_TITOFUZZ, cwd=project)
    # One of the built-in models is broken on purpose.
    report = run(python, "-m", "titofuzz", "check", "--html", "report.html", cwd=project, status=1, offline=True)
    assert "plain-text-reply" in report and "unchecked" not in report.splitlines()[-1]
    (project / "zoo.toml").write_text('[models]\nsound = "builtin:reference"\n')
    assert " passed" in run(python, "-m", "pytest", cwd=project, offline=True)
    print(f"{run(python, '--version', cwd=project).strip()}: {Path(str(source)).name} works")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        run("git", "clone", ROOT, "clone", cwd=scratch)
        builder = environment(sys.executable, scratch / "builder")
        run(builder, "-m", "pip", "install", "build", cwd=scratch)
        run(builder, "-m", "build", "--outdir", "dist", "clone", cwd=scratch)
        sources = [*sorted((scratch / "dist").iterdir()), f"git+{(scratch / 'clone').as_uri()}"]
        for number, (source, python) in enumerate(zip(sources, cycle(sys.argv[1:] or [sys.executable]))):
            try_install(python, source, scratch / str(number))
