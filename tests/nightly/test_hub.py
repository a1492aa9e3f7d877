"""Against a stand-in for the hub on loopback, where a repository's name says how it behaves."""

import hashlib
import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

import titofuzz
from titofuzz.errors import LoadError, UnreachableError, WithheldError
from titofuzz.models.sources import local_path

TOKEN = "hf_thisMustStaySecret"
COMMIT = "c0ffee" * 6 + "1234"
FILES = {path.name: path.read_bytes() for path in local_path("builtin:reference").iterdir()}
WEIGHTS = {"tokenizer.safetensors": b"", "tokenizer/model.bin": b"", "consolidated.model": b""}
REPOSITORIES = {
    "nested": {f"a/b/{name}": content for name, content in FILES.items()} | {"tokenizer.json": b"another's"},
    "heavy": FILES | WEIGHTS | {"tekken.json": b"{}"},
    "stopless": {name: content for name, content in FILES.items() if name != "generation_config.json"},
}
QUICK = ("-p", "stop-token", "--examples", 10)


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        repo, rest = re.search(r"/mock/([\w-]+)([^?]*)", self.path).groups()
        self.server.credentials.add(self.headers["Authorization"])
        is_file = rest.startswith("/resolve/")
        files, name = REPOSITORIES.get(repo, FILES), unquote(rest).split("/", 3)[-1]
        self.server.requests[self.command, self.path] += 1
        is_repeat = self.server.requests[self.command, self.path] > 1
        if repo == "silent":
            self.server.closing.wait()
        elif repo.startswith("always-") or (repo.startswith("once-") and not is_repeat):
            self.answer(int(repo[-3:]))
        elif self.server.denying:
            self.answer(401)
        elif is_file and name not in files:
            self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        elif repo == "absent":
            self.answer(404, {"X-Error-Code": "RepoNotFound"})
        elif repo == "gated" and is_file:
            self.answer(403, {"X-Error-Code": "GatedRepo"})
        elif repo == "flaky" and rest.endswith("generation_config.json"):
            self.answer(403)
        elif is_file:
            content = files[name]
            self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}, content)
        elif rest.startswith("/tree/"):
            tree = [
                {"type": "file", "path": name, "size": len(it), "oid": hashlib.sha1(it).hexdigest()}
                for name, it in files.items()
            ]
            self.answer(200, body=json.dumps(tree).encode())
        else:
            info = {"id": f"mock/{repo}", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            self.answer(200, body=json.dumps(info).encode())

    do_HEAD = do_GET

    def answer(self, status, headers=None, body=None):
        if body is None:  # An error that echoes the token, as a careless proxy's would.
            body = json.dumps({"error": f"refused {self.headers['Authorization']}"}).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.credentials, server.closing, server.denying = set(), threading.Event(), False
        server.requests = Counter()
        server.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "home" / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": TOKEN,
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_a_failing_hub_leaves_models_unchecked_and_the_token_unsaid(cli, hub, tmp_path):
    causes = {
        "gated": "hf auth login",
        "absent": "no such file, folder or hub model",
        "flaky": "403",
    }
    outputs = ["--json", "r.json", "--html", "r.html", "--markdown", "r.md", "--junit", "r.xml"]
    done = cli("check", *(f"mock/{it}" for it in (*causes, "fine")), *QUICK, "--jobs", 2, *outputs, env=hub.env)
    assert done.returncode == 3
    *failed, fine = done.report["results"]
    for cell, cause in zip(failed, causes.values(), strict=True):
        assert cell["status"] == "unchecked" and cause in cell["reason"]
    assert (fine["status"], done.report["models"][-1]["revision"]) == ("holds", COMMIT)
    assert f"Bearer {TOKEN}" in hub.credentials
    written = [path.read_text(encoding="utf-8") for path in (*tmp_path.glob("r.*"), *tmp_path.glob(".titofuzz/*"))]
    assert all(TOKEN not in text for text in (*written, done.stdout, done.stderr))


def test_the_cache_serves_only_when_asked_to(cli, hub, tmp_path):
    zoo = '[models]\nfine = "mock/fine"\nspare = { source = "mock/gated", optional = true }'
    (tmp_path / "zoo.toml").write_text(zoo)
    done = cli("check", *QUICK, "--jobs", 1, env=hub.env)
    assert done.returncode == 0 and "skipped spare: it is gated" in done.stdout
    assert cli("baseline", "--baseline", "b.json").returncode == 0
    hub.denying = True
    done = cli("check", *QUICK, "--jobs", 1, "--baseline", "b.json", env=hub.env)
    assert done.returncode == 3 and "regressed fine: it is no longer checked" in done.stdout
    assert cli("check", "fine", *QUICK, env=hub.env | {"HF_HUB_OFFLINE": "1"}).returncode == 0


@pytest.fixture
def constants(hub, tmp_path, monkeypatch):
    """Points this process at the stand-in, and takes the waiting out of retries."""
    from huggingface_hub import constants

    address = hub.env["HF_ENDPOINT"]
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr("titofuzz.models.hub._TIMEOUT_SECONDS", 5)
    return constants


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_asked_again(constants, status):
    assert titofuzz.load_model(f"mock/once-{status}").origin.revision == COMMIT


@pytest.mark.parametrize(
    ("repo", "skipped"), [("always-503", False), ("always-429", False), ("always-403", True), ("absent", True)]
)
def test_only_a_denial_skips_an_optional_model(constants, inline, tmp_path, repo, skipped):
    zoo = f'[models]\nfine = "builtin:reference"\nspare = {{ source = "mock/{repo}", optional = true }}'
    (tmp_path / "zoo.toml").write_text(zoo)
    done = inline("check -p stop-token --examples 1")
    assert (done.status, done.report["models"][1]["skipped"]) == (0 if skipped else 3, skipped)


def test_a_silent_hub_is_not_the_same_as_no_network(constants, hub, monkeypatch):
    monkeypatch.setattr("titofuzz.models.hub._TIMEOUT_SECONDS", 0.3)
    with pytest.raises(UnreachableError, match="could not be reached") as silence:
        titofuzz.load_model("mock/silent")
    assert not isinstance(silence.value, WithheldError)
    hub.shutdown()
    hub.socket.close()
    with pytest.raises(WithheldError, match="could not be reached"):
        titofuzz.load_model("mock/fine")


def test_which_files_are_fetched(constants):
    folder = titofuzz.load_model("mock/heavy").origin.folder
    assert {path.name for path in folder.iterdir()} == {*FILES, "tekken.json"}


def test_a_subfolder(constants, hub):
    model = titofuzz.load_model("mock/nested/a/b")
    assert len(model.tokenizer) == 516 and "subfolder='a/b'" in model.origin.script
    assert all("/a/b/" in path for _, path in hub.requests if "/resolve/" in path)
    with pytest.raises(LoadError, match="its subfolder a holds no tokenizer files"):
        titofuzz.load_model("mock/nested/a")


def test_offline_a_file_that_was_never_fetched_is_not_taken_for_absent(constants, search, monkeypatch):
    """Replies end in a token that only generation_config.json can declare."""
    config = json.loads(FILES["tokenizer_config.json"])
    for repo, files in (("fine", FILES), ("stopless", REPOSITORIES["stopless"])):
        eos = next(
            it["content"] for it in json.loads(FILES["tokenizer.json"])["added_tokens"] if "user" in it["content"]
        )
        changed = {"tokenizer_config.json": json.dumps(config | {"eos_token": eos}).encode()}
        monkeypatch.setitem(REPOSITORIES, repo, files | changed)
    titofuzz.load_model("mock/stopless")
    (titofuzz.load_model("mock/fine").origin.folder / "generation_config.json").unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    unknown, absent = (search(it, "stop-token", examples=5)["stop-token"] for it in ("mock/fine", "mock/stopless"))
    assert (unknown.status, unknown.findings) == ("unchecked", []) and "generation_config.json" in unknown.reason
    assert "stop-undeclared" in {finding.kind for finding in absent.findings}
