"""Regenerates docs/report.png from a run on the built-in models. It needs chromium on the PATH."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).resolve().parent.parent / "docs/report.png"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        report = Path(scratch) / "report.html"
        # In an empty folder there is no zoo file, so the built-in models are checked. Some are faulty on purpose.
        subprocess.run([sys.executable, "-m", "titofuzz", "check", "--html", report], cwd=scratch, capture_output=True)
        if not report.exists():
            sys.exit("titofuzz check wrote no report")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 1000})
        page.goto(report.as_uri() + "#model=plain-marks&property=unforgeable")
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=PICTURE)
    print(f"wrote {PICTURE.name}: {PICTURE.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
