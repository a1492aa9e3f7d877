import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from titofuzz.data.baseline import Baseline, FormatCheck, Retest, Review, Shown
from titofuzz.data.case import Case
from titofuzz.data.finding import Blame, Finding
from titofuzz.data.report import ModelRecord, Report, Result
from titofuzz.data.spec import ModelSpec
from titofuzz.reports.baseline import accept, prune, read_baseline
from titofuzz.reports.baseline_comparison import Comparison
from titofuzz.reports.files import STATE_FOLDER

CHECK = "check zoo -p tool-prefix stop-token --examples 10"
AGAIN = f"{CHECK} --baseline titofuzz-baseline.json"
BASELINE = Path("titofuzz-baseline.json")
UNSTABLE = "{%- if messages[-1].role == 'tool' %}!{% endif -%}\n"


@pytest.fixture(scope="module")
def accepted_once():
    return {}


@pytest.fixture
def template(inline, model_copy, accepted_once):
    """A zoo with one faulty model and one sound one, accepted. This is the sound one's template."""
    model_copy("plain-marks", "zoo/faulty")
    sound = model_copy("chatml", "zoo/sound")
    if not accepted_once:
        assert inline(CHECK).status == 1
        assert inline("baseline --reason=ticket-7").status == 0
        accepted_once.update({path: path.read_bytes() for path in (BASELINE, *STATE_FOLDER.iterdir())})
    for path, content in accepted_once.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    return sound / "chat_template.jinja"


def changes(done, kind):
    return [(it["model"], it["property"]) for it in done.report["baseline_changes"] if it["kind"] == kind]


def test_new_seeds_stay_green_and_leave_the_file_alone(inline, template):
    before = BASELINE.read_bytes()
    for seed in (1, 2):
        done = inline(f"{AGAIN} --seed {seed}")
        assert (done.status, done.report["baseline_changes"]) == (0, [])
        assert "known error faulty, stop-token/" in done.out and "(ticket-7)" in done.out
    inline("baseline --prune")
    assert BASELINE.read_bytes() == before
    assert str(Path.cwd()).encode() not in before


def test_a_broken_template_alone_is_red_and_then_fixed(inline, template):
    original = template.read_text()
    template.write_text(UNSTABLE + original)
    done = inline(AGAIN)
    new = [(cell["model"], it) for cell in done.report["results"] for it in cell["findings"] if not it["known"]]
    assert done.status == 1 and {model for model, _ in new} == {"sound"}
    assert [it["role"] for it in new[0][1]["case"]["messages"]] == ["user", "assistant", "tool"]
    assert "changed sound: the template went from" in done.out and "new error sound, tool-prefix/" in done.out

    inline("baseline")
    assert inline(AGAIN).status == 0
    template.write_text(original)
    done = inline(AGAIN)
    assert set(changes(done, "fixed")) == {("sound", "tool-prefix")} and "fixed sound, tool-prefix/" in done.out

    inline("baseline")
    assert all(it.fixed for it in read_baseline(BASELINE).models["sound"].findings)
    inline("baseline --prune")
    assert not read_baseline(BASELINE).models["sound"].findings
    assert read_baseline(BASELINE).models["faulty"].findings[0].reason == "ticket-7"


@pytest.mark.parametrize("is_fix_accepted", [False, True])
def test_a_fixed_finding_that_comes_back_is_new(inline, model_copy, is_fix_accepted):
    config = model_copy("chatml", "model") / "generation_config.json"
    sound, line = config.read_text(), "check model -p stop-token --examples 5"
    (config.parent / "tokenizer_config.json").write_text('{"eos_token": "<call>"}')
    config.write_text(faulty := "{}")
    assert inline(line).status == 1
    inline("baseline --reason ticket-7")
    line += f" --baseline {BASELINE}"
    config.write_text(sound)
    done = inline(line)
    assert done.status == 0 and changes(done, "fixed")
    if is_fix_accepted:
        inline("baseline")
        shutil.rmtree(".titofuzz")
    config.write_text(faulty)
    for _ in range(1 if is_fix_accepted else 2):
        done = inline(f"{line} --json red.json")
        assert done.status == 1 and "it was fixed, and has come back" in done.out

    # It is accepted on another machine, while this one goes on remembering the fix.
    shutil.copytree(".titofuzz", "cache")
    inline("baseline red.json")
    shutil.copytree("cache", ".titofuzz", dirs_exist_ok=True)
    done = inline(line)
    assert done.status == 0 and "ticket-7" in done.out


@pytest.mark.parametrize("source", ["", "{{ 1 // 0 }}"])
def test_a_template_that_renders_nothing_fixes_nothing(inline, model_copy, source):
    template = model_copy("plain-marks", "model") / "chat_template.jinja"
    original, line = template.read_text(), "check model -p stop-token renders --examples 5"
    inline(line)
    inline("baseline")
    template.write_text(source)
    done = inline(f"{line} --baseline {BASELINE}")
    assert done.status == 1 and not changes(done, "fixed")
    template.write_text(original)
    assert inline(f"{line} --baseline {BASELINE}").status == 0


def test_a_cell_that_a_known_fault_blocks_can_be_accepted(inline):
    Path("t.jinja").write_text("{% for m in messages[:1] %}<|user|>{{ m.content }}<|end|>{% endfor %}")
    narrow = "check t.jinja -p stop-token --examples 5"
    assert inline(narrow).status == 3 and inline("baseline").status == 3
    assert inline(f"{narrow} --baseline {BASELINE}").status == 3
    line = narrow.replace("-p", "-p lossless")
    assert inline(line).status == 1
    assert "keeps stop-token from being checked" in inline("baseline").out
    done = inline(f"{line} --baseline {BASELINE}")
    assert done.status == 0 and done.report["results"][-1]["status"] == "unchecked"


def test_a_fault_too_rare_to_find_is_replayed(inline, template):
    original = template.read_text()
    template.write_text(UNSTABLE + original)
    inline(CHECK)
    inline("baseline")
    content = json.loads(BASELINE.read_text().replace('"content": "a"', f'"content": "{"a" * 29}"'))
    del content["models"]["sound"]["pin"]
    BASELINE.write_text(json.dumps(content))
    rare = "(messages[0].content | string).count('a' * 29) == 1 and"
    template.write_text(UNSTABLE.replace("if", f"if {rare}", 1) + original)
    done = inline(AGAIN)
    assert (done.status, changes(done, "fixed")) == (0, [])
    assert "known error sound, tool-prefix/" in done.out


def test_a_cell_that_stops_applying_is_red_until_accepted(inline, template):
    template.write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    done = inline(AGAIN)
    assert done.status == 1 and ("sound", "tool-prefix") in changes(done, "regressed")
    assert "no longer applies" in inline("baseline").out
    assert inline(AGAIN).status == 0


def test_an_unchecked_model_is_a_regression_that_cannot_be_accepted(inline, template):
    before = BASELINE.read_bytes()
    Path("zoo/faulty/tokenizer.json").write_text("{")
    done = inline(AGAIN)
    assert (done.status, changes(done, "regressed"), changes(done, "fixed")) == (3, [("faulty", None)], [])
    assert inline("baseline --prune").status == 3
    assert BASELINE.read_bytes() == before


def test_a_model_that_leaves_the_zoo_is_red_until_pruned(inline, template):
    assert inline(AGAIN.replace("check zoo", "check zoo/sound")).status == 0
    inline("baseline --prune")
    assert set(read_baseline(BASELINE).models) == {"faulty", "sound"}
    shutil.rmtree("zoo/faulty")
    done = inline(AGAIN)
    assert (done.status, changes(done, "regressed")) == (1, [("faulty", None)])
    inline("baseline --prune")
    assert inline(AGAIN).status == 0


def test_a_change_of_library_or_tokenizer_is_named(inline, template):
    content = json.loads(BASELINE.read_text())
    content["versions"]["transformers"] = "4.0"
    BASELINE.write_text(json.dumps(content), encoding="utf-8-sig")
    with (template.parent / "tokenizer.json").open("a") as file:
        file.write("\n")
    done = inline(AGAIN)
    assert done.status == 0
    assert "the library transformers went from 4.0 to" in done.out and "changed sound: the tokenizer" in done.out


def test_a_full_disk_leaves_the_baseline_whole(inline, template, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = BASELINE.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    done = inline("baseline")
    assert (done.status, done.err) == (2, f"titofuzz: cannot write {BASELINE}: No space left on device\n")
    done = inline(f"{AGAIN} --json out.json")
    assert done.status == 2 and "0 new errors" in done.out
    assert BASELINE.read_bytes() == before
    assert {path.name for path in Path().iterdir()} == {".titofuzz", "zoo", BASELINE.name}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<<<<<<< HEAD", "is not valid JSON"),
        ('{"format": 99}', "has format 99"),
        ('{"format": 1, "seed": 0, "versions": {}, "results": []}', "is not a titofuzz baseline"),
        ('{"format": 1, "versions": {}, "models": {"m": {"findngs": []}}}', "models.m.findngs"),
    ],
)
def test_a_wrong_baseline_is_refused(inline, content, cause):
    BASELINE.write_text(content)
    done = inline(f"check builtin:reference --baseline {BASELINE}")
    assert done.status == 2 and cause in done.err and done.err.count("\n") == 1


def test_a_mistyped_baseline_is_not_an_empty_one(inline):
    assert "there is no baseline b.json" in inline("check builtin:reference --baseline b.json").err


RECORD = ModelRecord(ModelSpec("m", "m"), template_hash="one", templates={"default": "one"})
EDITED = replace(RECORD, template_hash="two")
KNOWN = Finding("p/k/a", "k", "warning", "hostile", "", Blame("template", 4), Case([]))
SIBLING = replace(KNOWN, id="p/k/b")
ELSEWHERE = replace(SIBLING, blame=Blame("template", 9))
WORSE = replace(KNOWN, severity="error")
RENAMED = replace(WORSE, id="p/new", kind="new")


def report_of(*findings, record=RECORD, **keys):
    return Report(1, 0, {"titofuzz": "1"}, [Result("m", "p", "broken", 1, None, list(findings))], [record], **keys)


def accepted(*findings, record=RECORD):
    return accept(Baseline(2, {}, {}), report_of(*findings, record=record), "why")


def compare(findings, retest, record=RECORD, version="1", baseline=None, format=None):
    comparison = Comparison(baseline or accepted(KNOWN), {"titofuzz": version})
    review = Review({KNOWN.id: retest}, format)
    (result,), changes = comparison.of_model(record, report_of(*findings).results, review)
    return result.findings, changes


@pytest.mark.parametrize(
    ("findings", "record", "standing", "is_known"),
    [
        pytest.param([KNOWN], EDITED, KNOWN, True, id="same id"),
        pytest.param([WORSE], RECORD, WORSE, False, id="more severe"),
        pytest.param([replace(KNOWN, tier="wire")], EDITED, KNOWN, False, id="same id, tamer after an edit"),
        pytest.param([KNOWN, SIBLING], RECORD, KNOWN, True, id="same line"),
        pytest.param([KNOWN, SIBLING], EDITED, KNOWN, False, id="same line after an edit"),
        pytest.param([KNOWN, ELSEWHERE], RECORD, KNOWN, False, id="other line"),
        pytest.param([KNOWN, replace(SIBLING, kind="other")], RECORD, KNOWN, False, id="other kind"),
        pytest.param([KNOWN, replace(SIBLING, blame=Blame("your-code", 4))], RECORD, KNOWN, False, id="own code"),
        pytest.param([KNOWN, replace(SIBLING, replay_options=["-"])], RECORD, KNOWN, False, id="own property"),
        pytest.param([SIBLING], EDITED, KNOWN, True, id="in its place"),
        pytest.param([ELSEWHERE], EDITED, KNOWN, False, id="in its place but on another line"),
        pytest.param([SIBLING], EDITED, SIBLING, False, id="another fault on its case"),
        pytest.param([replace(SIBLING, tier="wire")], EDITED, KNOWN, False, id="tamer after an edit"),
        pytest.param([SIBLING], EDITED, None, False, id="after a fix"),
    ],
)
def test_what_counts_as_known(findings, record, standing, is_known):
    assert compare(findings, Retest(standing), record)[0][-1].known is is_known


def test_an_edit_that_changes_no_output_counts_as_none():
    moved = replace(KNOWN, blame=ELSEWHERE.blame)
    assert compare([moved, ELSEWHERE], Retest(moved), EDITED, format=FormatCheck())[0][-1].known


@pytest.mark.parametrize(("now", "retest"), [(WORSE, Retest(WORSE)), (RENAMED, Retest(heir=Shown("p", RENAMED)))])
def test_an_upgrade_may_rename_and_regrade_only_while_the_model_is_unchanged(now, retest):
    more = replace(KNOWN, id="p/more", kind="more")
    (finding, extra), changes = compare([now, more], retest, version="2")
    assert (finding.known_reason, extra.known) == ("why", False)
    assert "titofuzz now" in changes[0].description and "finds 1 more fault" in changes[1].description
    entries = accept(accepted(KNOWN), report_of(finding, baseline_changes=changes), "later").models["m"].findings
    assert [(it.id, it.severity, it.reason) for it in entries] == [(now.id, "error", "why")]
    assert not compare([now], retest, EDITED, version="2")[0][0].known
    assert not compare([now], retest)[0][0].known


def test_entries_that_an_upgrade_makes_one_keep_both_reasons():
    baseline = accept(accepted(KNOWN), report_of(RENAMED), "how")
    review = Review({KNOWN.id: Retest(heir=Shown("p", RENAMED)), RENAMED.id: Retest(RENAMED)})
    results, changes = Comparison(baseline, {"titofuzz": "2"}).of_model(RECORD, report_of(RENAMED).results, review)
    (entry,) = accept(baseline, report_of(*results[0].findings, baseline_changes=changes)).models["m"].findings
    assert (entry.id, entry.reason) == (RENAMED.id, "how; why")


@pytest.mark.parametrize(
    ("retest", "record", "version", "kind"),
    [
        (Retest(), EDITED, "1", "fixed"),
        (Retest(), RECORD, "2", "changed"),
        (Retest(instead=RENAMED), EDITED, "1", "changed"),
        (Retest(doubt="it is refused"), EDITED, "1", "regressed"),
    ],
)
def test_what_counts_as_fixed(retest, record, version, kind):
    assert [it.kind for it in compare([], retest, record, version)[1] if it.finding_id] == [kind]


@pytest.mark.parametrize(
    ("option", "property"),
    [
        ({"bridge": "ours:step"}, "rollout"),
        ({"engine": "vllm=http://localhost:8000"}, "call-roundtrip"),
        ({"weights": True}, "tokenizer-config"),
    ],
)
def test_leaving_out_what_was_tested_does_not_fix_it(option, property):
    earlier = report_of(record=replace(RECORD, spec=ModelSpec("m", "m", **option)))
    results = [Result("m", property, "broken", 1, None, [KNOWN])]
    comparison = Comparison(accept(Baseline(2, {}, {}), replace(earlier, results=results)), {})
    _, changes = comparison.of_model(RECORD, [Result("m", property, "holds", 1)], Review({KNOWN.id: Retest()}))
    assert [it.kind for it in changes if it.property] == ["regressed"]


def test_accepting_one_model_says_nothing_of_the_libraries_of_another():
    other = replace(RECORD, spec=ModelSpec("n", "n"))
    later = replace(report_of(record=other), results=[], versions={"titofuzz": "2"})
    comparison = Comparison(accept(accepted(KNOWN), later), later.versions)
    assert (comparison.is_upgraded("m"), comparison.is_upgraded("n")) == (True, False)


def test_prune_keeps_what_still_fails_under_another_id():
    baseline, report = accepted(KNOWN), report_of(SIBLING)
    assert prune(baseline, replace(report, baseline="b.json")) == baseline
    assert not prune(baseline, report).models["m"].findings
