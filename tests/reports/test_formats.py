import io
import re
import shlex
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from titofuzz.data.case import Case
from titofuzz.data.finding import Strip
from titofuzz.data.report import BaselineChange, Exit, Report, Result
from titofuzz.reports.changes import compare_reports
from titofuzz.reports.diagnostic import diagnostic
from titofuzz.reports.diff_terminal import print_changes, print_model_diff
from titofuzz.reports.json_report import read_report
from titofuzz.reports.junit import junit_xml
from titofuzz.reports.markdown import MAX_BYTES, markdown_summary
from titofuzz.reports.outputs import WRITERS, write_outputs
from titofuzz.reports.overview import Overview
from titofuzz.reports.script import script_body
from titofuzz.reports.terminal import Terminal
from titofuzz.reports.text import printable, replay_command

render_markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render


def is_printable(text):
    return text.replace("\n", "").isprintable()


def outcomes(report, fail_on="error"):
    root = ElementTree.fromstring(junit_xml(Overview(report, fail_on)))
    cases = {f"{it.get('classname')} {it.get('name')}": [part.tag for part in it] for it in root.iter("testcase")}
    return root, cases


def test_junit_has_a_case_for_each_cell(report):
    root, cases = outcomes(report)
    assert cases == {
        "clean mask": ["system-out"],
        "clean renders": ["skipped"],
        "clean baseline": ["system-out"],
        "faulty mask": ["failure"],
        "faulty renders": ["system-out"],
        "accepted mask": [],
        "accepted renders": ["system-out"],
        "lost mask": ["error"],
        "lost renders": ["error"],
        "gated mask": ["skipped"],
        "gated renders": ["skipped"],
        "departed baseline": ["failure"],
        "titofuzz run": ["error"],
    }
    assert root.attrib == {"name": "titofuzz", "tests": "13", "failures": "2", "errors": "3", "skipped": "3"}


@pytest.mark.parametrize("fail_on", ["error", "warning", "note"])
def test_junit_is_red_exactly_when_the_exit_status_is(report, fail_on):
    for result in report.results:
        alone = replace(report, results=[result], baseline_changes=[], partial=False)
        root, _ = outcomes(alone, fail_on)
        assert (root.get("failures") == root.get("errors") == "0") == (alone.exit_status(fail_on) is Exit.CLEAN)


@pytest.mark.parametrize("write", [junit_xml, markdown_summary])
def test_everything_in_the_report_is_written(report, write):
    text = write(Overview(report))
    words = ["cut short", "upstream knows", "it left the zoo", "it was wrong", "the hub answered 429", "it is gated"]
    words += ["the loop declined 2 steps", "it has no tools", "3, 4, 5", "and 988 more", "line 7", "Move the tag."]
    assert [word for word in words if word not in text] == []
    assert re.search("5,?000", text)


def test_markdown_has_a_verdict_and_a_matrix(report):
    html = render_markdown(markdown_summary(Overview(report)))
    assert "failed: 1 regression, 1 error, 1 warning, 1 note, 1 known, 1 fixed, 2 cells unchecked" in html
    assert re.findall(r"<td[^>]*>(.*?)</td>", html.partition("Matrix")[2])[:6] == [
        "faulty",
        "🔴",
        "🟡",
        "accepted",
        "✓",
        "⚪",
    ]


def test_markdown_leads_with_the_verdicts_and_folds_what_is_usual(checked):
    html = render_markdown(markdown_summary(Overview(checked)))
    assert re.findall("<h3>(.*?)</h3>", html)[0] == "Verdicts"
    row = ["faulty", "🔴 broken <sup>1</sup>", "🟢 ready", "🔴 broken <sup>1</sup>", "🟡 with-care <sup>2</sup>"]
    assert re.findall(r"<td[^>]*>(.*?)</td>", html)[7:14] == [*row, "refused", "ignored"]
    assert "<li>the template refuses parallel calls → allow one call in a turn</li>" in html
    assert "<li>mask/common: it is common (1 model)</li>" in html
    assert "refuses: parallel calls" in html


@pytest.mark.parametrize("write", WRITERS.values())
def test_each_format_has_the_verdicts_the_excuses_and_a_changed_formats_example(checked, finding, write):
    change = BaselineChange("regressed", "sound", None, "ids", topic="format", example=replace(finding, summary="zq"))
    text = write(Overview(replace(checked, baseline_changes=[change])))
    assert [word for word in ("with-care", "it spells a mark", "zq") if word not in text] == []


def test_markdown_fits_a_job_summary_and_keeps_the_worst(report, finding):
    warning = replace(finding, severity="warning", details=["é" * 2000])
    results = [Result(f"m{number}", "mask", "broken", 1, None, [warning]) for number in range(1000)]
    text = markdown_summary(Overview(replace(report, results=[*results, *report.results])))
    assert MAX_BYTES / 2 < len(text.encode()) <= MAX_BYTES < 2**20
    assert text.index("<b>faulty</b>") < text.index("<b>m0</b>")
    assert "more did not fit" in text
    assert "| m999 |" in text
    assert text.count("<details") == text.count("</details>")


@pytest.mark.parametrize("write", WRITERS.values())
def test_an_empty_shard(write):
    assert "titofuzz" in write(Overview(Report(1, 0, {}, [], shard=(3, 3))))


def test_content_stays_text_in_junit(nasty_report, nasty):
    root, _ = outcomes(nasty_report)
    assert root[0].get("name") == root.find(".//failure").get("message") == printable(nasty)
    assert printable(nasty) in root.find(".//failure").text


def test_content_stays_text_in_markdown(nasty_report):
    text = markdown_summary(Overview(nasty_report))
    html = render_markdown(text)
    assert is_printable(text)
    ours = "h2 h3 p ul ol li strong details summary b pre code table thead tbody tr th td sub sup"
    assert set(re.findall(r"</?([\w!-]+)", html)) <= set(ours.split())
    assert (html.count("<pre>"), html.count("<th"), html.count("<td")) == (2, 11, 18)


def test_content_survives_json(nasty_report, tmp_path):
    write_outputs(nasty_report, {name: tmp_path / name for name in ("json", *WRITERS)})
    assert read_report(tmp_path / "json") == nasty_report


def test_content_stays_text_in_the_terminal(nasty_report, report, nasty):
    terminal = Terminal(Console(file=io.StringIO(), markup=False), report_path=nasty)
    for record, result in zip(nasty_report.models, nasty_report.results, strict=True):
        terminal.model(record, [result], verbose=True)
    terminal.summary(nasty_report)
    print_model_diff(terminal, nasty_report)
    unfingerprinted = replace(nasty_report.models[0], fingerprints={nasty: "refused"})
    for other in (report, replace(nasty_report, models=[unfingerprinted, nasty_report.models[1]])):
        print_changes(terminal, compare_reports(other, nasty_report))
        print_changes(terminal, compare_reports(nasty_report, other))
    assert printable(nasty) in terminal.console.file.getvalue()
    assert is_printable(terminal.console.file.getvalue())


def test_content_stays_text_in_scripts_and_commands(nasty):
    case = Case([{"role": "user", "content": nasty}], None, {nasty: nasty})
    script, names = script_body(case, None, "pass"), {}
    exec(script, names)
    assert is_printable(script)
    assert (names["messages"], names["kwargs"]) == (case.messages, case.kwargs)
    assert shlex.split(replay_command("a'; `b` $(c)", "-x"))[2:] == ["--model=a'; `b` $(c)", "--id=-x"]


def test_a_diagnostic_aligns_marks_that_are_at_different_positions(finding):
    strips = [Strip("old", [1, 2], ["aa", "X"], 0, 2, 1), Strip("new", [3, 4, 1, 5], ["cc", "dd", "aa", "Y"], 4, 8, 7)]
    lines = diagnostic("m", replace(finding, strips=strips)).plain.splitlines()
    columns = {line.index(mark) for line in lines for mark in "XY^" if mark in line}
    assert len(columns) == 1
    assert any(line.endswith("^ token 1: 2 against 5") for line in lines)
