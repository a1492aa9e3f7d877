"""JUnit XML: a suite for each model, a test case for each cell."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from titofuzz.data.finding import Finding
from titofuzz.data.report import BaselineChange, Exit, Result
from titofuzz.reports.diagnostic import diagnostic
from titofuzz.reports.overview import PARTIAL, Overview, urgency
from titofuzz.reports.text import change_remark, id_remark, plural, printable, printable_lines

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_xml(overview: Overview) -> str:
    """It has a failure or an error exactly when the exit status is not 0."""
    root = Element("testsuites", name="titofuzz")
    for model in {**overview.rows, **overview.baseline_changes}:
        _suite(root, overview, model)
    is_unexplained = overview.status is not Exit.CLEAN and not any(_count(root, it) for it in ("failure", "error"))
    if overview.report.partial or is_unexplained:
        case = _add(_add(root, "testsuite", name="titofuzz"), "testcase", classname="titofuzz", name="run")
        _add(case, "error", message=PARTIAL if overview.report.partial else "Nothing was checked.", type="incomplete")
    for holder in (root, *root):
        holder.set("tests", str(_count(holder, "testcase")))
        holder.attrib.update({name: str(_count(holder, tag)) for name, tag in _COUNTED.items()})
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(root: Element, overview: Overview, model: str) -> None:
    report, record = overview.report, overview.records.get(model)
    suite = _add(root, "testsuite", name=model, time=str(record.seconds if record else 0))
    facts = {"seed": report.seed, "rows": report.rows, "revision": record and record.revision, **report.versions}
    facts |= {f"verdict.{purpose}": it.answer for purpose, it in (record.verdicts if record else {}).items()}
    properties = _add(suite, "properties")
    for name, value in facts.items():
        if value is not None:
            _add(properties, "property", name=name, value=str(value))
    for result in overview.rows.get(model, {}).values():
        _cell(_add(suite, "testcase", classname=model, name=result.property), overview, result)
    if changes := overview.baseline_changes.get(model):
        _baseline(_add(suite, "testcase", classname=model, name="baseline"), changes)


def _cell(case: Element, overview: Overview, result: Result) -> None:
    def diagnostics(findings: list[Finding]) -> list[str]:
        return [diagnostic(result.model, it, overview.replay(result.model, it)).plain for it in findings]

    findings = sorted(result.findings, key=urgency)
    failing = [finding for finding in findings if overview.fails(finding)]
    reason = result.reason or result.status
    if failing:
        more = f" (and {plural(len(failing) - 1, 'other finding')})" * (len(failing) > 1)
        _add(case, "failure", *diagnostics(failing), message=failing[0].summary + more, type=failing[0].id)
    elif overview.state(result) == "unchecked":
        _add(case, "error", message=reason, type="unchecked")
    elif result.status in ("unchecked", "not-applicable"):
        _add(case, "skipped", message=reason)
    passing = [finding for finding in findings if not overview.fails(finding)]
    # In full, notes and usual findings would make up most of the file.
    minor = [it for it in passing if it.severity == "note" or it.usual]
    lines = [f"{it.severity} {id_remark(it)}: {it.summary}" + " (known)" * it.known for it in minor]
    remarks = [result.reason] if result.reason and (failing or result.status in ("holds", "broken")) else []
    if output := [*remarks, *diagnostics([it for it in passing if it not in minor]), *lines]:
        _add(case, "system-out", *output)


def _baseline(case: Element, changes: list[BaselineChange]) -> None:
    if regressed := [change_remark(change) for change in changes if change.kind == "regressed"]:
        examples = [diagnostic(it.model, it.example, heading="format").plain for it in changes if it.example]
        _add(case, "failure", *regressed, *examples, message=regressed[0], type="regressed")
    if others := [f"{change.kind} {change_remark(change)}" for change in changes if change.kind != "regressed"]:
        _add(case, "system-out", *others)


def _add(parent: Element, tag: str, *paragraphs: str, **attributes: str) -> Element:
    """XML cannot hold most control characters even as entities, so they are spelled out."""
    element = SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
    element.text = printable_lines("\n\n".join(paragraphs)) or None
    return element


def _count(holder: Element, tag: str) -> int:
    return sum(1 for _ in holder.iter(tag))
