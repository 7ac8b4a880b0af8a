"""When a summary becomes a basis: the warm-up, the refresh schedule and lazy solving.

Everything here takes checked rows. One thread may learn while others read `basis()`.
"""

import copy
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.basis import Basis
from streampca.core.columns import ColumnChange
from streampca.core.errors import NotFittedError, StreamPCAWarning
from streampca.core.forgetting import History, Window
from streampca.core.histogram import Histogram
from streampca.core.locks import fork_safe_lock
from streampca.core.options import Options
from streampca.core.refresh import Refresh
from streampca.core.rows import Array, Rows, padded, take
from streampca.core.schedule import PROVISIONAL_GROWTH, Phase, Schedule
from streampca.core.storage import State
from streampca.core.summary import Summary, check_memory

if TYPE_CHECKING:
    from streampca.core import stored

# An update costs O(d^2) however few its rows, so small ones are gathered first.
BUFFER_ROWS = 256
BUFFER_BYTES = 2**24


class Unsolved(Enum):
    """Rows that the next read must reflect. A live stream's rows wait for its schedule instead."""

    BATCH = auto()  # their basis lasts, and a share picks k anew
    WARM_UP = auto()  # their basis is provisional, and a recent one will do for a single row


# Looking a member up on its class takes a tenth of the time of learning a single row.
BATCH = Unsolved.BATCH
WARM_UP = Unsolved.WARM_UP
LIVE = Phase.LIVE


class Learner:
    """Holds a summary of the rows, the basis last solved from it, and when the next is due."""

    def __init__(self, options: Options, width: int, state: "stored.Learner | None" = None) -> None:
        self.options = options
        self._set_width(width)
        self.lock = fork_safe_lock()
        self.n_samples = 0
        self.failures = 0
        self.solve_seconds = Histogram()
        self.solved_at: float | None = None  # for metrics; no result depends on a clock
        self.phase = Phase.WARMING_UP
        self._memory = self._new_memory(state.summary if state else None)
        self._buffer = bytearray()
        self._basis: Basis | None = None
        self._anchor: Basis | None = None  # the last basis that was not provisional
        self._unsolved: Unsolved | None = None
        if state:
            self._restore(state)
        self._due = self._next_refresh()

    def _set_width(self, width: int) -> None:
        self.options.check_width(width)
        check_memory(self.options, width)
        self.width = width
        self.schedule = Schedule(self.options.warmup_rows(width), self.options.refresh_rows(width))
        self._capacity = min(8 * width * BUFFER_ROWS, BUFFER_BYTES)

    def _new_memory(self, state: "stored.Summary | None" = None) -> History | Window:
        return (Window if self.options.window else History)(self.options, self.width, state)

    def _restore(self, state: "stored.Learner") -> None:
        self.n_samples = state.n_samples
        self.solved_at = state.solved_at
        self.phase = LIVE if state.warm else Phase.WARMING_UP
        if state.stale:
            self._unsolved = BATCH if state.batch else WARM_UP
        self._basis = self._anchor = Basis.restore(state.basis) if state.basis else None
        if state.provisional:
            self._anchor = Basis.restore(state.anchor) if state.anchor else None

    def state(self) -> State:
        """Shares arrays with the model: hold `lock` until it is written."""
        self._flush()
        provisional = self._basis is not self._anchor
        return {
            "n_samples": self.n_samples,
            "solved_at": self.solved_at,
            "warm": self.phase is LIVE,
            "stale": self._unsolved is not None,
            "batch": self._unsolved is BATCH,
            "summary": self._memory.state(),
            "basis": self._basis and self._basis.state(),
            "provisional": provisional,
            "anchor": self._anchor.state() if self._anchor and provisional else None,
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=fork_safe_lock())

    def with_columns(self, change: ColumnChange) -> "Learner":
        """A learner of the same rows with other columns. This one stays as it is.

        The scores keep their width, signs and rotation. A new column counts from the next refresh,
        so adding one costs a copy of the summary and no solve. Dropping one solves at once.
        """
        with self.lock:
            self._flush()
            learner = copy.copy(self)
            learner._set_width(change.width)
            learner._memory = self._memory.with_columns(change)
            learner._buffer = bytearray()
            learner.solve_seconds = copy.deepcopy(self.solve_seconds)
            learner._basis = learner._anchor = self._basis and self._basis.with_columns(change)
            if self._anchor is not self._basis:
                learner._anchor = self._anchor and self._anchor.with_columns(change)
        learner._due = learner._next_refresh()
        if learner._basis and change.drops_any(self.width):
            learner._solve()
        return learner

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Holds the lock, and forgets what is learned inside if that ends in an error."""
        with self.lock:
            self._flush()
            before = vars(self) | {"_memory": copy.deepcopy(self._memory), "_buffer": bytearray()}
            try:
                yield
            except BaseException:
                vars(self).update(before)
                raise

    # Batch verbs

    def add(self, rows: Rows, weights: Array | None = None) -> None:
        with self.lock:
            self._absorb(rows, weights)
            self._after_batch()

    def merge(self, summary: Summary, n_samples: int) -> None:
        with self.lock:
            self._join(summary, n_samples, fading=1.0)
            self._after_batch()

    def _join(self, summary: Summary, n_samples: int, fading: float) -> None:
        assert isinstance(self._memory, History)  # a window's rows and others have no common order
        self._flush()
        self._memory.decay(fading)
        self._memory.summary.merge(summary)
        self.n_samples += n_samples

    def end_warmup(self) -> None:
        """Takes the rows so far as enough to start a stream from."""
        with self.lock:
            self.phase = LIVE
            self._after_batch()

    def _after_batch(self) -> None:
        self._unsolved = BATCH
        if self.n_samples >= self.schedule.warmup:
            self.phase = LIVE
        self._due = self._next_refresh()

    def summary(self) -> Summary:
        """A copy of what has been learned."""
        with self.lock:
            return copy.deepcopy(self._total())

    # Stream verbs

    @property
    def rows_until_refresh(self) -> int:
        """How many rows the stream can learn on the current basis."""
        return self._due - self.n_samples

    def learn(self, rows: Rows, weights: Array | None = None) -> None:
        with self.lock:
            for span in self._pieces(rows.shape[0]):
                self._enter_stream()
                self._absorb(rows[span], take(weights, span))
                self._after_stream()

    def learn_packed(self, row: bytes) -> None:
        """Learns one checked row of float64 values."""
        with self.lock:
            if self._unsolved is BATCH:
                self._enter_stream()
            self._buffer += row
            self.n_samples += 1
            if len(self._buffer) >= self._capacity:
                self._spill()
            self._after_stream()

    def project_then_learn(self, rows: Rows) -> Array:
        parts = []
        with self.lock:
            for span in self._pieces(rows.shape[0]):
                piece = rows[span]
                live = self.phase is LIVE
                if live:
                    parts.append(self.basis().project(piece))
                self.learn(piece)
                if not live:
                    parts.append(self.basis(single=rows.shape[0] == 1).project(piece))
        return padded(parts)

    def fold(self, summary: Summary, n_samples: int) -> None:
        """Takes in rows that came after all so far and were summed elsewhere. Never solves."""
        with self.lock:
            self._enter_stream()
            half_life = self.options.half_life
            self._join(summary, n_samples, 0.5 ** (n_samples / half_life) if half_life else 1.0)

    def restart(self, rows: Rows, phase: Phase) -> None:
        """Redoes the warm-up so far with `rows`, and goes on in `phase`."""
        with self.lock:
            self._memory, self._buffer, self.n_samples = self._new_memory(), bytearray(), 0
            self._absorb(rows, None)
            self.phase = phase
            self._unsolved = None
            self._due = self._next_refresh()
            self._solve(ends_warmup=phase is LIVE)

    def rebase(self, rows: Rows, factor: float) -> None:
        """Scales the weight of everything so far, learns `rows`, and solves."""
        with self.lock:
            self._flush()
            self._memory.decay(factor)
            self._absorb(rows, None)
            self._due = self._next_refresh()
            self._solve()

    def revert(self, earlier: "Learner") -> None:
        """Takes over what an earlier copy of this learner knew, and solves. Counts go on."""
        with self.lock:
            self._memory = earlier._memory
            self._buffer = earlier._buffer
            self._solve()

    def _pieces(self, count: int) -> Iterator[slice]:
        """Spans that end at refreshes. Each must be learned before the next is asked for."""
        start = 0
        while start < count:
            stop = min(start + self.rows_until_refresh, count)
            yield slice(start, stop)
            start = stop

    def _enter_stream(self) -> None:
        if self._unsolved is BATCH and self.phase is LIVE:
            self._solve()
        elif self._unsolved:
            self._unsolved = WARM_UP

    def _after_stream(self) -> None:
        if self.n_samples >= self._due:
            ends_warmup = self.phase is not LIVE
            self.phase = LIVE
            self._due = self._next_refresh()
            self._solve_for_stream(ends_warmup)
        elif self.phase is not LIVE:
            self._unsolved = WARM_UP

    def _next_refresh(self) -> int:
        if self.phase is LIVE:
            return self.schedule.next_refresh(self.n_samples)
        return max(self.schedule.warmup, self.n_samples + 1)  # fewer columns may have shortened it

    # Both

    def _absorb(self, rows: Rows, weights: Array | None) -> None:
        if weights is None and isinstance(rows, np.ndarray) and 8 * rows.size < self._capacity // 2:
            self._buffer += rows.astype(np.float64, copy=False).tobytes()
            if len(self._buffer) >= self._capacity:
                self._spill()
        else:
            self._flush()
            self._memory.add(rows, weights)
        self.n_samples += rows.shape[0]

    def _spill(self) -> None:
        """Unlike `_flush`, it may return while the rows are on their way to the summary."""
        self._flush()

    def _flush(self) -> None:
        if self._buffer:
            self._memory.add(np.frombuffer(self._buffer).reshape(-1, self.width), None)
            self._buffer = bytearray()

    @property
    def last_basis(self) -> Basis | None:
        """The basis as it stands. Never solves."""
        return self._basis

    def basis(self, single: bool = False) -> Basis:
        """The basis to project on. For a `single` row, a recent provisional one will do."""
        if self._unsolved:
            with self.lock:
                last = self._basis
                recent = last and self.n_samples < PROVISIONAL_GROWTH * last.n_samples
                if self._unsolved is BATCH:
                    self._solve()
                elif self._unsolved and not (single and recent):
                    self._solve_for_stream()
        if self._basis is None:
            raise NotFittedError("the model has learned no rows yet")
        return self._basis

    def refresh(self) -> None:
        with self.lock:
            if not self._basis or self._basis.n_samples != self.n_samples or self._unsolved:
                self._due = self._next_refresh()
                self._solve()

    def _solve_for_stream(self, ends_warmup: bool = False) -> None:
        """Unlike `_solve`, it may return before the basis is ready."""
        self._solve(ends_warmup)

    def _solve(self, ends_warmup: bool = False) -> None:
        if not self.n_samples:
            raise NotFittedError("the model has learned no rows yet")
        self._carry_out(self._plan(ends_warmup), self._total)
        self._unsolved = None

    def _total(self) -> Summary:
        self._flush()
        return self._memory.total()

    def _plan(self, ends_warmup: bool) -> Refresh:
        live = self.phase is LIVE
        after_batch = self._unsolved is BATCH
        keeps_k = live and not (after_batch or ends_warmup)
        return Refresh(
            self.options, self.width, self.n_samples, live or after_batch, keeps_k, after_batch
        )

    def _carry_out(self, refresh: Refresh, summary: Callable[[], Summary]) -> None:
        started = time.perf_counter()
        try:
            basis = self._basis_of(summary(), refresh)
        except np.linalg.LinAlgError as error:
            if refresh.after_batch and not self._basis:
                raise
            self.failures += 1
            # A stream must go on even without a first basis: it gives zeros until the next.
            self._basis = self._basis or refresh.null_basis()
            failed = f"the refresh at row {refresh.n_samples} failed ({error})"
            warnings.warn(f"{failed}: the last basis stays", StreamPCAWarning, stacklevel=2)
            return
        self._basis = basis
        self.solved_at = time.time()
        self.solve_seconds.observe(time.perf_counter() - started)
        if refresh.lasting:
            self._anchor = basis

    def _basis_of(self, summary: Summary, refresh: Refresh) -> Basis:
        return refresh.solved(summary, self._basis, self._anchor)
