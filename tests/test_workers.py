"""Workers, and the limits that they and in-process calls are held to."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

import titofuzz
from titofuzz.data.spec import Settings
from titofuzz.engine import forks, pool, processes, sharing
from titofuzz.engine.cell import Cell
from titofuzz.engine.draws import draw_sketches
from titofuzz.engine.pool import Pool, WorkerDiedError
from titofuzz.engine.search import Search
from titofuzz.errors import LimitError
from titofuzz.limits import TimeIsUp, interrupted_after
from titofuzz.models.sources import resolve
from titofuzz.properties import select_properties

posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
NOTHING = ""
"""These workers need no imports."""


def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


def limited(seconds, function, *arguments):
    def task(link):
        link.begin("the task", seconds)
        link.send(os.getpid())
        return function(*arguments)

    return task


@pytest.mark.parametrize(
    ("function", "limit"), [(spin, "0.1 s of processor time"), (time.sleep, "0.5 s of waiting")], ids=["spin", "sleep"]
)
class TestCodeThatNeverEnds:
    def test_is_stopped_in_a_worker(self, function, limit):
        with Pool(1, NOTHING) as workers:
            with pytest.raises(LimitError, match=f"the task was stopped after {limit}"):
                workers.call(limited(0.1, function, 1000))
            assert workers.call(lambda _: "next") == "next"

    @posix_only
    def test_is_stopped_in_this_process(self, function, limit):
        with pytest.raises(TimeIsUp, match=limit), interrupted_after(0.1):
            function(1000)


@posix_only
def test_time_without_a_processor_does_not_count():
    with Pool(1, NOTHING) as workers:
        events = workers.run([limited(0.2, spin, 0.05)])
        pid = next(events).payload
        os.kill(pid, signal.SIGSTOP)
        resume = threading.Timer(1.3, os.kill, (pid, signal.SIGCONT))
        resume.start()
        assert [event.kind for event in events] == ["done"]
        resume.join()


@posix_only
def test_a_pause_counts_for_less_than_work():
    with interrupted_after(0.1):
        time.sleep(0.2)
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_a_worker_that_takes_too_much_memory_is_stopped(monkeypatch):
    monkeypatch.setattr(pool, "MAX_MEMORY", 0)
    monkeypatch.setattr(pool, "_LEAST_HEADROOM", 20_000_000)

    def hoard():
        time.sleep(0.5)
        return (b"x" * 50_000_000, time.sleep(1000))

    with Pool(1, NOTHING) as workers, pytest.raises(LimitError, match="GB of memory"):
        workers.call(limited(10, hoard))


@pytest.mark.parametrize("forked", [True, False])
def test_a_worker_starts_in_the_callers_present_surroundings(forked, tmp_path, monkeypatch):
    if not forked:
        monkeypatch.setattr(pool, "start_worker", processes._Spawned)
    processes.warm_up(NOTHING)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "green")
    monkeypatch.syspath_prepend(tmp_path)
    with Pool(1, NOTHING) as workers:
        seen = workers.call(lambda _: (print("noise"), os.getcwd(), os.environ["COLOUR"], sys.path[0]))
        assert seen[1:] == (str(tmp_path), "green", str(tmp_path))
        with pytest.raises(WorkerDiedError, match="status 7"):
            workers.call(lambda _: os._exit(7))


def test_a_variable_that_is_read_on_import_takes_effect(monkeypatch):
    for home in ("one", "two"):
        monkeypatch.setenv("HF_HOME", home)
        with Pool(1, "import os, sys; sys.home = os.environ['HF_HOME']") as workers:
            assert workers.call(lambda _: sys.home) == home


@posix_only
def test_a_killed_fork_server_is_replaced():
    with Pool(1, NOTHING) as workers:
        server = psutil.Process(workers.call(lambda _: os.getppid()))
        server.kill()
        server.wait()
    with Pool(1, NOTHING) as workers:
        assert workers.call(lambda _: os.getppid()) != server.pid


@posix_only
def test_nothing_outlives_a_killed_parent():
    """The sum never leaves C, so no other thread of the worker gets to run."""
    program = """if True:
        import itertools, subprocess
        from titofuzz.engine.pool import Pool

        def task(link):
            subprocess.Popen(["sleep", "1000"])
            link.send("started")
            sum(itertools.count())

        for event in Pool(1, "").run([task]):
            print(event.payload, flush=True)
    """
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"started\n"
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()

    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while (left := list(filter(lives, family))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        process.kill()
    assert len(family) > 1 and not left


needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="only on Linux is a search shared")


def outcome_of(kind, name):
    properties = [it for it in select_properties() if it.family not in ("serving", "custom")]
    found = []
    search = kind(
        titofuzz.load_model(f"builtin:{name}"), properties, Settings(examples=40), lambda _, it: found.append(it.id)
    )
    return search, (search.run(draw_sketches(3, 40)), search.model.coverage(), search.explorer.corpus, set(found))


@needs_fork
@pytest.mark.parametrize("name", ["reasoning", "plain-marks"])
def test_a_shared_search_finds_the_same(name):
    shared, outcome = outcome_of(sharing.SharedSearch, name)
    assert outcome == outcome_of(Search, name)[1]
    assert any(cell.cases < result.cases for cell, result in zip(shared.cells, outcome[0], strict=True))


@needs_fork
def test_a_search_that_loses_its_partner_finds_the_same(monkeypatch):
    fill_up, worker = Cell.fill_up, os.getpid()
    monkeypatch.setattr(Cell, "fill_up", lambda *args: fill_up(*args) if os.getpid() == worker else os._exit(1))
    assert outcome_of(sharing.SharedSearch, "plain-marks")[1] == outcome_of(Search, "plain-marks")[1]


def test_a_users_code_is_never_forked():
    ours, spec = select_properties(["prefix"]), resolve("builtin:chatml")
    assert sharing.can_share(spec, ours) == (sys.platform == "linux")
    assert not sharing.can_share(spec, [*ours, replace(ours[0], check=lambda _: True)])
    assert not sharing.can_share(replace(spec, mask="train:mask"), ours)


@needs_fork
def test_what_a_lost_fork_was_to_do_is_done_by_the_worker():
    worker = os.getpid()
    with forks.in_advance(os.getpid) as value:
        assert value() != worker
    with forks.in_advance(lambda: os.getpid() if os.getpid() == worker else os._exit(1)) as value:
        assert value() == worker


@needs_fork
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_fork_encodes_as_the_tokenizer_file_does(is_lost, tmp_path):
    model, text = titofuzz.load_model("builtin:chatml"), "<|im_start|>user\nHello there"
    model.is_rebuilt = True
    with closing(forks.FileReader()) as reader:
        reader.start(tmp_path if is_lost else model.origin.folder)
        reader.lend_to(model)
        assert model.encode_as_file(text) == model.tokenizer.encode(text, add_special_tokens=False)
    assert ("_file_encoder" in vars(model)) == is_lost
