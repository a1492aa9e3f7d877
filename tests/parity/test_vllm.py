"""vLLM: the same assertions on a fake, which CI runs, and on the real server, with `make test-vllm`."""

import json
import os
import shutil
import socket
import subprocess
import time
from types import SimpleNamespace

import pytest

from titofuzz import Case, load_model
from titofuzz.data.messages import make_call, make_result, say
from titofuzz.models.sources import local_path
from titofuzz.subjects.engines import EngineError, connect

TEMPLATE = """{%- if tools %}{{ '<|im_start|>tools\\n' + tools | tojson + '<|im_end|>\\n' }}{% endif -%}
{%- for message in messages -%}
    {{- '<|im_start|>' + message.role + '\\n' -}}
    {%- if message.reasoning_content %}{{ '<think>' + message.reasoning_content + '</think>' }}{% endif -%}
    {{- message.content if message.content is defined and message.content is not none else 'NIL' -}}
    {%- for call in message.tool_calls or [] -%}
        {{- '<tool_call>\\n' + call.function | tojson + '\\n</tool_call>' -}}
    {%- endfor -%}
    {{- '<|im_end|>\\n' -}}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif -%}"""
CONFIG = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "max_position_embeddings": 32768}
STARTING_SECONDS = 1200


def calling(text):
    call = make_call("f", {"x": text})
    return Case([say("user", "a"), say("assistant", "", tool_calls=[call]), make_result(call, "r")])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = shutil.copytree(local_path("builtin:chatml"), tmp_path_factory.mktemp("vllm") / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


@pytest.fixture(scope="module")
def real(model):
    """The program is named by the environment variable VLLM."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --served-model-name served --enable-auto-tool-choice"
    command = [os.environ.get("VLLM", "vllm"), "launch", "render", model, *options.split(), "--tool-call-parser=hermes"]
    offline = {
        "VLLM_TARGET_DEVICE": "cpu",
        "CUDA_VISIBLE_DEVICES": "",
        "VLLM_NO_USAGE_STATS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    log, tokenizer, url = model.with_name("log"), load_model(model).tokenizer, f"http://127.0.0.1:{port}"
    with log.open("w") as out, subprocess.Popen(command, env=os.environ | offline, stdout=out, stderr=out) as server:
        try:
            for _ in range(STARTING_SECONDS):
                assert server.poll() is None, log.read_text()
                try:
                    connect(f"vllm={url}", tokenizer)
                    break
                except EngineError:
                    time.sleep(1)
            yield url
        finally:
            server.kill()


@pytest.fixture
def fake(model, fake_vllm):
    return fake_vllm(load_model(model).tokenizer)


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.vllm)])
def engine(request, serve, fake):
    return f"vllm={request.getfixturevalue('real') if request.param == 'real' else serve(fake).url}"


def test_each_known_difference_is_found_once(engine, model, search):
    result = search(model, "parity", examples=20, engine=engine)["parity"]
    assert sorted(it.id.removeprefix("parity/") for it in result.findings if it.kind != "reasoning-name") == [
        *("call-key-order", "developer-role", "null-content", "parts-joined"),
        *("tool-field-added", "tool-field-dropped", "tool-key-order"),
    ]
    assert "did not reproduce" not in result.reason


def test_its_parser_gets_the_round_trip(engine, model, compare):
    result = compare(model, engine, calling("text"), property="call-roundtrip")
    assert (result.status, result.reason) == ("holds", "read by vllm's parser")
    (finding,) = compare(model, engine, calling("a</tool_call>b"), property="call-roundtrip").findings
    assert finding.blame.layer == "engine"


def test_a_server_that_dies_is_no_fault_of_its_parser(serve, fake, model, compare):
    server = serve(lambda request: None if request.path.endswith("derender") else fake(request))
    result = compare(model, f"vllm={server.url}", calling("text"), property="call-roundtrip")
    assert (result.status, result.findings) == ("unchecked", [])


def test_a_server_without_a_parser_is_not_asked_to_parse(serve, fake, model, compare):
    server = serve(lambda request: (400, {"error": "no parser"}) if "tools" in (request.body or ()) else fake(request))
    result = compare(model, f"vllm={server.url}", calling("text"), property="call-roundtrip")
    assert result.asserted
    assert not any(path.endswith("derender") for path, *_ in server.seen)


@pytest.mark.vllm
def test_the_fake_answers_as_the_real_server_does(real, fake, serve, model, search):
    server = serve(fake)
    search(model, "parity", "call-roundtrip", examples=20, engine=f"vllm={server.url}")
    engine, compared = connect(f"vllm={real}", load_model(model).tokenizer), 0
    for path, body, _ in server.seen:
        if path.endswith("/render"):
            assert engine.prompt(body).ids == fake(SimpleNamespace(path=path, body=body))[1].get("token_ids"), body
            compared += 1
    assert compared > 500
