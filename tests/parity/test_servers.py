"""How titofuzz behaves towards a server, and when one misbehaves. Each server here is a fake on loopback."""

import json
import shlex
import socket
import time

import pytest

import titofuzz
from titofuzz import Case
from titofuzz.data.engine_choice import EngineChoice, parse_engine
from titofuzz.data.messages import say
from titofuzz.errors import UsageError
from titofuzz.subjects.engines import http

MODEL = "builtin:chatml"
HELLO = Case([say("user", "hello")])
DEVELOPER = Case([say("developer", "it's $(brief) é"), say("user", "hello")])
RENDER = "/v1/chat/completions/render"


@pytest.fixture(scope="module")
def vllm(fake_vllm):
    return fake_vllm(titofuzz.load_model(MODEL).tokenizer)


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    monkeypatch.delenv("VLLM_API_KEY", raising=False)


def on_render(vllm, respond):
    return lambda request: respond(request) if request.path == RENDER else vllm(request)


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("llama.cpp", EngineChoice("llama.cpp")),
        (" Llama-CPP = x.GGUF", EngineChoice("llama.cpp", file="x.GGUF")),
        ("vLLM=https://host/v1/", EngineChoice("vllm", url="https://host/v1/")),
        ("mistral_common", EngineChoice("mistral-common")),
        ("my.serving:Engine.prompt", EngineChoice("my.serving:Engine.prompt")),
    ],
)
def test_the_forms_of_the_option(text, choice):
    assert parse_engine(text) == choice


@pytest.mark.parametrize(
    "text",
    [
        *(
            "vllm",
            "sglang=http://u:secret@host",
            "http://u:secret@host",
            "vllm=host:8000",
            "llama.cpp=",
            "u:secret@host",
        ),
        *("vllm=http://host?key=secret", "vllm=file:///secret", "vllm=http://u:1/secret@host", "vllm=http://host:port"),
    ],
)
def test_a_wrong_option_is_refused_without_being_quoted(text):
    with pytest.raises(UsageError) as refusal:
        titofuzz.check(MODEL, engine=text)
    assert "secret" not in str(refusal.value)


def test_the_curl_command_shows_the_difference(serve, vllm, compare):
    server = serve(lambda request: vllm(request))
    (finding,) = compare(MODEL, f"vllm={server.url}/v1/", DEVELOPER).findings
    assert finding.id == "parity/developer-role"
    *_, url, _, _, _, body = shlex.split(finding.details[-1])
    assert (url.removeprefix(server.url), json.loads(body), None) in server.seen


def test_a_command_keeps_text_as_text():
    body = {"messages": DEVELOPER.messages, "text": "'; `x` \x1b\n\\"}
    command = http.curl("http://host/a'b", body)
    assert command.isascii()
    assert command.isprintable()
    assert json.loads(shlex.split(command)[-1]) == body


def test_it_backs_off_while_the_server_is_busy(serve, vllm, compare, monkeypatch):
    answers, pauses = iter([(429, {}), (503, {}), (429, {}, ("Retry-After", "7"))]), []
    monkeypatch.setattr(http.time, "sleep", pauses.append)
    server = serve(on_render(vllm, lambda request: next(answers, None) or vllm(request)))
    assert compare(MODEL, f"vllm={server.url}", HELLO).status == "holds"
    assert pauses == [0.25, 0.5, 7]


def trickle(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n")
    for _ in range(30):
        time.sleep(0.1)
        if request.connection.send(b" ", socket.MSG_DONTWAIT) != 1:
            break


@pytest.mark.parametrize(
    ("respond", "reason"),
    [
        (lambda _: (429, {}, ("Retry-After", "3600")), "is too busy (429)"),
        (lambda _: None, "broke off the connection"),
        (lambda _: time.sleep(3), "did not answer within 1.5 s"),
        (trickle, "did not answer within 1.5 s"),
        (lambda _: (401, {}), "wants a key (401); set VLLM_API_KEY"),
        (lambda _: (404, {}), "--enable-scale-out"),
        (lambda _: (502, b"<html>"), "answered 502"),
        (lambda _: (500, b"<html>"), "unexpected answer"),
        (lambda _: (200, {"token_ids": ["a"]}), "unexpected answer"),
    ],
)
def test_a_server_that_fails_leaves_the_cell_unchecked(respond, reason, serve, vllm, compare, monkeypatch):
    if "did not answer" in reason:
        monkeypatch.setattr(http, "DEADLINE_SECONDS", 1.5)
    server = serve(on_render(vllm, respond))
    server.handle_error = lambda *_: None
    result = compare(MODEL, f"vllm={server.url}", HELLO, DEVELOPER)
    assert (result.status, result.findings) == ("unchecked", [])
    assert reason in result.reason
    assert sum(path == RENDER for path, *_ in server.seen) <= 2


def test_a_server_that_dies_later_does_not_hold(serve, vllm, compare):
    server = serve(on_render(vllm, lambda request: None if len(request.body["messages"]) > 1 else vllm(request)))
    result = compare(MODEL, f"vllm={server.url}", HELLO, DEVELOPER)
    assert (result.status, result.cases) == ("unchecked", 1)


def test_no_redirect_or_proxy_is_followed(serve, vllm, compare, monkeypatch):
    elsewhere = serve(vllm)
    monkeypatch.setenv("http_proxy", elsewhere.url)
    server = serve(lambda request: (307, {}, ("Location", elsewhere.url + request.path)))
    assert compare(MODEL, f"vllm={server.url}", HELLO).status == "unchecked"
    assert elsewhere.seen == []


def test_no_part_but_text_is_sent(serve, vllm, compare):
    server = serve(vllm)
    picture = Case([say("user", [{"type": "image_url", "image_url": {"url": f"{server.url}/picture"}}])])
    assert compare(MODEL, f"vllm={server.url}", picture, HELLO).cases == 1
    assert "picture" not in repr(server.seen)


def test_a_short_context_is_no_refusal(serve, fake_vllm, compare):
    server = serve(fake_vllm(titofuzz.load_model(MODEL).tokenizer, max_model_len=60))
    result = compare(MODEL, f"vllm={server.url}", HELLO, Case([say("user", "many words " * 60)]))
    assert (result.status, result.cases) == ("holds", 1)


def test_a_server_with_another_vocabulary_is_not_compared(serve, vllm, compare):
    server = serve(lambda request: (200, {"tokens": [5, 6]}) if request.path == "/tokenize" else vllm(request))
    result = compare(MODEL, f"vllm={server.url}", HELLO)
    assert result.status == "unchecked"
    assert "another vocabulary" in result.reason


def test_a_key_is_sent_and_never_shown(serve, vllm, compare, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "hunter2")
    echo = on_render(vllm, lambda request: (400, {"error": {"message": f"bad {request.headers['Authorization']}"}}))
    server = serve(echo)
    result = compare(MODEL, f"vllm={server.url}", HELLO)
    assert {login for *_, login in server.seen} == {"Bearer hunter2"}
    assert "$VLLM_API_KEY" in result.findings[0].details[-1]
    assert "hunter2" not in repr(result)


def test_a_run_from_report_to_replay(serve, vllm, cli, tmp_path):
    server = serve(vllm)
    engine = f"vllm={server.url.replace('//', '//sam:hunter2@')}"
    outputs = ["--json", "r.json", "--html", "r.html", "--markdown", "r.md", "--junit", "r.xml"]
    done = cli("check", MODEL, "--engine", engine, "-p", "parity", "--examples", 20, "--show", "note", *outputs)
    assert done.returncode == 0, done.stdout
    assert "parity/developer-role" in done.stdout
    assert {path for path, *_ in server.seen} == {"/v1/models", "/version", "/tokenize", RENDER}
    assert {login for *_, login in server.seen} == {"Basic c2FtOmh1bnRlcjI="}
    assert cli("baseline", "r.json", "--baseline", "known.json").returncode == 0
    written = [it.read_text(encoding="utf-8") for it in tmp_path.rglob("*") if it.is_file()]
    assert len(written) >= 5
    assert not any(
        secret in text for text in (done.stdout, done.stderr, *written) for secret in ("hunter2", "c2FtOmh1")
    )

    server.seen.clear()
    replay = ["replay", "r.json", "--id", "parity/developer-role"]
    alone = cli(*replay)
    assert (alone.returncode, server.seen) == (3, [])
    assert "--engine" in alone.stdout
    assert cli(*replay, "--engine", engine).returncode == 1


@pytest.fixture
def closed_port():
    """Bound, so that nothing else can have it, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_an_engine_that_is_not_reached_is_never_green(closed_port, cli, tmp_path):
    zoo = f"""[models]
plain = "{MODEL}"
gone = {{ source = "{MODEL}", engine = "vllm=http://127.0.0.1:{closed_port}" }}
absent = {{ source = "{MODEL}", engine = "llama.cpp" }}
"""
    (tmp_path / "zoo.toml").write_text(zoo)
    done = cli("check", "-p", "parity", "renders", "--examples", 20, "--json", "r.json", env={"PATH": str(tmp_path)})
    cells = {it["model"]: it for it in done.report["results"] if it["property"] == "parity"}
    assert done.returncode == 3
    assert {name: it["status"] for name, it in cells.items()} == {"gone": "unchecked", "absent": "unchecked"}
    assert "vllm launch render" in cells["gone"]["reason"]
    assert "install llama.cpp" in cells["absent"]["reason"]


def test_an_engine_and_its_property_need_each_other():
    with pytest.raises(UsageError, match="needs the property parity"):
        titofuzz.check(MODEL, engine="llama.cpp", properties="renders")
    with pytest.raises(UsageError, match="needs an engine"):
        titofuzz.check(MODEL, properties="parity")


def test_pytest_has_a_test_only_with_an_engine(closed_port, python, tmp_path):
    (tmp_path / "zoo.toml").write_text(f'[models]\nplain = "{MODEL}"')
    command = ["-m", "pytest", "zoo.toml", "-k", "parity", "--titofuzz-examples=20"]
    assert python(*command, cwd=tmp_path).returncode == pytest.ExitCode.NO_TESTS_COLLECTED
    done = python(*command, f"--titofuzz-engine=vllm=http://127.0.0.1:{closed_port}", cwd=tmp_path)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED
    assert "cannot be reached" in done.stdout
