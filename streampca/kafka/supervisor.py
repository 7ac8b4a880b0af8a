"""Runs a worker on a thread of its own, so that no Kafka call can keep the process from ending.

Python handles a signal only on the main thread, and not while that is inside a client. A client's
call can also outlast its own timeout. Being killed is safe, so a worker that is stuck just exits.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import NoReturn, TypeVar

from streampca.kafka.deadline import in_background
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")
T = TypeVar("T")

STUCK_SECONDS = 300
STOP_SECONDS = 15  # well within the 30 s that Kubernetes allows
LEAVE_SECONDS = 3
EXIT_STUCK = 70


def supervise(
    work: Callable[[], T],
    guard: Callable[[threading.Event], None],
    stats: Stats,
    stop: threading.Event,
    must_finish: bool,
) -> T:
    """Returns what `work` does. `guard` runs beside it until its event is set, or it raises."""
    done = threading.Event()
    working = in_background(work)
    guarding = in_background(guard, done)
    silent = 0  # seconds are counted, not timed, so that a paused process is not blamed
    silent_since_stop = 0
    try:
        while not wait([working], 1).done:
            if guarding.done():
                stop.set()
                wait([working], LEAVE_SECONDS)
                if not working.done():
                    _exit(1, logging.ERROR, str(guarding.exception()))
                guarding.result()
            silent = silent + 1 if time.monotonic() - stats.beat > 1 else 0
            silent_since_stop = silent_since_stop + 1 if silent and stop.is_set() else 0
            if silent_since_stop >= STOP_SECONDS:
                if must_finish:
                    _exit(1, logging.ERROR, "stopped while Kafka did not answer: no model is saved")
                _exit(0, logging.WARNING, f"stopped while Kafka did not answer: {stats.totals()}")
            if silent > STUCK_SECONDS:
                message = f"stuck in a Kafka call for {STUCK_SECONDS} s: exiting, to be restarted"
                _exit(EXIT_STUCK, logging.ERROR, message)
        return working.result()
    finally:
        done.set()
        wait([guarding], LEAVE_SECONDS)


def _exit(status: int, level: int, message: str) -> NoReturn:
    """Skips the interpreter's shutdown, which would wait for the clients."""
    log.log(level, message)
    os._exit(status)
