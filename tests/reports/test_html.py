from dataclasses import replace
from itertools import count

import pytest

from titofuzz.data.finding import Strip
from titofuzz.data.report import Report, Result
from titofuzz.reports.outputs import write_outputs
from titofuzz.reports.text import printable

NAMES = ".row:not(.head) .name"


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. Afterwards, the page must have raised nothing and fetched nothing."""
    numbers = count()

    def open_report(report, place=""):
        path = tmp_path / f"{next(numbers)}.html"
        write_outputs(report, {"html": path})
        browser.open(path.as_uri() + place)
        return browser

    yield open_report
    assert not browser.heard("Runtime.exceptionThrown")
    assert not [it for it in browser.heard("Log.entryAdded") if it["entry"]["level"] == "error"]
    assert len(browser.heard("Network.requestWillBeSent")) == 1


def test_the_matrix_puts_the_worst_model_first_and_opens_it(show, report):
    page = show(report)
    assert page.texts(NAMES) == ["faulty", "lost", "accepted", "gated", "clean"]
    assert page.texts("#matrix .mark") == ["E", "w", "?", "?", "✓", "k", "s", "s", "✓", "–"]
    assert page.texts("h2") == ["faulty"]
    assert page.texts(".finding > summary .badge") == ["error", "warning"]


def test_a_finding_shows_its_tokens_mask_difference_and_line(show, report):
    page = show(report, "#model=faulty&property=mask")
    assert page.texts(".tf-chips .tf-chip") == ["<|go|>", "a", "·b", "↵"]
    assert page.texts(".tf-chips .tf-trained") == ["a"]
    assert page.texts(".tf-chips .tf-wrong") == ["·b"]
    assert page.texts(".finding .source > *") == ["7", "{{ eos_token }}"]
    assert page.texts(".coverage li") == ["never false21{% if documents %}"]


def test_a_stand_in_vocabulary_is_shown_in_runs_of_bytes(show, report, finding):
    strip = Strip("ids", [*b"user\nab", 256], [*"user\nab", "<|end|>"], 0, 8, mark=2, mask=[0] * 5 + [1] * 3)
    page = show(replace(report, results=[Result("m", "mask", "broken", 1, None, [replace(finding, strips=[strip])])]))
    assert page.texts(".tf-chips .tf-chip") == ["us", "e", "r↵", "ab", "<|end|>"]
    assert page.texts(".tf-chips .tf-wrong") == ["e"]
    assert page.texts(".tf-chips .tf-trained") == ["ab", "<|end|>"]


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("", ["cut short", "5,000 rows audited", "departed: it left the zoo", "1,000 rows: 3, 4,", "and 988 more"]),
        ("#model=accepted&property=renders", ["known error", "in the baseline: upstream knows"]),
        ("#model=clean", ["the loop declined 2 steps", "it has no tools", "mask/old: it was wrong"]),
        ("#model=lost", ["the hub answered 429"]),
        ("#model=gated", ["it is gated"]),
    ],
)
def test_everything_in_the_report_can_be_seen(show, report, place, words):
    text = show(report, place).evaluate("document.body.innerText")
    assert [word for word in words if word not in text] == []


def test_filters(show, report):
    page = show(report)
    page.click("[value=note]")
    assert page.texts(".finding > summary .badge") == ["error", "warning", "note"]
    page.click("#affected")
    assert page.texts(NAMES) == ["faulty", "lost", "accepted", "gated"]
    page.press("/", *"CRASH")
    assert page.texts(NAMES) == ["accepted"]
    page.click("[value=known]")
    assert page.texts(NAMES) == page.texts(".finding") == []


def test_the_keyboard_reaches_a_cell_and_copies_its_script(show, report, finding):
    page = show(report)
    page.evaluate("navigator.clipboard.writeText = async (text) => { window.copied = text }")
    page.press("Escape", "ArrowDown", "ArrowDown", "End")
    assert page.texts("h2") == ["acceptedrenders"]
    assert page.evaluate("location.hash") == "#model=accepted&property=renders"
    page.press("Enter", "Tab", "Tab", "Enter")
    assert page.evaluate("window.copied") == finding.script
    assert page.texts(".copy") == ["Copied"]
    page.press("Escape")
    assert page.evaluate("document.activeElement.ariaLabel") == "renders: known, in the baseline"


def test_the_theme_follows_the_system_until_it_is_switched(show, report):
    page = show(report)

    def brightness():
        return page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")

    for scheme, is_light in (("light", True), ("dark", False)):
        page.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        assert (brightness() > 128) == is_light
    page.click("#theme")
    assert brightness() > 128


def test_content_stays_text(show, nasty_report, nasty):
    page = show(nasty_report)
    page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
    assert page.evaluate("document.title") == "titofuzz: failed"
    assert page.evaluate("[document.images.length, document.scripts.length]") == [0, 4]
    assert page.texts("h2") == [printable(nasty)]
    assert page.texts("#baseline li")[0].endswith(printable(nasty))
    assert page.texts(".script pre")[1] == nasty


def test_a_large_zoo_builds_only_the_rows_in_view(show, report, finding):
    results = [Result(f"m{number}", "mask", "broken", 1, None, [finding]) for number in range(1000)]
    page = show(replace(report, results=results, models=[]))
    assert len(page.texts(NAMES)) < 200
    assert len(page.texts(".finding")) == 1
    page.press("/", *"m999", "Enter")
    assert page.texts("h2") == page.texts(NAMES) == ["m999"]


def test_an_empty_shard(show):
    assert show(Report(1, 0, {}, [], shard=(3, 3))).texts("#detail") == ["No model to show."]
