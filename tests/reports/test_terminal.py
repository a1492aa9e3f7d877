"""What a check prints: the answer first and last, in few lines."""

import io
import json
import re
from argparse import Namespace
from dataclasses import replace

import pytest
from rich.console import Console

from titofuzz.cli import explain
from titofuzz.data.answer import answered
from titofuzz.data.finding import Blame
from titofuzz.data.report import Sheet
from titofuzz.reports.glossary import TRAITS
from titofuzz.reports.json_report import read_check_report, to_text
from titofuzz.reports.matrix import rows_of
from titofuzz.reports.merging import merge
from titofuzz.reports.terminal import MAX_LINES, Terminal
from titofuzz.strategies.traits import HOSTILE, WIRE


def printed(report, width=120, brief=True):
    terminal = Terminal(Console(file=io.StringIO(), width=width, height=24), brief=brief)
    for record in report.models:
        terminal.model(record, rows_of(report)[record.spec.name].values())
    terminal.summary(report)
    return terminal.console.file.getvalue().splitlines()


def only(report, name, findings=None):
    results = [it for it in report.results if it.model == name]
    if findings is not None:
        results = [replace(it, findings=findings if it.property == "mask" else []) for it in results]
    return answered(replace(report, results=results, models=[it for it in report.models if it.spec.name == name]))


def test_a_model_starts_with_its_answer_and_ends_with_it(checked):
    lines = printed(only(checked, "faulty"))
    assert [line.split()[:2] for line in lines[1:3]] == [["sft", "broken"], ["rl", "ready"]]
    text = "\n".join(lines)
    assert "the template refuses parallel calls → allow one call in a turn" in text
    assert re.search("ignores reasoning\n.* refuses parallel calls\n.*effort.*\n stops on <.end.> 9", text)
    hint = "`titofuzz fix` tries to repair a template"
    assert lines[-2] == "faulty: sft broken, rl ready, tools broken, serving with-care; " + hint


@pytest.mark.parametrize("layer", ["your-code", "engine"])
def test_fix_is_not_offered_for_a_fault_outside_the_model(checked, finding, layer):
    lines = printed(only(checked, "faulty", [replace(finding, blame=Blame(layer))]))
    assert lines[-2] == "faulty: sft broken, rl ready, tools broken, serving with-care"


def test_a_row_of_mask_bits_is_labelled(checked):
    assert any(re.fullmatch(r" +trained +0 +1 +0 +0", line) for line in printed(only(checked, "faulty")))


@pytest.mark.parametrize(
    ("word", "meaning"),
    [
        ("content-form", "a list of parts"),
        ("wire-input", "at most a warning"),
        ("rows/empty-reply", "Mend the row"),
        ("rollout/bridge-start", "what follows a stop token"),
        ("unforgeable/typed-boundary/user.content", "starts or ends a turn"),
        ("mask/no-such", "no finding of the kind 'no-such'"),
    ],
)
def test_explain_knows_the_words_that_reports_print(word, meaning, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert explain.run(Namespace(property=word)) == 0
    assert meaning in capsys.readouterr().out


def test_every_trait_that_sets_a_tier_is_explained():
    assert (WIRE | HOSTILE) - TRAITS.keys() == set()


def test_errors_are_in_full_and_the_rest_takes_a_line(checked):
    brief, full = ("\n".join(printed(only(checked, "faulty"), brief=it)) for it in (True, False))
    assert (brief.count(" replay titofuzz"), full.count(" replay titofuzz")) == (1, 3)
    assert "warning faulty: it is odd  mask/odd [hostile-input]\n" in brief
    assert "usual faulty: as with nearly every model, mask/common\n--show warning prints" in brief
    assert "excuse hostile-input: it spells a mark" in full


@pytest.mark.parametrize(("errors", "warnings"), [(0, 100), (2, 9), (3, 40), (100, 100)])
def test_a_model_fits_its_lines_and_no_finding_goes_uncounted(checked, finding, errors, warnings):
    severities = ["error"] * errors + ["warning"] * warnings
    findings = [replace(finding, id=f"mask/{at}", severity=it) for at, it in enumerate(severities)]
    lines = printed(only(checked, "faulty", findings))
    assert len(lines) <= MAX_LINES - 2, "two lines announce the first findings"
    for severity, count in (("error", errors), ("warning", warnings)):
        counted = sum(map(int, re.findall(rf"(\d+) more {severity}", "\n".join(lines))))
        assert sum(line.startswith(f"{severity} faulty") for line in lines) + counted == count


@pytest.mark.parametrize("width", [120, 60])
def test_the_last_screen_is_a_table_to_choose_from(checked, width):
    screen = printed(checked, width)[-24:]
    text = " ".join(" ".join(screen).split())
    assert "sft rl tools serving" in text
    assert re.search(r"faulty .*broken 1 ready broken 1 with-care 2 .*toolless .*ready ready unsupported 3", text)
    assert "refused" in text and "1 the stop is left out" in text and "none was tried" in text
    assert max(len(line) for line in screen[-12:-1]) <= width


def test_one_cause_is_shown_and_counted_once_unless_only_its_first_sign_is_known(checked, finding):
    echo = replace(finding, id="renders/echo", summary="it echoes", same_as=finding.id)
    text = "\n".join(printed(only(checked, "faulty", [finding, echo])))
    assert "also breaks renders" in text and "it echoes" not in text and "\n1 error, " in text
    assert "error faulty: it echoes" in printed(only(checked, "faulty", [replace(finding, known=True), echo]))


def test_a_template_for_another_task_takes_one_line(checked):
    report = only(checked, "sound")
    report = replace(report, models=[replace(report.models[0], sheet=Sheet(other_task="it ranks"))])
    assert printed(answered(report))[:2] == ["sound: unsupported, the template is not for chat: it ranks", ""]


def test_verdicts_survive_json_and_a_merge(checked, tmp_path):
    for name in rows_of(checked):
        (tmp_path / name).write_text(to_text(only(checked, name)))
    stored = json.loads((tmp_path / "faulty").read_text())["models"][0]["verdicts"]
    assert (stored["sft"]["answer"], stored["sft"]["because"]) == ("broken", ["mask/stop-not-trained"])
    assert merge([(name, read_check_report(tmp_path / name)) for name in rows_of(checked)]).models == checked.models


def test_a_report_from_before_verdicts_passes_nothing(checked, tmp_path):
    old = json.loads(to_text(checked))
    for model in old["models"]:
        del model["sheet"], model["verdicts"]
    (tmp_path / "old.json").write_text(json.dumps(old))
    text = "\n".join(printed(read_check_report(tmp_path / "old.json")))
    assert "ready" not in text and "check again" in text and "the stop is left out" in text


def test_the_command_line_gives_the_answer_and_explains_an_excuse(cli):
    done = cli("check", "builtin:reasoning", "--for", "tools", "--examples", "5", "--json", "report.json")
    lines = done.stdout.splitlines()
    assert len(lines) <= MAX_LINES and lines[-2].startswith("reasoning: sft with-care")
    assert done.report["uses"] == ["rl", "sft"]
    assert "mask/no-generation-tags" in done.report["models"][0]["verdicts"]["sft"]["because"]
    excused = next(
        it for cell in done.report["results"] for it in cell["findings"] if it["tier"] == "wire" and it["excuses"]
    )
    assert excused["excuses"][-1]["reason"] in cli("explain", excused["id"]).stdout
    assert "remedy" in cli("explain", "with-care").stdout
