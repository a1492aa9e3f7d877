"""Regenerates docs/report.png from a run on the built-in models. It needs chromium on PATH."""

import subprocess
import sys
import tempfile
from pathlib import Path

PICTURE = Path(__file__).resolve().parent.parent / "docs/report.png"
SHOWN = "#model=reasoning&property=prompt-prefix"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch) / "report.html"
        # In an empty folder there is no zoo file, so the built-in models are checked. Some are faulty on purpose.
        subprocess.run([sys.executable, "-m", "titofuzz", "check", "--html", page], cwd=scratch, capture_output=True)
        if not page.exists():
            sys.exit("titofuzz check wrote no report")
        flags = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1360,640"]
        flags += [f"--user-data-dir={scratch}/profile", f"--screenshot={PICTURE}"]
        subprocess.run(["chromium", *flags, page.as_uri() + SHOWN], check=True, capture_output=True)
    print(f"wrote {PICTURE.name}: {PICTURE.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
