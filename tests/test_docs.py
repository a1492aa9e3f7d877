"""The manual's examples run and print what it shows, its tables are current, and its links lead somewhere.

| Block              | Is                                                                                        |
|--------------------|-------------------------------------------------------------------------------------------|
| `console`          | commands after `$`, each with an excerpt of its output. Status 0, or as its comment says  |
| `python`           | part of one program for the page. A `text` block after it is an excerpt of what it prints |
| `LANGUAGE file=F`  | a file that the page's commands use                                                       |
| `sh`               | installation, which scripts/check_install.py and the Makefile do                          |

A word after the language is the marker of the test that runs the block. A page's blocks with one marker
share a folder.
"""

import json
import os
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass, fields
from pathlib import Path

import pytest

import titofuzz
from titofuzz.cli.options import build_parser
from titofuzz.data.report import ModelRecord, Verdict
from titofuzz.models.sources import local_path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FOR_MAINTAINERS = {"architecture.md": "text", "figures.md": "sh"}
"""The one kind of block on each that is no example: diagrams, and how to start the benchmarks."""
MARKERS = ("", "hub", "llama_cpp", "torch", "vllm")
HUB_MODELS = {"Qwen/Qwen3-0.6B": "qwen3", "Qwen/Qwen2.5-0.5B-Instruct": "qwen2.5", "openai/gpt-oss-20b": "gpt-oss"}
SHORT_SEARCH = {"check": "--examples=20", "diff": "--examples=20", "fix": "--examples=20"}
GAP = "[...]"
SERVER_SECONDS = 1200


@dataclass(frozen=True)
class Block:
    language: str
    marker: str
    file: str | None
    text: str


def read(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks_of(markdown):
    blocks = []
    for info, text in re.findall(r"^ *```(.*)\n((?s:.*?))^ *```$", markdown, re.MULTILINE):
        language, _, word = info.partition(" ")
        file = word.removeprefix("file=") if word.startswith("file=") else None
        is_output = language == "text" and blocks and blocks[-1].language == "python" and not blocks[-1].file
        marker = blocks[-1].marker if is_output else "" if file else word
        blocks.append(Block("output" if is_output else language, marker, file, text))
    return blocks


def is_runnable(block):
    return block.language in ("console", "python") and not block.file and block.marker in MARKERS


def lines_missing(excerpt, output):
    """The excerpt's lines that the output lacks, in this order. Line breaks and alignment may differ."""
    output, at, missing = " ".join(output.split()), 0, []
    for line in (" ".join(it.split()) for it in excerpt.replace(GAP, "\n").splitlines()):
        found = output.find(line, at)
        missing += [line] * (found < 0)
        at = at if found < 0 else found + len(line)
    return missing


class Reader:
    """Follows a page in a scratch folder."""

    def __init__(self, python, folder, env, servers):
        self.python, self.folder, self.env, self.servers = python, folder, env, servers
        self.port = "8000"

    def follow(self, blocks):
        for block in blocks:
            if block.file:
                (self.folder / block.file).write_text(block.text, encoding="utf-8")
            elif block.language == "console":
                for command, excerpt in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
                    self.type(command, excerpt)
        if source := "\n".join(it.text for it in blocks if it.language == "python" and not it.file):
            calls = [f"{test}()" for test in re.findall(r"^def (test_\w+)", source, re.MULTILINE)]
            (self.folder / "program.py").write_text("\n".join([source, *calls]), encoding="utf-8")
            self.run(["program.py"], 0, "".join(it.text for it in blocks if it.language == "output"))

    def type(self, command, excerpt):
        if command.endswith("&"):
            return self.start_server(command.removesuffix("&"))
        words = shlex.split(command.replace(":8000", f":{self.port}"), comments=True)
        if not self.env:  # The examples on real models run at full length.
            words += ["--titofuzz-examples=20"] * (words[0] == "pytest")
            words += [SHORT_SEARCH[words[1]]] if words[1] in SHORT_SEARCH else []
        status = re.search(r"# exits with (\d)", command)
        return self.run(["-m", *words], int(status[1]) if status else 0, excerpt)

    def run(self, arguments, status, excerpt):
        done = self.python(*arguments, cwd=self.folder, env=self.env)
        told = f"{shlex.join(arguments)}\n{done.stdout}{done.stderr}"
        assert done.returncode == status and "Traceback" not in done.stderr, told
        assert lines_missing(excerpt, done.stdout) == [], told

    def start_server(self, command):
        """On a free port in place of the page's. The program is named by a variable such as VLLM."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = str(probe.getsockname()[1])
        program, *arguments = shlex.split(command.replace("8000", self.port))
        env = os.environ | {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}
        server = subprocess.Popen([os.environ.get(program.upper(), program), *arguments], cwd=self.folder, env=env)
        self.servers.enter_context(server)
        self.servers.callback(server.kill)
        for _ in range(SERVER_SECONDS):
            assert server.poll() is None
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", int(self.port))) == 0:
                    return
            time.sleep(1)
        pytest.fail(f"{program} did not start")


def hub_cache(data, folder):
    """The real tokenizers, where an offline run looks for the hub's."""
    commit = "0" * 40
    for repository, name in HUB_MODELS.items():
        cached = folder / f"models--{repository.replace('/', '--')}"
        shutil.copytree(data / "zoo" / name, cached / "snapshots" / commit)
        (cached / "refs").mkdir()
        (cached / "refs/main").write_text(commit)
    return {"HF_HUB_CACHE": str(folder)}


def write_checkpoint(folder, with_weights):
    shutil.copytree(local_path("builtin:reasoning"), folder)
    sizes = {"vocab_size": 520, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "max_position_embeddings": 32768, **sizes}
    (folder / "config.json").write_text(json.dumps(config))
    if with_weights:
        from transformers import AutoConfig, AutoModelForCausalLM

        config = AutoConfig.from_pretrained(folder, eos_token_id=titofuzz.load_model(folder).tokenizer.eos_token_id)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def write_vision_model(folder):
    tokenizer = titofuzz.load_model("builtin:chatml").tokenizer
    tokenizer.add_tokens(["<|image_pad|>", "<|video_pad|>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    classes = {"processor_class": "Qwen2VLProcessor", "image_processor_type": "Qwen2VLImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(classes))


def sessions():
    for page in PAGES:
        for marker in sorted({it.marker for it in blocks_of(read(page)) if is_runnable(it)}):
            marks = [getattr(pytest.mark, marker)] if marker else []
            yield pytest.param(page, marker, marks=marks, id=f"{name_of(page)} {marker}".strip())


@pytest.mark.parametrize(("page", "marker"), list(sessions()))
def test_examples(page, marker, python, tmp_path, request):
    blocks = [it for it in blocks_of(read(page)) if it.file or it.marker == marker]
    text = "".join(it.text for it in blocks)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    if "./checkpoint" in text:
        write_checkpoint(tmp_path / "checkpoint", with_weights=marker == "torch")
    if "./vision-model" in text:
        write_vision_model(tmp_path / "vision-model")
        pytest.importorskip("PIL.Image").new("RGB", (112, 112)).save(tmp_path / "cat.png")
    env = hub_cache(request.getfixturevalue("data"), tmp_path / "hub") if marker == "hub" else None
    with ExitStack() as servers:
        Reader(python, tmp_path, env, servers).follow(blocks)


def blocks_not_run(markdown):
    blocks = blocks_of(markdown)
    extras = runpy.run_path(ROOT / "scripts/check_install.py")["EXTRAS"]
    installs = {"pip install .", *(f"pip install .[{extra}]" for extra in extras), "make", "make test"}

    def is_run(block):
        if block.language == "sh":
            return all(" ".join(shlex.split(it, comments=True)) in installs for it in block.text.splitlines())
        if block.file:
            return any(it.language == "console" for it in blocks)
        is_well_formed = block.language != "console" or block.text.startswith("$ ")
        return block.language == "output" or (is_runnable(block) and is_well_formed)

    return [it for it in blocks if not is_run(it)]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_block_is_run(page):
    assert [it for it in blocks_not_run(read(page)) if it.language != FOR_MAINTAINERS.get(page.name)] == []


@pytest.mark.parametrize("info", ["sh", "bash", "py", "text", "console", "python gpu", "toml file=zoo.toml", ""])
def test_a_block_that_would_not_run_is_noticed(info):
    assert len(blocks_not_run(f"```{info}\ntitofuzz check\n```\n")) == 1


def test_output_that_is_not_real_is_noticed():
    assert lines_missing(f"a  b\n{GAP}\nd\n", "a\nb c d") == []
    assert lines_missing("2 rows\nb\na\n", "3 rows a b") == ["2 rows", "a"]


def test_commands_and_options_in_prose_exist():
    (choice,) = (it for it in build_parser()._actions if it.dest == "command")
    for page in PAGES:
        for command, rest in re.findall(r"`titofuzz (\w+)([^`]*)`", read(page)):
            options = choice.choices[command]._option_string_actions
            assert [it for it in rest.split() if it.startswith("-") and it not in options] == [], name_of(page)


def test_generated_tables_are_current():
    script = runpy.run_path(ROOT / "scripts/write_reference.py")
    pages = [read(page) for page in script["FOLDER"].glob("*.md")]
    assert sorted(name for page in pages for name in script["GENERATED"].findall(page)) == sorted(script["TABLES"])
    for page in pages:
        assert page == script["filled_in"](page), "run scripts/write_reference.py"


def test_every_key_of_a_json_report_is_described():
    records = (titofuzz.Report, titofuzz.Result, titofuzz.Finding, ModelRecord, Verdict)
    described = read(ROOT / "docs/reference/reports.md")
    assert [it.name for record in records for it in fields(record) if f"`{it.name}`" not in described] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", read(path), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w\- ]", "", it.lower()).replace(" ", "-") for it in headings], anchor
