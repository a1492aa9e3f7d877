"""Times `audit`, `shrink` and `show` through the command line, on generated rows with faults planted in known places.

    python benchmarks/audit.py MODEL [--parts scale formats speed shrink show] [--rows N] [--times N]

MODEL is a folder or hub id with a real tokenizer whose template has no error on plain chat.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from common import write_figures

from titofuzz import load_model
from titofuzz.audit.files.source import Source

_PLANTED_EVERY = 997
_LOOP = """import json, sys
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
for line in open(sys.argv[2], encoding="utf-8"):
    row = json.loads(line)
    for end, message in enumerate(row["messages"], 1):
        if message["role"] in sys.argv[3:]:
            tokenizer.apply_chat_template(
                row["messages"][:end], tools=row.get("tools"), add_generation_prompt=message["role"] != "assistant"
            )
"""


class Writer:
    """No two texts are alike, so no cache of texts can help."""

    def __init__(self, model, seed=0):
        self.random = random.Random(seed)
        words = (model.token_text(id).strip() for id in range(1000, min(9000, len(model.tokenizer))))
        self.words = [word for word in words if word.isascii() and word.isalpha() and len(word) > 2]
        self.stop = model.token_text(model.terminator_ids[0])

    def text(self, words):
        count = self.random.randint(words // 2 + 1, words * 3 // 2)
        return " ".join(self.random.choices(self.words, k=count)).capitalize() + self.random.choice(".?!")

    def chat(self, messages, words):
        roles = ("user", "assistant")
        return {"messages": [{"role": roles[at % 2], "content": self.text(words)} for at in range(messages)]}

    def agent(self, rounds, words):
        tools, messages = [], [{"role": "user", "content": self.text(words)}]
        for number in range(self.random.randint(1, rounds)):
            name, keys = "_".join(self.random.sample(self.words, 2)), self.random.sample(self.words, 3)
            keys = keys[: self.random.randint(1, 3)]
            properties = {key: {"type": "string", "description": self.text(6)} for key in keys}
            schema = {"type": "object", "properties": properties, "required": keys}
            function = {"name": name, "arguments": {key: self.text(3) for key in keys}}
            tools.append(
                {"type": "function", "function": {"name": name, "description": self.text(9), "parameters": schema}}
            )
            call = {"id": f"call{number:05}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "content": self.text(words), "tool_call_id": call["id"], "name": name})
        return {"messages": [*messages, {"role": "assistant", "content": self.text(words)}], "tools": tools}

    def spoiled(self, row, at=0):
        row["messages"][at]["content"] += f" {self.stop} {self.text(5)}"
        return row


def measure(*command, statuses=(0, 1), cwd=None):
    """The time and the peak memory of `python COMMAND` with its workers. A run that fails has no time to report."""
    started, before, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            [sys.executable, *map(str, command)], cwd=cwd, stdout=subprocess.DEVNULL, stderr=errors
        )
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                peak = max(peak, sum(it.memory_info().rss for it in (watched, *watched.children(recursive=True))))
                process.wait(0.1)
        seconds, cpu = time.perf_counter() - started, sum(os.times()[2:4]) - before
        errors.seek(0)
        said = errors.read().decode(errors="replace")
    if process.returncode not in statuses or "Traceback" in said:
        raise RuntimeError(f"{command} ended with status {process.returncode}: {said}")
    return {"seconds": round(seconds, 2), "CPU seconds": round(cpu, 2), "megabytes": round(peak / 1e6)}


def write(path, rows):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def scale(options, writer, folder):
    for count in dict.fromkeys((options.rows, options.rows * options.times)):
        typed, broken = range(5, count + 1, _PLANTED_EVERY), range(9, count + 1, _PLANTED_EVERY)
        rows = (writer.chat(2, 10) for _ in range(count))
        rows = ({} if at in broken else writer.spoiled(it) if at in typed else it for at, it in enumerate(rows, 1))
        data, output = write(folder / "rows.jsonl", rows), folder / "report.json"
        cost = measure("-m", "titofuzz", "audit", options.model, data, "--json", output)
        findings = [it for result in json.loads(output.read_text())["results"] for it in result["findings"]]
        found = sorted(it["rows"] for it in findings if it["severity"] == "error")
        yield f"{count:,} rows", cost | {"exactly the planted rows": found == [list(typed), list(broken)]}


def formats(options, writer, folder):
    """Peak memory in each format. The rows repeat a sample, since it is the readers that are measured."""
    import pyarrow
    from pyarrow import ipc, parquet

    sample = [writer.chat(2, 10) | {"notes": writer.text(150)} for _ in range(1000)]
    for count in (options.rows, options.rows * options.times):
        lines = write(folder / "rows.jsonl", sample * (count // len(sample)))
        table = pyarrow.concat_tables([pyarrow.Table.from_pylist(sample)] * (count // len(sample))).combine_chunks()
        parquet.write_table(table, folder / "rows.parquet", use_dictionary=False)
        with ipc.new_stream(folder / "rows.arrow", table.schema) as file:
            file.write_table(table)
        for name in ("rows.json", "rows.jsonl.gz", "rows.jsonl.zst"):
            Source(lines).copy(folder / name, lambda _: True)
        for name in ("rows.jsonl", "rows.json", "rows.jsonl.gz", "rows.jsonl.zst", "rows.parquet", "rows.arrow"):
            yield (
                f"{name}, {count:,} rows",
                measure("-m", "titofuzz", "audit", options.model, folder / name, "--jobs", 1),
            )


def speed(options, writer, folder):
    kinds = {
        "2 messages of 10 words": (options.rows, lambda: writer.chat(2, 10)),
        "2 messages of 150 words": (options.rows // 4, lambda: writer.chat(2, 150)),
        "8 messages of 60 words": (options.rows // 12, lambda: writer.chat(8, 60)),
        "1 to 4 tool rounds": (options.rows // 25, lambda: writer.agent(4, 40)),
        "200 messages, 100,000 tokens": (options.long_rows, lambda: writer.chat(200, 480)),
    }
    for name, (count, make) in list(kinds.items())[: options.kinds]:
        data = write(folder / "rows.jsonl", (make() for _ in range(count)))
        ours = measure("-m", "titofuzz", "audit", options.model, data, "--jobs", 2)
        loop = measure("-c", _LOOP, options.model, data, *options.loop_roles)
        ratio = round(loop["seconds"] / ours["seconds"], 1)
        yield (
            f"{count:,} rows, {name}",
            {
                "audit": ours,
                "plain loop": loop,
                "times as fast": ratio,
                "times less CPU": round(loop["CPU seconds"] / ours["CPU seconds"], 1),
            },
        )


def one_row(command, options, writer, folder):
    for messages in (20, 200, 2000)[: 2 + options.longest]:
        data = write(folder / "row.jsonl", [writer.spoiled(writer.chat(messages, 100), messages * 7 // 10)])
        yield f"{messages:,} messages", measure("-m", "titofuzz", command, options.model, data)


def main():
    parts = {
        "scale": scale,
        "formats": formats,
        "speed": speed,
        "shrink": partial(one_row, "shrink"),
        "show": partial(one_row, "show"),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--times", type=int, default=10, help="how much larger the second file of `scale` is")
    parser.add_argument("--kinds", type=int, help="time only the first N kinds of row in `speed`")
    parser.add_argument("--long-rows", type=int, default=4)
    parser.add_argument("--longest", action="store_true", help="also shrink and show 2,000 messages")
    parser.add_argument(
        "--loop-roles", nargs="+", default=["user", "assistant", "tool"], help="the turns at which the loop tokenizes"
    )
    options = parser.parse_args()
    model = load_model(options.model)
    writer = Writer(model)
    with tempfile.TemporaryDirectory() as folder:
        figures = {part: dict(parts[part](options, writer, Path(folder))) for part in options.parts}
    write_figures("audit", {"model": model.spec.name, **figures})


if __name__ == "__main__":
    main()
