"""Against the real llama-server, which has to be on the PATH: `make test-llama`."""

import json
import shlex
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import psutil
import pytest

import titofuzz
from titofuzz import Case
from titofuzz.data.messages import say
from titofuzz.models.gguf_file import read_gguf
from titofuzz.models.gguf_stub import write_stub
from titofuzz.subjects.engines import connect, disconnect

pytestmark = pytest.mark.llama_cpp

HELLO = Case([say("user", "hello")])
CHATML = """{% for message in messages %}{{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}
{%- endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
RICH = """{%- if date_string is not defined %}{% set date_string = 'some day' %}{% endif -%}
{{ bos_token }}<|day|>{{ date_string }}<|end|>{% if tools %}<|tools|>{{ tools | tojson }}<|end|>{% endif %}
{%- for message in messages -%}
    <|{{ message.role }}|>{{ message.reasoning_content }}
    {%- if message.content is string %}{{ message.content | trim }}{% else %}{{ message.content or 'NIL' }}{% endif -%}
    {%- for call in message.tool_calls or [] %}<|call|>{{ call.function.name }}
        {%- for key, value in call.function.arguments | dictsort %} {{ key }}={{ value | tojson }};{% endfor -%}
    {%- endfor %}<|end|>
{%- endfor -%}
{%- if add_generation_prompt %}<|assistant|>{% endif -%}"""


def servers_below(process=None):
    return [it for it in (process or psutil.Process()).children(recursive=True) if is_server(it)]


def is_server(process):
    with suppress(psutil.Error):
        return process.name() == "llama-server" and process.status() != psutil.STATUS_ZOMBIE
    return False


def until(condition):
    for _ in range(1200):
        if outcome := condition():
            return outcome
        time.sleep(0.05)
    raise TimeoutError


def test_plain_chatml_has_no_error(template_file, search):
    result = search(template_file(CHATML), "parity", engine="llama.cpp")["parity"]
    assert result.cases > 200
    assert {it.tier for it in result.findings} == {"wire"}
    assert "text only" in result.reason


def test_each_known_difference_is_found_once(template_file, search):
    result = search(template_file(RICH), "parity", engine="llama.cpp")["parity"]
    kinds = [it.kind for it in result.findings]
    known = {"variable", "number-rounded", "number-respelled", "number-overflow", "order", "trimmed", "null-content"}
    known |= {"developer-role", "tool-key-order", "tool-field-dropped", "tool-field-added", "reasoning-name"}
    assert {kind: kinds.count(kind) for kind in known} == dict.fromkeys(known, 1)
    assert {it.kind for it in result.findings if it.tier == "plain"} <= known
    assert max(len(it.case.messages) for it in result.findings) <= 3
    assert "did not reproduce" not in result.reason


def test_the_workaround_works(template_file, compare):
    (finding,) = compare(template_file(RICH), "llama.cpp", HELLO).findings
    kwargs = json.loads(finding.workaround.removeprefix("send chat_template_kwargs"))
    assert f"--chat-template-kwargs {shlex.quote(json.dumps(kwargs))}" in finding.remedy
    assert compare(template_file(RICH), "llama.cpp", HELLO, kwargs=kwargs).status == "holds"


def test_a_token_that_the_model_lacks_is_not_made_up(template_file, compare):
    template = template_file("{{ bos_token }}" + CHATML)
    assert compare("builtin:chatml", "llama.cpp", HELLO, template=template).status == "holds"


def test_a_template_that_it_cannot_load_is_a_finding(template_file, compare):
    (finding,) = compare(template_file("{{ range(*[0]) | join }}" + CHATML), "llama.cpp", HELLO).findings
    assert (finding.id, finding.severity) == ("parity/refuses", "error")
    assert "does not load the template" in finding.details[0]


def test_a_request_that_crashes_it_is_a_finding(template_file, compare):
    # Only llama.cpp sets the variable, and its Jinja has no limit on recursion.
    trap = """{% macro again() %}{{ again() }}{% endmacro %}
{%- if date_string is defined and '#' in messages[0].content %}{{ again() }}{% endif %}"""
    result = compare(template_file(trap + CHATML), "llama.cpp", Case([say("user", "a # b")]), HELLO)
    assert [(it.kind, it.case.messages) for it in result.findings] == [("crashes", [say("user", "#")])]
    assert result.cases == 2


def test_of_requests_that_are_sent_ahead_only_one_is_blamed_for_a_crash():
    trap = "{% macro again() %}{{ again() }}{% endmacro %}{% if messages[0].content == '#' %}{{ again() }}{% endif %}"
    tokenizer = titofuzz.load_model("builtin:chatml").tokenizer
    tokenizer.chat_template = trap + CHATML
    engine, texts = connect("llama.cpp", tokenizer), [*map(str, range(20)), "#", *map(str, range(20, 40))]
    requests = [{"messages": [say("user", text)]} for text in texts]
    engine.expect(requests)
    prompts = list(map(engine.prompt, requests))
    assert [text for text, it in zip(texts, prompts, strict=True) if it.crashed] == ["#"]
    assert all(it.crashed or f"user\n{text}<" in it.text for text, it in zip(texts, prompts, strict=True))
    assert any(it.asked for it in prompts)


def test_a_server_that_is_killed_is_not_the_requests_fault():
    engine = connect("llama.cpp", titofuzz.load_model("builtin:chatml").tokenizer)
    (server,) = servers_below()
    assert {it.laddr.ip for it in server.net_connections()} == {"127.0.0.1"}
    server.kill()
    assert "hello" in engine.prompt({"messages": HELLO.messages}).text
    disconnect()
    assert servers_below() == []


def test_no_server_outlives_a_killed_run(tmp_path):
    command = [sys.executable, "-m", "titofuzz", "check", "builtin:chatml", "--engine", "llama.cpp", "--time", "600"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as run:
        try:
            (server,) = until(lambda: servers_below(psutil.Process(run.pid)))
        finally:
            run.kill()
    assert until(lambda: not is_server(server))


def test_ids_are_compared_on_an_export(export, compare):
    tokenizer = titofuzz.load_model("builtin:chatml").tokenizer
    result = compare(export(tokenizer), "llama.cpp", HELLO)
    assert result.status == "holds"
    assert "text only" not in result.reason
    for kind, edit in {
        "bos": lambda it: it.update(add_bos_token=True, bos_token_id=tokenizer.eos_token_id),
        "control-tokens": lambda it: it["token_type"].__setitem__(it["tokens"].index("<|im_start|>"), 1),
        "ids": lambda it: it.update(merges=it["merges"][:1]),
    }.items():
        result = compare("builtin:chatml", f"llama.cpp={export(tokenizer, f'{kind}.gguf', edit)}", HELLO)
        assert [it.kind for it in result.findings] == [kind]


def test_the_space_after_a_control_token(data, export, compare):
    model = data / "zoo/mistral-v0.3"
    result = compare(model, f"llama.cpp={export(titofuzz.load_model(model).tokenizer)}", HELLO)
    assert [it.kind for it in result.findings] == ["leading-space"]


def test_the_users_own_server(export, template_file, compare, tmp_path, monkeypatch):
    tokenizer = titofuzz.load_model("builtin:chatml").tokenizer
    file = export(tokenizer, edit=lambda it: it.update(bos_token_id=tokenizer.eos_token_id))
    write_stub(tmp_path / "stub.gguf", RICH, tokenizer, read_gguf(file))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{probe.getsockname()[1]}"
    options = f"--host 127.0.0.1 --port {url.rpartition(':')[2]} --jinja --no-warmup --offline --api-key hunter2"

    def is_up():
        with suppress(OSError):
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health").close() is None

    command = ["llama-server", "-m", tmp_path / "stub.gguf", *options.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until(is_up)
            monkeypatch.delenv("LLAMA_API_KEY", raising=False)
            assert "set LLAMA_API_KEY" in compare(template_file(RICH), f"llama.cpp={url}", HELLO).reason
            monkeypatch.setenv("LLAMA_API_KEY", "hunter2")
            # A bare template has a placeholder for BOS, so the server's own is no difference.
            (finding,) = compare(template_file(RICH), f"llama.cpp={url}", HELLO).findings
            assert finding.id == "parity/variable/date_string"
            curl = finding.details[-1].removeprefix("$ ")
            assert time.strftime("%b %Y") in subprocess.check_output(f"{curl} --noproxy '*'", shell=True, text=True)
        finally:
            server.kill()
