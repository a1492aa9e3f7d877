"""The regression job: pytest beside the command line, `merge` on growing input, and new seeds against a baseline."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import parser_for, write_figures

SHARDS = 4


def timed(folder, module, *words):
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", module, *map(str, words)], cwd=folder, capture_output=True)
    return round(time.perf_counter() - started, 2), done.returncode


def front_ends(folder):
    seconds = {
        "check": timed(folder, "titofuzz", "check", "--json", "first.json")[0],
        "pytest": timed(folder, "pytest")[0],
    }
    return seconds | {"ratio": round(seconds["pytest"] / seconds["check"], 2)}


def merging(folder, models):
    """The first run's models under new names, as often as it takes."""
    report = json.loads((folder / "first.json").read_text())
    for shard in range(SHARDS):
        records, results = [], []
        for number in range(shard, models, SHARDS):
            record = report["models"][number % len(report["models"])]
            name = record["spec"]["name"]
            records.append(record | {"spec": record["spec"] | {"name": f"{name}-{number}"}})
            results += [it | {"model": f"{name}-{number}"} for it in report["results"] if it["model"] == name]
        part = report | {"models": records, "results": results, "shard": [shard + 1, SHARDS]}
        (folder / f"{shard}.json").write_text(json.dumps(part))
    seconds, status = timed(folder, "titofuzz", "merge", *(f"{it}.json" for it in range(SHARDS)), "--json", "all.json")
    assert status in (0, 1)
    return {"seconds": seconds, "megabytes": round((folder / "all.json").stat().st_size / 1e6, 1)}


def new_seeds(folder, count):
    timed(folder, "titofuzz", "baseline", "first.json", "--baseline", "known.json")
    green, unknown = 0, {}
    for seed in range(1, count + 1):
        words = ("check", "--baseline", "known.json", "--seed", seed, "--json", "again.json")
        green += timed(folder, "titofuzz", *words)[1] == 0
        for result in json.loads((folder / "again.json").read_text())["results"]:
            for finding in result["findings"]:
                if not finding["known"] and finding["severity"] != "note":
                    unknown.setdefault(f"{finding['severity']} {result['model']} {finding['id']}", []).append(seed)
    return {"runs": count, "green": green, "seeds that found something new": unknown}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "zoo.toml").write_text(f"models.all = {json.dumps(str(arguments.data.absolute() / 'zoo'))}")
        figures = {
            "seconds for the test zoo": front_ends(folder),
            "merge, by number of models": {models: merging(folder, models) for models in (10, 100, 1000)},
            "new seeds": new_seeds(folder, arguments.seeds),
        }
    write_figures("regression_job", figures)


if __name__ == "__main__":
    main()
