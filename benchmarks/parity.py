"""What each model of the zoo shows on a real engine, and what the search costs.

With --vllm it starts a render server for each model. They all get the same stub of a config, so vLLM serves the
model's tokenizer and template, and none of the code that it keeps for particular architectures.
"""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from common import parser_for, write_figures

from titofuzz.data.spec import Settings
from titofuzz.engine.draws import draw_sketches
from titofuzz.engine.search import Search
from titofuzz.models.library import freeze_clock
from titofuzz.models.loading import load_model
from titofuzz.models.sources import resolve
from titofuzz.properties import select_properties
from titofuzz.subjects.engines import disconnect

CONFIG = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "max_position_embeddings": 32768}
CONFIG |= {"vocab_size": 300_000}
OFFLINE = {"VLLM_TARGET_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": "", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}
PARSERS = {
    "qwen2.5": "--tool-call-parser hermes",
    "qwen3": "--tool-call-parser hermes --reasoning-parser qwen3",
    "gemma4": "--tool-call-parser gemma4 --reasoning-parser gemma4",
}
"""These get the call round trip too. For the rest, any parser will do to make the server take tools."""


@contextmanager
def vllm_server(program, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as stub:
        Path(stub, "config.json").write_text(json.dumps(CONFIG))
        options = f"--host 127.0.0.1 --port {port} --enable-auto-tool-choice --disable-uvicorn-access-log"
        options += " " + PARSERS.get(folder.name, "--tool-call-parser pythonic")
        command = [program, "launch", "render", stub, "--tokenizer", folder, *options.split()]
        with subprocess.Popen(command, env=os.environ | OFFLINE, stdout=subprocess.DEVNULL) as server:
            try:
                while server.poll() is None and not is_listening(port):
                    time.sleep(1)
                yield f"vllm=http://127.0.0.1:{port}"
            finally:
                server.terminate()


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def measure(folder, engine, examples):
    """The processor time includes loading the model, and a llama-server that titofuzz started."""
    names = ["parity", *["call-roundtrip"] * (engine.startswith("vllm") and folder.name in PARSERS)]
    sketches = draw_sketches(0, examples)
    used, started = sum(os.times()[:4]), time.monotonic()
    model = load_model(replace(resolve(str(folder)), engine=engine))
    results = Search(model, select_properties(names), Settings(examples=examples)).run(sketches)
    disconnect()
    figures = {"cpu seconds": round(sum(os.times()[:4]) - used, 1), "seconds": round(time.monotonic() - started, 1)}
    for result in results:
        findings = {
            it.id: f"{it.severity}: {' '.join(it.details[:2]).partition('$ ')[0][:200]}" for it in result.findings
        }
        figures[result.property] = {"status": result.status, "reason": result.reason, "cases": result.cases} | findings
    return figures


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--vllm", metavar="PROGRAM", help="measure vLLM, and not the llama-server on the PATH")
    parser.add_argument("--examples", type=int, default=Settings.examples)
    parser.add_argument("models", nargs="*", help="names in the zoo (default: all)")
    arguments = parser.parse_args()
    freeze_clock()
    figures = {}
    for folder in sorted((arguments.data / "zoo").iterdir()):
        if folder.name in (arguments.models or [folder.name]):
            with vllm_server(arguments.vllm, folder) if arguments.vllm else nullcontext("llama.cpp") as engine:
                figures[folder.name] = measure(folder, engine, arguments.examples)
    write_figures(f"parity-{'vllm' if arguments.vllm else 'llama-cpp'}", figures)


if __name__ == "__main__":
    main()
