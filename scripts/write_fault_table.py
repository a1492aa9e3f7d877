"""Writes docs/faults.md from the registered properties. A test fails while that page is out of date."""

from pathlib import Path

from titofuzz.properties import select_properties

PAGE = Path(__file__).parents[1] / "docs/faults.md"
INTRODUCTION = """# Every kind of fault

`scripts/write_fault_table.py` writes this page. A finding's id starts with its property and its kind. The severity is
that on plain input, for a use that the fault hurts. [Properties](properties.md) explains the rest, and
`titofuzz explain PROPERTY/KIND` gives the remedy.
"""


def cell(text):
    return text.replace("{subject}", "…").replace("|", "\\|")


def page():
    lines = [INTRODUCTION]
    for property in select_properties():
        if property.check.__module__.startswith("titofuzz."):
            lines += [
                f"## {property.name}\n",
                "| Kind | Severity | What is wrong | Milder because |",
                "|---|---|---|---|",
            ]
            lines += (
                f"| `{it.kind}` | {it.severity} | {cell(it.summary)} | {cell(it.excuse or '')} |"
                for it in property.faults
            )
            lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
