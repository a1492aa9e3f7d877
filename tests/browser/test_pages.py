"""The HTML pages, in a real Chromium."""

import shlex
from dataclasses import replace

import pytest

from titofuzz.cli.options import build_parser
from titofuzz.data.answer import answered
from titofuzz.data.finding import Blame, Strip
from titofuzz.data.report import BaselineChange, Report, Result
from titofuzz.reports.text import printable
from titofuzz.reports.token_view import Passage, Token, TokenSequence, TokenView

pytestmark = pytest.mark.browser
NAMES = ".row:not(.head) .name"
TITLE = "#detail h2"
PHONE = 360


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def cell(page, model, property):
    return page.locator(".row", has_text=model).get_by_label(f"{property}:")


def is_in_view(locator):
    """It starts on the screen, and no part of it is off to a side."""
    box, screen = locator.bounding_box(), locator.page.viewport_size
    return -1 <= box["y"] < screen["height"] - 20 and box["x"] >= 0 and box["x"] + box["width"] <= screen["width"]


def settled(page):
    """A link or Back takes effect in an event that comes later."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    return page


def test_the_matrix_puts_the_worst_model_first_and_opens_it(show, report):
    page = show(report)
    assert texts(page, NAMES) == ["faulty", "lost", "accepted", "gated", "clean"]
    assert texts(page, "#matrix .mark") == ["E", "w", "?", "?", "✓", "k", "s", "s", "✓", "–"]
    assert texts(page, TITLE) == ["faulty"]
    assert texts(page, ".finding > summary .badge") == ["error", "warning"]


def test_a_finding_shows_its_tokens_mask_difference_and_line(show, report):
    page = show(report, "#model=faulty&property=mask")
    assert texts(page, ".tf-chips .tf-chip") == ["<|go|>", "a", "·b", "↵"]
    assert texts(page, ".tf-chips .tf-trained") == ["a"]
    assert texts(page, ".tf-chips .tf-wrong") == ["·b"]
    assert texts(page, ".finding .source > *") == ["7", "{{ eos_token }}"]
    assert texts(page, ".coverage li") == ["never false21{% if documents %}"]


def test_a_stand_in_vocabulary_is_shown_in_runs_of_bytes(show, report, finding):
    strip = Strip("ids", [*b"user\nab", 256], [*"user\nab", "<|end|>"], 0, 8, mark=2, mask=[0] * 5 + [1] * 3)
    page = show(replace(report, results=[Result("m", "mask", "broken", 1, None, [replace(finding, strips=[strip])])]))
    assert texts(page, ".tf-chips .tf-chip") == ["us", "e", "r↵", "ab", "<|end|>"]
    assert texts(page, ".tf-chips .tf-wrong") == ["e"]
    assert texts(page, ".tf-chips .tf-trained") == ["ab", "<|end|>"]


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("", ["cut short", "5,000 rows audited", "departed: it left the zoo", "1,000 rows (20.0%)", "3-1002"]),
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
    assert texts(page, ".finding > summary .badge") == ["error", "warning", "note"]
    page.click("#affected")
    assert texts(page, NAMES) == ["faulty", "lost", "accepted", "gated"]
    press(page, "/", *"CRASH")
    assert texts(page, NAMES) == ["accepted"]
    page.click("[value=known]")
    assert texts(page, NAMES) == texts(page, ".finding") == []


def test_the_keyboard_reaches_a_cell_and_copies_its_script(show, report, finding):
    page = show(report)
    page.evaluate("() => { navigator.clipboard.writeText = async (text) => { window.copied = text } }")
    press(page, "Escape", "ArrowDown", "ArrowDown", "End")
    assert texts(page, TITLE) == ["acceptedrenders"]
    assert page.evaluate("location.hash") == "#model=accepted&property=renders"
    press(page, "Enter", "Tab", "Tab", "Tab", "Enter")
    assert page.evaluate("window.copied") == finding.script
    assert texts(page, ".copy") == ["Copied"]
    press(page, "Escape")
    assert page.evaluate("document.activeElement.ariaLabel") == "renders: known, in the baseline"


def test_the_theme_follows_the_system_until_it_is_switched(show, report):
    page = show(report)

    def brightness():
        return page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")

    for scheme, is_light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        assert (brightness() > 128) == is_light
    page.click("#theme")
    assert brightness() > 128


def test_content_stays_text(show, nasty_report, nasty):
    page = show(nasty_report)
    page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
    assert page.evaluate("document.title") == f"titofuzz audit of {printable(nasty)}: failed"
    assert page.evaluate("[document.images.length, document.scripts.length]") == [0, 4]
    assert texts(page, TITLE) == [printable(nasty)]
    assert texts(page, "#baseline li")[0].endswith(printable(nasty))
    assert texts(page, ".script pre")[-1] == nasty


def test_a_large_zoo_builds_only_the_rows_in_view(show, report, finding):
    results = [Result(f"m{number}", "mask", "broken", 1, None, [finding]) for number in range(1000)]
    page = show(replace(report, results=results, models=[]))
    assert len(texts(page, NAMES)) < 200
    assert len(texts(page, ".finding")) == 1
    press(page, "/", *"m999", "Enter")
    assert texts(page, TITLE) == texts(page, NAMES) == ["m999"]


def test_an_empty_shard(show):
    assert texts(show(Report(1, 0, {}, [], shard=(3, 3))), "#detail") == ["No model to show."]


def test_the_verdicts_lead_the_page_and_open_their_finding(show, checked):
    page = show(checked)
    assert page.evaluate("document.querySelector('header').nextElementSibling.id") == "answer"
    faulty = page.locator("#answer tr", has_text="faulty")
    assert texts(faulty, ".badge") == ["broken", "ready", "broken", "with-care", "refused", "ignored"]
    assert "the stop is left out" in texts(page, "#answer ol li")
    page.locator("#answer tr", has_text="toolless").get_by_text("unsupported").click()
    assert texts(settled(page), TITLE) == ["toolless"]
    assert "the template ignores tool calls" in page.inner_text(".verdicts")
    assert '"low" (default), "high"' in page.inner_text(".sheet")
    faulty.get_by_text("faulty").click()
    settled(page).locator(".verdicts").get_by_text("the stop is left out").first.click()
    assert is_in_view(settled(page).locator(".linked"))


def test_usual_findings_are_folded_and_an_excuse_is_shown(show, checked):
    page = show(checked, "#model=faulty")
    assert "it is common" not in page.inner_text("#detail")
    page.click(".usual > summary")
    page.get_by_text("it is odd").click()
    assert "it is common" in page.inner_text("#detail")
    assert "hostile-input: it spells a mark" in page.inner_text("#detail")


def test_one_cause_is_one_card_but_each_cell_has_its_own(show, report, finding):
    echo = replace(finding, id="renders/echo", same_as=finding.id)
    results = [Result("m", "mask", "broken", 1, None, [finding]), Result("m", "renders", "broken", 1, None, [echo])]
    page = show(replace(report, results=results))
    assert "also breaks renders" in page.locator(".finding").inner_text()
    cell(page, "m", "renders").click()
    assert f"the same as {finding.id}" in page.locator(".finding").inner_text()


def test_the_page_defines_properties_and_tiers(show, checked):
    page = show(checked, "#model=faulty&property=mask")
    assert texts(page, ".definition") == ["The mask is right."]
    assert "plain: Well-formed conversations" in page.inner_text(".finding")
    page.click("#glossary summary")
    assert {"mask", "wire", "warning", "with-care", "twin"} <= set(page.locator("#glossary dt").all_inner_texts())


def test_back_and_forward_retrace_clicks_and_filters(show, checked):
    page = show(checked)
    cell(page, "sound", "mask").click()
    press(page, "ArrowLeft", "ArrowRight", "/", *"tooll")
    assert page.evaluate("location.hash") == "#model=toolless&search=tooll"
    page.go_back()
    assert (texts(settled(page), TITLE), page.input_value("#query")) == (["soundmask"], "")
    page.go_back()
    assert texts(settled(page), TITLE) == ["faulty"]
    page.go_forward()
    page.go_forward()
    assert texts(settled(page), NAMES) == ["toolless"]


def test_the_address_of_a_filtered_page_opens_the_same_page(show, checked):
    page = show(checked)
    page.click("[value=warning]")
    page.select_option("#property", "mask")
    page.select_option("#order", "name")
    page.click("#affected")
    before = page.inner_text("main")
    assert page.reload()
    assert page.inner_text("main") == before
    assert (texts(page, NAMES), page.is_checked("[value=warning]")) == (["faulty"], False)


def test_each_finding_has_a_link_that_beats_the_filters(show, report):
    page = show(report, "#model=faulty&property=renders")
    link = page.locator(".finding.note .permalink").get_attribute("href")
    page = show(report, link.replace("&property=renders", ""))
    assert texts(page, ".finding[open] > summary .badge") == ["note"]
    assert is_in_view(page.locator(".linked"))


@pytest.mark.parametrize("place", ["#model=absent", "#model=sound&property=absent", "#model=sound&finding=absent"])
def test_a_link_to_something_unknown_says_so(show, checked, place):
    page = show(checked, place)
    assert "absent" in page.inner_text(".notice")
    assert "faulty" not in page.inner_text("#detail")


def test_the_command_needs_no_report_file(show, checked):
    words = shlex.split(texts(show(checked, "#model=faulty"), ".script pre")[0])
    arguments = build_parser().parse_args(words[1:])
    assert (words[1], arguments.models, arguments.property, arguments.seed) == ("check", ["org/faulty"], ("mask",), 7)


def test_a_character_of_several_tokens_is_whole(show, report, finding):
    strip = Strip("ids", [900, 901, 902], [" <0xE2><0x82>", "<0xAC>", "a"], 0, 3)
    page = show(replace(report, results=[Result("m", "mask", "broken", 1, None, [replace(finding, strips=[strip])])]))
    assert texts(page, ".tf-chips .tf-chip") == ["·€", "⋯", "a"]


@pytest.mark.parametrize("width", [1250, 900, PHONE])
def test_long_names_and_the_whole_matrix_are_on_screen(show, checked, width):
    def long(name):
        return f"{'organisation-' * 6}/{name}"

    models = [replace(it, spec=replace(it.spec, name=long(it.spec.name))) for it in checked.models]
    results = [replace(it, model=long(it.model)) for it in checked.results]
    page = show(answered(replace(checked, models=models, results=results)), width=width)
    overflowing = "its => its.filter(it => it.scrollWidth > it.clientWidth + 1).map(it => it.className || it.tagName)"
    assert page.locator("html, #scroller, .scrolls, .name, tbody th").evaluate_all(overflowing) == []
    cell(page, "faulty", "mask").click()
    assert is_in_view(page.locator(".finding").first)


def test_an_audit_has_its_file_totals_rates_and_every_row(show, report, finding):
    error = replace(finding, rows=[*range(1, 200, 2), 4998, 4999, 5000])
    warning = replace(finding, id="mask/odd", severity="warning", rows=[1, 2])
    results = [Result("m", "mask", "broken", 1, None, [warning, error])]
    page = show(replace(report, results=results, data_file="chats.jsonl"))
    totals = ["5,000 rows of chats.jsonl", "103 with errors (2.1%)", "1 more with warnings (<0.1%)"]
    assert texts(page, ".totals > *") == [*totals, "4,896 with neither (97.9%)"]
    assert texts(page, "#audit td") == ["error", "103", "2.1%", "warning", "2", "<0.1%"]
    assert texts(page, ".numbers")[0].split(", ") == [*map(str, range(1, 200, 2)), "4998-5000"]


def test_a_difference_shows_the_old_line_and_the_new(show, report, finding):
    old = Blame("template", 3, "{{ a }}", template="old")
    changed = replace(finding, blame=Blame("template", 4, "{{ b }}", "the edit", "new", old))
    change = BaselineChange("regressed", "clean", None, "the ids differ", topic="format", example=changed)
    page = show(replace(report, baseline_changes=[change]))
    page.get_by_text("See the conversation").click()
    assert texts(settled(page), ".finding .source > *") == ["3", "{{ a }}", "4", "{{ b }}"]


def test_the_token_page_has_a_title_a_key_and_marks_what_has_no_mask(show, nasty):
    tokens = [Token(1, "a", False, None), Token(2, "<0xC3>", False, 1), Token(3, "<0xA9>", False, 1)]
    view = TokenView([TokenSequence([Passage(nasty, [*tokens, Token(4, nasty, True, 0)])], nasty)])
    page = show(view.html_page(nasty), width=PHONE)
    assert texts(page, "h1") == [printable(nasty)]
    assert texts(page, ".tf-view .tf-chip")[:3] == ["a1 ?", "é2", "⋯3"]
    assert "? no one mask is right" in page.inner_text(".tf-key")
    assert page.evaluate("[document.scripts.length, document.documentElement.scrollWidth]") == [0, PHONE]
