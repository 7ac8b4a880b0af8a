"""Assembles records that each hold one series into a row for each interval of time."""

from math import inf
from typing import Any

import msgspec
import numpy as np

from streampca.core.rows import Array, empty_rows
from streampca.pipeline.batch import Batch, Inputs, Reject
from streampca.pipeline.intervals import DAY, Clock, Sample, rounded, runs, wild_seconds
from streampca.pipeline.pivot import MAX_COLUMNS, Cells, Pivot, PivotState, Rows

MAX_ROWS_AHEAD = 1000
CROWDED_INTERVALS = 60  # for which `settle` expects more readings, after a column had two in a row
LATEST_TIME = 1e14

NO_TIME = "the record has no time"
NO_SERIES = "the record does not say which series it belongs to"
WILD = "the record's time is more than a year from that of the records around it"
LATE = (
    "the record came too late for its row, which had closed; "
    "if the input is sorted by series, sort it by time"
)
TOO_WIDE = f"the record would take its key past the limit of {MAX_COLUMNS:,} columns"
TOO_EARLY = (
    f"the record's time is ahead of its key's, and the limit of {MAX_ROWS_AHEAD:,} rows "
    "that are open ahead of time has been reached"
)


class SampleState(msgspec.Struct):
    """A key's first records, while they are held."""

    series: list[str]
    stamps: list[list[float]]
    recent: list[float]
    count: int
    held: Any


class AssemblerState(msgspec.Struct):
    """What an `Assembler` saves. It has either a sample or a clock."""

    pivot: PivotState
    sample: SampleState | None
    clock: Clock | None


class Output:
    """What one call has closed, rejected and skipped so far."""

    def __init__(self, rejects: tuple[Reject, ...] = (), skipped: int = 0) -> None:
        self.parts: list[Rows] = []
        self.rejects = list(rejects)
        self.skipped = skipped

    def reject(self, batch: Batch, records: Array, reason: str) -> None:
        assert batch.places is not None
        self.rejects += [Reject(place, reason) for place in batch.places[records].tolist()]

    def rows(self, names: tuple[str, ...]) -> Rows:
        """The parts as one, with every column that any has. With no part, it has these names."""
        if len(self.parts) == 1:
            return self.parts[0]
        if not self.parts:
            return Rows(names, np.empty(0), np.empty((0, len(names))), np.empty((0, len(names))))
        names = tuple(dict.fromkeys(name for part in self.parts for name in part.names))
        columns = {name: column for column, name in enumerate(names)}
        times = np.concatenate([part.times for part in self.parts])
        block = np.full((2, len(times), len(names)), np.nan)
        start = 0
        for part in self.parts:
            stop = start + len(part.times)
            where = slice(None) if part.names == names else [columns[n] for n in part.names]
            block[0][start:stop, where] = part.values
            block[1][start:stop, where] = part.read_at
            start = stop
        return Rows(names, times, *block)


class Assembler:
    """Turns one key's records, in order of arrival, into rows in order of time.

    `every` is the length of an interval in seconds, or None to infer it. The field `bare` is left
    out of its columns' names. The first records are held until they show the key's cadence.
    """

    def __init__(self, every: float | None, bare: str | None) -> None:
        self.every = every
        self._bare = bare
        self._pivot = Pivot(bare)
        self._sample = Sample({}, [], 0)
        self._held: list[Array] = []  # by value: time, column, value, and 1 for a record's first
        self._clock: Clock | None = None
        self._names: tuple[str, ...] = ()

    def step(self, batch: Batch) -> Batch:
        """Takes the next records, and returns the rows that they close."""
        output = Output(batch.rejects, batch.skipped)
        batch = _usable(batch, self._bare, output)
        start = 0
        size = len(batch)
        while start < len(batch):
            part = batch.take(slice(start, start + size)) if start else batch
            taken = self._assemble(part, output) if self._clock else self._hold(part, output)
            start += taken
            size = 2 * taken + 256  # Looking far past the next stop would be wasted work.
        return self._batch(output, batch.inputs)

    @property
    def patience(self) -> float:
        """The seconds of silence after which `wait` has something to do."""
        if self._clock is None:
            cadence = max(self.every or 0, self._sample.cadence() or 0)
            return max(3 * cadence, 1.0) if cadence and self._held else inf
        return float(self._silences(self._clock)[0]) if len(self._pivot.slots) else inf

    def wait(self, seconds: float, inputs: Inputs) -> Batch:
        """The rows that close because the key has sent nothing for so long."""
        output = Output()
        if seconds >= self.patience and (clock := self._clock or self._start(output)):
            self._close(np.count_nonzero(self._silences(clock) <= seconds), output)
        return self._batch(output, inputs)

    def finish(self, inputs: Inputs) -> Batch:
        """Every open row."""
        output = Output()
        if self._clock or self._start(output):
            self._close(len(self._pivot.slots), output)
        return self._batch(output, inputs)

    def settle(self, inputs: Inputs) -> Batch:
        """The open rows in which no series is still due."""
        output = Output()
        if self._clock:
            now = self._clock.now
            last = now - 1 if now - self._pivot.crowded <= CROWDED_INTERVALS else now
            reached = self._pivot.slots.searchsorted(last, "right")
            self._close(min(int(reached), self._pivot.ready()), output)
        return self._batch(output, inputs)

    def state(self) -> dict[str, Any]:
        if self._clock:
            clock = msgspec.to_builtins(self._clock)
            return {"pivot": self._pivot.state(), "sample": None, "clock": clock}
        stamps = [list(times) for times in self._sample.stamps.values()]
        held = np.hstack([np.empty((4, 0)), *self._held])
        sample = SampleState(
            list(self._sample.stamps), stamps, self._sample.recent, self._sample.count, held
        )
        saved = msgspec.structs.asdict(sample)
        return {"pivot": self._pivot.state(), "sample": saved, "clock": None}

    def restore(self, state: AssemblerState) -> None:
        self._pivot.restore(state.pivot)
        self._clock = state.clock and msgspec.structs.replace(state.clock)
        if state.clock:
            self.every = state.clock.every
        if state.sample:
            stamps = dict(zip(state.sample.series, map(list, state.sample.stamps), strict=True))
            self._sample = Sample(stamps, state.sample.recent, state.sample.count)
            self._held = [np.array(state.sample.held)] if np.size(state.sample.held) else []

    def _silences(self, clock: Clock) -> Array:
        """For each open row, the seconds of silence that close it."""
        ahead = np.maximum(self._pivot.slots - clock.now, 0)
        silences: Array = np.maximum((ahead + clock.lateness + 1) * clock.every, 1.0)
        return silences

    def _hold(self, batch: Batch, output: Output) -> int:
        """Adds records to the sample, and returns how many it took."""
        assert batch.times is not None
        assert batch.series is not None
        wild = np.array(self._sample.add(batch.times, batch.series, self.every))
        output.reject(batch, wild.nonzero()[0], WILD)
        kept = (~wild).nonzero()[0]
        records, columns, values = self._cells(batch.take(kept), output)
        if len(records):
            first = np.diff(records, prepend=-1) > 0
            self._held.append(np.array([batch.times[kept[records]], columns, values, first]))
        if self._sample.full:
            self._start(output)
        return len(wild)

    def _start(self, output: Output) -> Clock | None:
        """Chooses the intervals, and puts the held records in their rows. None is late."""
        if not self._held:
            return None
        held = np.hstack(self._held)
        # A wild stamp among the very first could not be told then, and its batch has gone.
        wild = np.abs(held[0] - np.sort(held[0])[held.shape[1] // 2]) > wild_seconds(self.every)
        output.skipped += int(held[3, wild].sum())
        times, columns, values, _ = held[:, ~wild]
        self.every = self.every or rounded(self._sample.cadence() or 1.0)
        clock = self._clock = Clock(self.every, self._sample.shift(self.every))
        self._sample = Sample({}, [], 0)
        self._held = []
        slots = clock.slots(times)
        starts, lengths = runs(slots)
        slots = slots[starts]
        clock.advance(slots, max(clock.readings(slots)[-1], slots.min()))
        run = np.arange(len(slots)).repeat(lengths)
        self._pivot.put(slots, run, times, columns.astype(np.intp), values)
        self._close_past(clock, output)
        return clock

    def _assemble(self, batch: Batch, output: Output) -> int:
        """Takes records until columns are due to be forgotten or time is set back. Counts them."""
        clock = self._clock
        assert clock is not None
        assert batch.times is not None
        assert batch.series is not None
        all_slots = clock.slots(batch.times)
        starts, lengths = runs(all_slots)
        slots = all_slots[starts]
        now = clock.readings(slots)
        period = max(DAY // clock.every, 1000)
        turn = int(now.searchsorted((clock.now // period + 1) * period))
        count = len(batch) if turn == len(slots) else int(starts[turn]) + 1
        late = slots <= np.maximum(now - (clock.lateness + 1), self._pivot.closed)
        late_records = late.repeat(lengths)[:count].nonzero()[0]
        jump = clock.jump_back(all_slots[:count], batch.series, late_records)
        count = count if jump is None else jump
        if count < len(batch):
            batch = batch.take(slice(count))
            starts, lengths = runs(all_slots[:count])
            slots, now, late = slots[: len(starts)], now[: len(starts)], late[: len(starts)]
        if count:
            self._place(batch, slots, lengths, now, late, output)
            clock.advance(slots, now[-1])
            self._close_past(clock, output)
        if jump is not None:
            self._close(len(self._pivot.slots), output)
            self._clock = Clock(clock.every, clock.shift, float(all_slots[jump]))
            self._pivot.rewind(self._clock.now)
        elif turn < len(slots):
            self._pivot.forget(clock.now, period)
        return count

    def _place(
        self, batch: Batch, slots: Array, lengths: Array, now: Array, late: Array, output: Output
    ) -> None:
        """Puts records in their rows, or rejects them. The arrays have an entry for each run."""
        clock = self._clock
        assert clock is not None
        run = np.arange(len(slots)).repeat(lengths)
        ahead = slots - now
        rejected = len(output.rejects)
        wild = np.abs(ahead) > wild_seconds(clock.every) / clock.every
        if (wild | late).any():
            # A record that missed only because its row closed early makes `settle` more careful.
            missed = slots[late & (ahead >= -clock.lateness)]
            self._pivot.crowded = float(missed.max(initial=self._pivot.crowded))
            output.reject(batch, wild[run], WILD)
            output.reject(batch, (late & ~wild)[run], LATE)
            kept = ~(wild | late)[run]
            batch = batch.take(kept)
            run = run[kept]
        records, columns, values = self._cells(batch, output)
        run = run[records]
        early = ahead > clock.lateness
        if len(self._pivot.slots) + np.count_nonzero(early) > MAX_ROWS_AHEAD:
            refused = self._past_limit(np.unique(run[early[run]]), slots, now + clock.lateness)[run]
            output.reject(batch, np.unique(records[refused]), TOO_EARLY)
            records, columns, values, run = (a[~refused] for a in (records, columns, values, run))
        if len(output.rejects) > rejected:  # A rejected record opens no row.
            used, run = np.unique(run, return_inverse=True)
            slots = slots[used]
        assert batch.times is not None
        self._pivot.put(slots, run, batch.times[records], columns, values)

    def _past_limit(self, early: Array, slots: Array, reached: Array) -> Array:
        """A mask of the runs that would open one row too many beyond the slot reached by then."""
        refused = np.zeros(len(slots), bool)
        waiting = set(self._pivot.slots.tolist())
        for run, slot, now in zip(
            early, slots[early].tolist(), reached[early].tolist(), strict=True
        ):
            if slot not in waiting and len(waiting) >= MAX_ROWS_AHEAD:
                waiting = {other for other in waiting if other > now}
                refused[run] = len(waiting) >= MAX_ROWS_AHEAD
            if not refused[run]:
                waiting.add(slot)
        return refused

    def _cells(self, batch: Batch, output: Output) -> Cells:
        assert batch.series is not None
        cells, refused = self._pivot.cells(batch.rows, batch.names, batch.series)
        output.reject(batch, refused, TOO_WIDE)
        return cells

    def _close_past(self, clock: Clock, output: Output) -> None:
        self._close(self._pivot.slots.searchsorted(clock.now - clock.lateness), output)

    def _close(self, count: int | np.integer[Any], output: Output) -> None:
        if count:
            assert self.every is not None
            output.parts.append(self._pivot.close(int(count), self.every))

    def _batch(self, output: Output, inputs: Inputs) -> Batch:
        rows = output.rows(self._names)
        if rows.names != self._names:
            self._names = rows.names
        return Batch(
            rows.values,
            self._names,
            inputs,
            None,
            rows.times,
            read_at=rows.read_at,
            rejects=tuple(sorted(output.rejects)),
            skipped=output.skipped,
            complete=not np.isnan(rows.values).any(),
        )


def _usable(batch: Batch, bare: str | None, output: Output) -> Batch:
    """The records that have a time and a series. One that says nothing is only skipped."""
    if not len(batch):
        return batch
    assert batch.series is not None
    times = np.full(len(batch), np.nan) if batch.times is None else batch.times
    timed = np.abs(times) < LATEST_TIME
    named = timed
    if None in batch.series.values:
        named = timed & np.array([v is not None for v in batch.series.values])[batch.series.codes]
    usable = named if batch.complete or bare in batch.names else named & ~empty_rows(batch.rows)
    if usable.all():
        return batch
    output.reject(batch, ~timed, NO_TIME)
    output.reject(batch, timed & ~named, NO_SERIES)
    output.skipped += int(np.count_nonzero(named & ~usable))
    return batch.take(usable)
