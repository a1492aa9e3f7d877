"""Installs the committed project from a wheel, an sdist and a git URL, and uses each install offline.

Then it installs each extra alone, with the manual's command, but for `trl`, which `make test-torch` installs.
Arguments are the Python interpreters to try, in turn. The default is this one.
"""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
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
NO_TORCH = "from importlib.util import find_spec; assert not find_spec('torch')"
# What titofuzz imports of each extra.
EXTRAS = {
    "gguf": "import gguf",
    "images": "import PIL.Image",
    "miles": "from titofuzz.subjects.adapters import import_library; import_library('miles')",
    "mistral": "import mistral_common.tokens.tokenizers.mistral",
    "parquet": "import pyarrow.parquet",
    "renderers": "import sys; from titofuzz.subjects.adapters import import_library; "
    "sys.version_info >= (3, 15) or import_library('renderers')",
    "weights": "import titofuzz.models.weights",
}
SITE_PACKAGES = "import sysconfig; print(sysconfig.get_path('purelib'), end='')"
TEMPLATE = """{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + '<|end|>' }}{% endfor %}
{%- if add_generation_prompt %}<|assistant|>{% endif %}"""


def run(*command, cwd, status=(0,), offline=False):
    env = os.environ | ({"HF_HUB_OFFLINE": "1"} if offline else {})
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, encoding="utf-8")
    if done.returncode not in status:
        sys.exit(f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def environment(python, folder):
    run(python, "-m", "venv", "--without-pip", folder, cwd=folder.parent)
    return folder / ("Scripts" if os.name == "nt" else "bin") / "python"


def install(python, requirement, cwd=None):
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-compile", requirement, cwd=cwd or python.parent)


def try_install(python, source, folder):
    (project := folder / "project").mkdir(parents=True)
    python = environment(python, folder / "venv")
    install(python, source)
    titofuzz = python.with_name("titofuzz")
    run(python, "-c", ONLY_TITOFUZZ, cwd=project)
    # One of the built-in models is broken on purpose.
    run(titofuzz, "check", "--examples=20", "--json=r.json", "--html=r.html", cwd=project, status=(1,), offline=True)
    results = json.loads((project / "r.json").read_text(encoding="utf-8"))["results"]
    assert "plain-text-reply" in {finding["kind"] for result in results for finding in result["findings"]}
    assert all(result["status"] != "unchecked" for result in results)
    (project / "zoo.toml").write_text('[models]\nsound = "builtin:reference"\n')
    assert " passed" in run(python, "-m", "pytest", "--titofuzz-examples=20", cwd=project, offline=True)
    (project / "untagged.jinja").write_text(TEMPLATE)
    run(titofuzz, "fix", "untagged.jinja", "-o", "fixed", "--examples=20", cwd=project, offline=True)
    assert "endgeneration" in (project / "fixed" / "chat_template.jinja").read_text()
    print(f"{run(python, '--version', cwd=project).strip()}: {Path(str(source)).name} works")
    return python


def try_extra(base, clone, extra, folder):
    """In an environment that sees the plain install at `base`, and no other extra."""
    python = environment(base, folder)
    ours, theirs = (run(it, "-c", SITE_PACKAGES, cwd=folder) for it in (python, base))
    Path(ours, "base.pth").write_text(theirs)
    install(python, f".[{extra}]", cwd=clone)
    run(python, "-c", f"{EXTRAS[extra]}\n{NO_TORCH}", cwd=folder, offline=True)
    added = [it.name.partition("-")[0] for it in Path(ours).glob("*.dist-info") if not it.name.startswith("titofuzz-")]
    print(f"the extra {extra} installs alone, and adds {', '.join(sorted(added)) or 'nothing'}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        run("git", "clone", ROOT, "clone", cwd=scratch)
        builder = environment(sys.executable, scratch / "builder")
        install(builder, "build")
        run(builder, "-m", "build", "--outdir", "dist", "clone", cwd=scratch)
        (wheel,), (sdist,) = (list((scratch / "dist").glob(it)) for it in ("*.whl", "*.tar.gz"))
        sources = zip([wheel, sdist, f"git+{(scratch / 'clone').as_uri()}"], cycle(sys.argv[1:] or [sys.executable]))
        pythons = [try_install(python, source, scratch / str(at)) for at, (source, python) in enumerate(sources)]
        project = tomllib.loads((scratch / "clone" / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        for extra in sorted(project["optional-dependencies"].keys() - {"dev", "test", "trl"}):
            try_extra(pythons[0], scratch / "clone", extra, scratch / extra)
