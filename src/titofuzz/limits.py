"""Time limits that do not depend on how busy the machine is.

A limit counts processor time. Code that sleeps or blocks uses none, so waiting has a longer limit of its own. The time
for which other programs have the processor counts towards neither.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE_SECONDS = 12.0
"""How long a template may run without finishing a case."""
WAITING_FACTOR = 5
"""Code may wait for this many times as long as it may compute."""
_IDLE_SHARE = 0.0005
"""Seconds of processor time between two ticks. It is enough to handle a tick, and less than any time slice."""


class TimeIsUp(BaseException):
    """Not an `Exception`, which the interrupted code might catch. The message says which limit was passed."""


def overrun(limit: float, computed: float, waited: float) -> str | None:
    """Which limit these seconds are past, in words."""
    if computed > limit:
        return f"{limit:g} s of processor time"
    return f"{limit * WAITING_FACTOR:g} s of waiting" if waited > limit * WAITING_FACTOR else None


@contextmanager
def interrupted_after(seconds: float) -> Iterator[None]:
    """Raises `TimeIsUp` in the block. That needs POSIX signals and the main thread; elsewhere there is no limit."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return
    entered, interval = time.monotonic(), min(0.25, seconds / 2)
    started = last_tick = time.process_time()
    waited = 0.0

    def tick(*_: object) -> None:
        nonlocal last_tick, waited
        now = time.process_time()
        waited += interval * (now - last_tick < _IDLE_SHARE)
        last_tick = now
        if passed := overrun(seconds, now - started, waited):
            raise TimeIsUp(passed)

    outer_handler = signal.signal(signal.SIGALRM, tick)
    outer_delay, outer_interval = signal.setitimer(signal.ITIMER_REAL, interval, interval)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, outer_handler)
        if outer_delay:
            signal.setitimer(signal.ITIMER_REAL, max(0.001, outer_delay - (time.monotonic() - entered)), outer_interval)
