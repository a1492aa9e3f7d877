"""The manual's commands and programs run as they are written, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from titofuzz.properties import select_properties

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.name)
def test_commands(page, python, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("zoo.toml", "titofuzz-baseline.json"):
        shutil.copy(ROOT / name, tmp_path)
    commands = re.findall(r"^\$ (.*)", "".join(blocks(page, "console")).replace("\\\n", ""), re.MULTILINE)
    assert commands
    elsewhere = "".join(it for other in PAGES[1:] for it in blocks(other, "console")) if page == PAGES[0] else ""
    for command in commands:
        if f"$ {command.partition('#')[0].strip()}\n" in elsewhere:
            continue  # The README repeats it from a page of the manual, where it runs.
        program, *arguments = shlex.split(command, comments=True)
        done = python(*["-m", program] * (program != "python"), *arguments, cwd=tmp_path)
        # Many examples show a finding, which is status 1.
        assert done.returncode in ((0, 1) if program == "titofuzz" else (0,)), (command, done.stdout, done.stderr)
        assert done.stdout and "Traceback" not in done.stderr, command


@pytest.mark.parametrize("name", ["checking.md", "architecture.md", "helpers.md"])
def test_programs(name, python, tmp_path):
    source = "\n".join(blocks(ROOT / "docs" / name, "python"))
    calls = [f"{test}()" for test in re.findall(r"^def (test_\w+)", source, re.MULTILINE)]
    (tmp_path / "program.py").write_text("\n".join([source, *calls]))
    done = python("program.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w\- ]", "", it.lower()).replace(" ", "-") for it in headings], anchor


def test_every_property_is_in_the_manual():
    manual = (ROOT / "docs/properties.md").read_text(encoding="utf-8")
    assert [it.name for it in select_properties() if it.family != "custom" and f"| `{it.name}` |" not in manual] == []
