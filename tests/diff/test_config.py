import json
import shutil
from dataclasses import replace
from itertools import count

import pytest

from titofuzz.cli import main
from titofuzz.data.report import FORMAT, ModelRecord, Report, Result
from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.diff.pair import load_pair
from titofuzz.engine.diff.search import DiffSearch
from titofuzz.models.loading import load_model
from titofuzz.models.sources import local_path, resolve
from titofuzz.reports.outputs import write_outputs

ORIGINAL = local_path("builtin:chatml")
IDS = {it["content"]: it["id"] for it in json.loads((ORIGINAL / "tokenizer.json").read_text())["added_tokens"]}
START, END = "<|im_start|>", "<|im_end|>"


def adding(*single):
    pieces = [{"SpecialToken" if it in IDS else "Sequence": {"id": it, "type_id": 0}} for it in single]
    tokens = {it: {"id": it, "ids": [IDS[it]], "tokens": [it]} for it in single if it in IDS}
    processor = {"type": "TemplateProcessing", "single": pieces, "pair": pieces, "special_tokens": tokens}
    return {"tokenizer": {"post_processor": processor}}


def stopping(*tokens):
    return {"generation_config": {"eos_token_id": [IDS[it] for it in tokens] or None}}


@pytest.fixture
def revised(tmp_path):
    """A copy of a model. Each keyword is a JSON file's name, with the keys to set in it."""
    numbers = count()

    def write(**files):
        folder = shutil.copytree(ORIGINAL, tmp_path / f"model{next(numbers)}")
        for name, keys in files.items():
            path = folder / f"{name}.json"
            path.write_text(json.dumps(json.loads(path.read_text()) | keys))
        return folder

    return write


def compare(old, new, load=load_model, **entry):
    pair = load_pair(resolve(str(old)), replace(resolve(str(new)), **entry), None, load)
    (result,) = DiffSearch(pair, ["config"], Settings()).run([], "pair")
    return result


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ({}, adding(START, "A"), "added-tokens"),
        ({}, adding("A", END), "added-tokens"),
        (adding(START, "A"), adding(END, "A"), "added-tokens"),
        (adding(END, "A"), adding("A", END), "added-tokens"),
        (stopping(END), stopping(END, START), "stop-tokens"),
        # The EOS token is the one that is gone from the list, and `generate` reads only the list.
        (stopping(END, START), stopping(START), "stop-tokens"),
        (stopping(), stopping() | {"tokenizer_config": {"eos_token": START}}, "stop-tokens"),
        (stopping(END, START), stopping(END, START) | {"tokenizer_config": {"eos_token": START}}, "eos-token"),
    ],
)
def test_a_setting_is_one_finding_whose_script_fails_until_it_is_undone(revised, old, new, kind):
    old, new = revised(**old), revised(**new)
    (finding,) = compare(old, new).findings
    assert (finding.kind, finding.severity) == (kind, "error")
    with pytest.raises(AssertionError):
        exec(finding.script, {})
    shutil.copytree(old, new, dirs_exist_ok=True)
    exec(finding.script, {})


def test_the_same_stops_in_another_form_are_no_difference(revised):
    assert compare(revised(**stopping(END, START)), revised(**stopping(START, END))).status == "holds"
    assert compare(revised(**stopping(END)), revised(**stopping())).status == "holds"


def test_a_bare_template_has_no_settings_but_those_of_its_zoo_entry(template_file):
    template = template_file("builtin:chatml")
    assert compare(ORIGINAL, template).status == "not-applicable"
    assert compare(template, ORIGINAL, stop_tokens=[START]).status == "not-applicable"
    assert [it.kind for it in compare(ORIGINAL, template, stop_tokens=[START]).findings] == ["stop-tokens"]


def test_stops_that_are_not_known_are_not_called_the_same(revised):
    def load(spec):
        model = load_model(spec)
        model.origin = replace(model.origin, stops_unknown=True)
        return model

    assert compare(revised(), revised(), load).status == "unchecked"


def test_the_command_exits_as_for_any_difference(cli, revised):
    old, new = revised(**stopping(END)), revised(**stopping(END, START))
    done = cli("diff", old, new, "--only", "config", "--examples", 1, "--html", "diff.html")
    assert (done.returncode, "differs config" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ({"stop_tokens": [END]}, {"stop_tokens": [END, START]}, 1),
        ({"stop_tokens": [START, END]}, {"stop_tokens": [END, START]}, 0),
        ({"adds_bos": False}, {"adds_bos": True}, 1),
        ({"adds_bos": None}, {"adds_bos": True}, 0),
    ],
)
def test_two_reports(tmp_path, old, new, status):
    paths = [tmp_path / "old.json", tmp_path / "new.json"]
    for path, facts in zip(paths, (old, new), strict=True):
        report = Report(
            FORMAT, 0, {}, [Result("m", "renders", "holds", 9)], [ModelRecord(ModelSpec("m", "m"), **facts)]
        )
        write_outputs(report, {"json": path})
    assert main(["diff", *map(str, paths)]) == status
