import json
import os
import select
import shutil
import subprocess
from dataclasses import replace
from itertools import count

import pytest

from titofuzz.data.case import Case
from titofuzz.data.finding import Blame, Finding, Strip
from titofuzz.data.report import BaselineChange, Branch, Coverage, ModelRecord, Report, Result
from titofuzz.data.spec import ModelSpec


@pytest.fixture(scope="session")
def nasty():
    return (
        "</script><script>document.title='run'</script><!--<img src=x onerror=\"document.title='run'\">"
        "\x1b[31m\x1b]0;x\x07]]>\x00\r\x85\ufffe\u2028\u202e\ud800\n```\n````` | *a* _b_ [c](d) &amp; {{ 7 * 7 }} '''\\"
    )


@pytest.fixture(scope="session")
def finding():
    tokens = ["<|go|>", "a", " b", "\n"]
    return Finding(
        id="mask/stop-not-trained",
        kind="stop-not-trained",
        severity="error",
        tier="plain",
        summary="the stop is left out",
        blame=Blame("template", 7, "{{ eos_token }}", "this line wrote the text"),
        case=Case([{"role": "user", "content": "a"}]),
        script="assert False, 'é'\n",
        strips=[Strip("mask", [5, 6, 7, 8], tokens, start=10, total=20, mark=12, mask=[0, 1, 0, 0])],
        hurts=["sft"],
        remedy="Move the tag.",
    )


@pytest.fixture(scope="session")
def report(finding):
    """One of everything that a report can say."""
    known = replace(finding, id="renders/crash", summary="it crashes", known=True, known_reason="upstream knows")
    warning = replace(finding, id="renders/odd", severity="warning", summary="it is odd", rows=list(range(3, 1003)))
    note = replace(finding, id="renders/refused", severity="note", summary="it is refused")
    cells = {
        "clean": [("holds", 9, "the loop declined 2 steps", []), ("not-applicable", 0, "it has no tools", [])],
        "faulty": [("broken", 9, None, [finding]), ("broken", 9, None, [warning, note])],
        "accepted": [("holds", 9, None, []), ("broken", 9, None, [known])],
        "lost": [("unchecked", 0, "the hub answered 429", [])] * 2,
        "gated": [("unchecked", 0, "it is gated", [])] * 2,
    }
    extras = {
        "faulty": {"coverage": Coverage(3, 4, [Branch(21, "false", "{% if documents %}")])},
        "lost": {"error": "the hub answered 429"},
        "gated": {"error": "it is gated", "skipped": True},
    }
    return Report(
        1,
        7,
        {"transformers": "5.0"},
        [Result(m, p, *cell) for m, row in cells.items() for p, cell in zip(("mask", "renders"), row, strict=True)],
        [ModelRecord(ModelSpec(name, name), **extras.get(name, {})) for name in cells],
        baseline_changes=[
            BaselineChange("fixed", "clean", "mask", "it was wrong", "mask/old"),
            BaselineChange("regressed", "departed", None, "it left the zoo"),
        ],
        rows=5000,
        partial=True,
    )


@pytest.fixture(scope="session")
def nasty_report(nasty):
    """Every string that a template, a tokenizer, a data set or a user can influence."""
    call = {"id": nasty, "function": {"name": nasty, "arguments": {nasty: nasty}}}
    messages = [{"role": nasty, "content": nasty, nasty: nasty, "tool_calls": [call, nasty]}]
    case = Case(messages, [{"function": {"name": nasty}}], {nasty: nasty})
    strips = [Strip(nasty, [1, 2], [nasty, nasty], 0, 2, 1, [0, 1])]
    blame = Blame("template", 1, nasty, nasty, nasty)
    finding = Finding(nasty, nasty, "error", "plain", nasty, blame, case, case, nasty, [nasty], strips, [], nasty)
    known = replace(finding, id="known", known=True, known_reason=nasty)
    record = ModelRecord(
        ModelSpec(nasty, nasty, template=nasty),
        revision=nasty,
        stop_tokens=[nasty],
        dialect={nasty: nasty},
        coverage=Coverage(0, 1, [Branch(1, "true", nasty, nasty)]),
        fingerprints={nasty: nasty},
    )
    return Report(
        1,
        0,
        {nasty: nasty},
        [Result(nasty, nasty, "broken", 1, nasty, [finding, known]), Result("lost", nasty, "unchecked", 0, nasty)],
        [record, ModelRecord(ModelSpec("lost", "lost"), error=nasty)],
        baseline_changes=[BaselineChange(kind, nasty, nasty, nasty, nasty) for kind in ("fixed", "regressed")],
        baseline=nasty,
    )


class Browser:
    """Drives Chromium through the DevTools protocol on a pair of pipes."""

    def __init__(self, program, profile):
        (theirs_in, self._out), (self._in, theirs_out) = os.pipe(), os.pipe()
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", f"--user-data-dir={profile}"]
        flags += ["--disable-background-networking", "--disable-component-update", "--window-size=1400,900"]
        # Chromium wants the pipes as descriptors 3 and 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags, "about:blank"]
        self.process = subprocess.Popen(command, stdin=theirs_in, stdout=theirs_out)
        os.close(theirs_in)
        os.close(theirs_out)
        self._ids, self._buffer, self._session, self.events = count(1), b"", {}, []
        target = self.send("Target.createTarget", url="about:blank")["targetId"]
        self._session = {"sessionId": self.send("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]}
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.send(f"{domain}.enable")
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)

    def _receive(self):
        while b"\0" not in self._buffer:
            assert select.select([self._in], [], [], 120)[0], "Chromium does not answer"
            self._buffer += (chunk := os.read(self._in, 1 << 20))
            assert chunk, "Chromium has gone"
        message, _, self._buffer = self._buffer.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def send(self, method, **params):
        id = next(self._ids)
        os.write(
            self._out, json.dumps({"id": id, "method": method, "params": params, **self._session}).encode() + b"\0"
        )
        while (message := self._receive()).get("id") != id:
            pass
        assert "error" not in message, message
        return message["result"]

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, url):
        self.events.clear()
        self.send("Page.navigate", url=url)
        while not self.heard("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(it => it.textContent)")

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def press(self, *keys):
        codes = {"Tab": 9, "Enter": 13, "Escape": 27}
        for key in keys:
            text = "\r" if key == "Enter" else key if len(key) == 1 else ""
            for kind in ("keyDown", "keyUp"):
                self.send(
                    "Input.dispatchKeyEvent", type=kind, key=key, text=text, windowsVirtualKeyCode=codes.get(key, 0)
                )

    def close(self):
        self._session = {}
        self.send("Browser.close")
        self.process.wait()
        os.close(self._in)
        os.close(self._out)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    program = shutil.which("chromium")
    if not program or os.name != "posix":
        pytest.skip("chromium is not on PATH")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()
