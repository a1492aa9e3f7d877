import runpy
import shutil
from itertools import count
from pathlib import Path

import pytest

from titofuzz.reports.html_page import html_page
from titofuzz.reports.overview import Overview

# The pages are tested on the same sample reports as the other formats.
_SAMPLES = runpy.run_path(str(Path(__file__).parents[1] / "reports/conftest.py"))
nasty, finding, report, checked, nasty_report = map(
    _SAMPLES.get, ("nasty", "finding", "report", "checked", "nasty_report")
)


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "these tests need chromium on the PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def show(chromium, tmp_path):
    """Opens a report, or some HTML. Afterwards, the page must have raised nothing and fetched nothing."""
    page = chromium.new_page(viewport={"width": 1400, "height": 900})
    numbers, troubles = count(), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def open_page(content, place="", width=1400):
        path = tmp_path / f"{next(numbers)}.html"
        path.write_text(content if isinstance(content, str) else html_page(Overview(content)), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri() + place)
        return page

    yield open_page
    page.close()
    assert troubles == []
