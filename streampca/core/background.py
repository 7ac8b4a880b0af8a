"""`background=True`: a learner whose stream hands its slow work to two other threads.

    stream --blocks of rows--> absorber --a copy of the summary, when due--> solver --> basis

Absorbing a block of wide rows takes tens of milliseconds, and solving up to seconds, so each has a
thread. Neither takes the learner's lock. Instead, whatever touches the summary first waits for the
absorber, and whatever sets the basis first waits for the solver.
"""

import copy
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.basis import Basis
from streampca.core.forgetting import History, Window
from streampca.core.learner import Learner
from streampca.core.locks import fork_safe_lock
from streampca.core.options import Options
from streampca.core.refresh import Refresh
from streampca.core.storage import State
from streampca.core.summary import Summary
from streampca.core.threads import quiet_numpy

if TYPE_CHECKING:
    from streampca.core import stored

# Rows that come faster than they can be absorbed must be slowed. Each call then pauses a little for
# each block in the backlog, so that no single call pays for them all.
EASY_BACKLOG = 2
PAUSE_SECONDS = 5e-5
MAX_BACKLOG = 32
# With fewer cores than threads, the stream should be the one that keeps its core.
NICENESS = 5


class Worker:
    """Runs jobs in order, on a thread that lives only while there are some.

    A fork comes between two jobs, and the child starts its own thread for the rest.
    """

    def __init__(self) -> None:
        self.jobs: deque[Callable[[], None]] = deque()  # the first may be running
        self._running = fork_safe_lock()
        self._starting = fork_safe_lock()
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None

    def submit(self, job: Callable[[], None]) -> None:
        self.jobs.append(job)
        self.wake()

    def wake(self) -> None:
        """Makes sure that any jobs are being run."""
        with self._starting:
            if self.jobs and not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._serve, name="streampca", daemon=False)
                self._thread.start()

    def finish(self) -> None:
        """Returns when every job so far is done."""
        self.wake()
        if thread := self._thread:
            thread.join()
        self.raise_error()

    def raise_error(self) -> None:
        """Raises, once, what a job raised."""
        if error := self._error:
            self._error = None
            raise error

    def _serve(self) -> None:
        if sys.platform == "linux":  # elsewhere it would apply to the whole process
            with suppress(OSError):
                os.nice(NICENESS)
        while True:
            self._run_one()
            with self._starting:
                if not self.jobs:
                    self._thread = None
                    return

    def _run_one(self) -> None:
        # BLAS's own threads would take the stream's core, and make its products queue behind ours.
        with self._running, quiet_numpy():
            try:
                self.jobs[0]()
            except Exception as error:
                self._error = error
            self.jobs.popleft()


class BackgroundLearner(Learner):
    """Its stream never waits for a refresh. Batch verbs, `refresh` and saving still do."""

    def __init__(self, options: Options, width: int, state: "stored.Learner | None" = None) -> None:
        super().__init__(options, width, state)
        self._absorber = Worker()
        self._solver = Worker()
        self._awaits_copy = False

    def state(self) -> State:
        self._finish()
        return super().state()

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            self._finish()
            return super().__getstate__() | {"_absorber": None, "_solver": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._absorber = Worker()
        self._solver = Worker()

    def _finish(self) -> None:
        self._absorber.finish()
        self._solver.finish()

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        with self.lock:
            self._finish()
            with super().all_or_nothing():
                yield

    def refresh(self) -> None:
        with self.lock:
            self._finish()
            super().refresh()

    def _solve(self, ends_warmup: bool = False) -> None:
        self._finish()
        super()._solve(ends_warmup)

    def _flush(self) -> None:
        self._absorber.finish()
        super()._flush()

    def _spill(self) -> None:
        if self._buffer:
            rows = np.frombuffer(self._buffer).reshape(-1, self.width)
            self._buffer = bytearray()
            self._absorber.submit(partial(self._memory.add, rows, None))
        if len(self._absorber.jobs) > MAX_BACKLOG:
            self._absorber.finish()
        self._absorber.raise_error()

    def _after_stream(self) -> None:
        super()._after_stream()
        if (backlog := len(self._absorber.jobs)) > EASY_BACKLOG:
            time.sleep(PAUSE_SECONDS * backlog)

    def _solve_for_stream(self, ends_warmup: bool = False) -> None:
        if not self._basis:
            self._solve(ends_warmup)  # there is nothing to project on meanwhile
        elif ends_warmup or not (self._awaits_copy or self._solver.jobs):
            self._spill()
            self._awaits_copy = True
            self._absorber.submit(partial(self._hand_over, self._memory, self._plan(ends_warmup)))
            self._unsolved = None
        else:  # this refresh is skipped, and after a fork the last may still need its thread
            self._absorber.wake()
            self._solver.wake()
        self._solver.raise_error()

    def _hand_over(self, memory: History | Window, refresh: Refresh) -> None:
        try:
            summary = copy.deepcopy(memory.total())
            self._solver.submit(partial(self._carry_out, refresh, lambda: summary))
        finally:
            self._awaits_copy = False

    def _basis_of(self, summary: Summary, refresh: Refresh) -> Basis:
        basis = super()._basis_of(summary, refresh)
        if self._basis:
            basis.prepare_as(self._basis)
        return basis
