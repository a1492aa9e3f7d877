"""Times `diff` and each report format, on a small input and on one ten times its size. It needs no test data."""

import html
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from common import write_figures

import titofuzz
from titofuzz.engine.fingerprints import fingerprints_of
from titofuzz.models.sources import builtin_models, local_path
from titofuzz.reports.outputs import WRITERS, write_outputs

MODELS = (100, 1_000)
EXAMPLES = (300, 3_000)
TEMPLATE_COPIES = (1, 10)
# Shows the page in a frame, and writes down when it had loaded and been laid out.
STOPWATCH = """<iframe src="{page}" width="1400" height="900" onload="this.contentDocument.body.offsetHeight;
document.title = 'took ' + performance.now()"></iframe>"""


def seconds(action, repeat=3):
    times = []
    for _ in range(repeat):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return round(min(times), 4)


def diff(*arguments):
    done = subprocess.run([sys.executable, "-m", "titofuzz", "diff", *map(str, arguments)], capture_output=True)
    assert done.returncode == 1, done


def multiplied(report, count):
    """A real report's models over and over, under other names."""
    records, results = [], []
    for number in range(count):
        record = report.models[number % len(report.models)]
        name = f"{record.spec.name}-{number}"
        records.append(replace(record, spec=replace(record.spec, name=name)))
        results += [replace(it, model=name) for it in report.results if it.model == record.spec.name]
    return replace(report, models=records, results=results)


def seconds_to_open(page):
    frame = page.with_name("stopwatch.html")
    frame.write_text(STOPWATCH.format(page=html.escape(page.name)))
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", f"--user-data-dir={page.parent}/profile"]
    shown = subprocess.run(["chromium", *flags, "--dump-dom", frame.as_uri()], capture_output=True, text=True).stdout
    return round(float(re.search(r"<title>took ([\d.]+)", shown)[1]) / 1000, 3)


def time_reports(report, folder):
    figures = {}
    for name in ("json", *WRITERS):
        path = folder / f"report.{name}"
        took = seconds(partial(write_outputs, report, {name: path}))
        figures[name] = {"seconds": took, "megabytes": round(path.stat().st_size / 1e6, 2)}
    if shutil.which("chromium"):
        figures["html"]["seconds to open"] = seconds_to_open(folder / "report.html")
    mended = [replace(it, findings=[]) if at % 50 == 0 else it for at, it in enumerate(report.results)]
    write_outputs(replace(report, results=mended), {"json": folder / "later.json"})
    figures["diff"] = {"seconds": seconds(partial(diff, folder / "report.json", folder / "later.json"), repeat=1)}
    return figures


def time_templates(folder, copies, examples):
    """The last copy of the template gets two edits, which every conversation with a reply shows."""
    source = (local_path("builtin:reasoning") / "chat_template.jinja").read_text()
    edited = source.replace("'</think>' -}}", "'</think>\\n' -}}")
    (folder / "old.jinja").write_text(source * copies)
    (folder / "new.jinja").write_text(source * (copies - 1) + edited)
    return seconds(partial(diff, folder / "old.jinja", folder / "new.jinja", "--examples", examples), repeat=1)


def main():
    report = titofuzz.check(*builtin_models(), examples=50)
    model = titofuzz.load_model("builtin:chatml")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        figures = {f"reports of {count} models": time_reports(multiplied(report, count), folder) for count in MODELS}
        sizes = [*((copies, EXAMPLES[0]) for copies in TEMPLATE_COPIES), (1, EXAMPLES[1])]
        figures["seconds to diff two templates"] = {
            f"{copies}x the template, {examples} examples": time_templates(folder, copies, examples)
            for copies, examples in sizes
        }
    figures["seconds to fingerprint a model"] = seconds(partial(fingerprints_of, model))
    write_figures("outputs", figures)


if __name__ == "__main__":
    main()
