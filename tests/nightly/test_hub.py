"""Against a stand-in for the hub on loopback, where a repository's name says how it behaves."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from titofuzz.models.sources import local_path

TOKEN = "hf_thisMustStaySecret"
COMMIT = "c0ffee" * 6 + "1234"
FILES = {path.name: path.read_bytes() for path in local_path("builtin:reference").iterdir()}
QUICK = ("-p", "stop-token", "--examples", 10)


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        repo, rest = re.search(r"/mock/([\w-]+)([^?]*)", self.path).groups()
        self.server.credentials.add(self.headers["Authorization"])
        is_file = rest.startswith("/resolve/")
        if repo == "silent":
            self.server.closing.wait()
        elif repo == "busy" or self.server.overloaded:
            self.answer(429)
        elif repo == "absent":
            self.answer(404, {"X-Error-Code": "RepoNotFound"})
        elif repo == "gated" and is_file:
            self.answer(403, {"X-Error-Code": "GatedRepo"})
        elif repo == "flaky" and rest.endswith("generation_config.json"):
            self.answer(403)
        elif is_file:
            content = FILES[rest.rpartition("/")[2]]
            self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}, content)
        elif rest.startswith("/tree/"):
            tree = [
                {"type": "file", "path": name, "size": len(it), "oid": hashlib.sha1(it).hexdigest()}
                for name, it in FILES.items()
            ]
            self.answer(200, body=json.dumps(tree).encode())
        else:
            info = {"id": f"mock/{repo}", "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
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
        server.credentials, server.closing, server.overloaded = set(), threading.Event(), False
        server.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "home" / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": TOKEN,
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_a_failing_hub_leaves_models_unchecked_and_the_token_unsaid(cli, hub, tmp_path):
    causes = {
        "silent": "could not be reached",
        "busy": "429",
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
    (tmp_path / "zoo.toml").write_text(
        '[models]\nfine = "mock/fine"\nspare = { source = "mock/busy", optional = true }'
    )
    done = cli("check", *QUICK, "--jobs", 1, env=hub.env)
    assert done.returncode == 0 and "skipped spare: the hub answered 429" in done.stdout
    assert cli("baseline", "--baseline", "b.json").returncode == 0
    hub.overloaded = True
    done = cli("check", *QUICK, "--jobs", 1, "--baseline", "b.json", env=hub.env)
    assert done.returncode == 3 and "regressed fine: it is no longer checked: the hub answered 429" in done.stdout
    assert cli("check", "fine", *QUICK, env=hub.env | {"HF_HUB_OFFLINE": "1"}).returncode == 0
