import json
import pickle
import shutil
import signal
import sys
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from titofuzz.cli import main
from titofuzz.engine.draws import draw_sketches
from titofuzz.engine.pool import Event, Pool
from titofuzz.engine.worker import Link
from titofuzz.errors import TitofuzzError
from titofuzz.models.sources import local_path

_draw = cache(draw_sketches)


class InlinePool(nullcontext):
    """Runs tasks in this process, which saves each command two seconds of imports."""

    call = Pool.call

    def __init__(self, *_, **__):
        super().__init__(self)

    def run(self, tasks):
        for number, task in enumerate(tasks):
            link = Mock(Link, pulse=lambda: None)
            try:
                last = Event(number, "done", pickle.loads(pickle.dumps(task(link))))
            except TitofuzzError as error:
                last = Event(number, "failed", error)
            yield from (Event(number, "news", *call.args) for call in link.send.call_args_list)
            yield last


@pytest.fixture
def inline(tmp_path, monkeypatch, capsys, request):
    """Runs a command line in this process and in a scratch folder. `report` is the last run's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("titofuzz.engine.run.Pool", InlinePool)
    monkeypatch.setattr("titofuzz.cli.replay.Pool", InlinePool)
    monkeypatch.setattr("titofuzz.engine.draws.draw_sketches", _draw)
    monkeypatch.setattr("titofuzz.engine.pinning.LEAST_EXAMPLES", 1)
    monkeypatch.setattr("titofuzz.engine.job.freeze_clock", lambda: None)
    request.addfinalizer(partial(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM)))

    def run(line):
        status, last = main(line.split()), Path(".titofuzz/last-run.json")
        printed = capsys.readouterr()
        report = json.loads(last.read_text()) if last.exists() else None
        return SimpleNamespace(status=status, out=printed.out, err=printed.err, report=report)

    return run


@pytest.fixture
def model_copy(tmp_path):
    """Copies a built-in model into the scratch folder."""
    return lambda builtin, to: Path(shutil.copytree(local_path(f"builtin:{builtin}"), tmp_path / to))
