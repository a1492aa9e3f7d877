"""The import rule of docs/architecture.md."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STANDS_ON = {
    "data": [],
    "format": ["data"],
    "models": ["format"],
    "reports": ["data"],
    "strategies": ["models"],
    "runtime": ["format"],
    "subjects": ["models", "runtime"],
    "properties": ["strategies", "subjects"],
    "engine": ["properties", "reports"],
    "audit": ["engine"],
    "repair": ["engine"],
    "cli": ["audit", "repair"],
    "pytest_plugin": ["cli"],
}


def within_reach(part):
    return {part, "errors", "limits", "plugins"}.union(*map(within_reach, STANDS_ON[part]))


@pytest.mark.parametrize("part", STANDS_ON)
def test_imports_point_one_way(part):
    files = [*(ROOT / part).rglob("*.py"), *(ROOT / "src/titofuzz" / part).rglob("*.py")]
    imports = re.compile(r"^ *(?:from|import) titofuzz\.(\w+)", re.MULTILINE)
    found = [(file.name, other) for file in files for other in imports.findall(file.read_text(encoding="utf-8"))]
    assert found
    assert [(name, other) for name, other in found if other not in within_reach(part)] == []
