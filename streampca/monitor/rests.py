"""Features that stop: a reading that used to move, or a feature that used to be there.

Rows are looked at a chunk at a time. A feature rests in a chunk where it has only one value, or no
value. Each rest is judged against the feature's own earlier ones, as a key's silence is.
"""

from collections.abc import Callable
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.rows import Array
from streampca.monitor.clock import TOO_LONG, Pauses
from streampca.monitor.episodes import Episode, Episodes, Reading

CHUNK_ROWS = 16
# A feature that has never rested may do so for two chunks.
LEAST_REST = 2 / TOO_LONG
CHUNKS_TO_KNOW = 10
ENDLESS = 1e15


class Chunks(NamedTuple):
    """The chunks that one step finished."""

    first: int  # how many came before them
    starts: Array  # the time of each one's first row; NaN where that is not known
    ends: Array  # and of its last
    readings: Callable[[int, list[int]], dict[int, Reading]]  # of some columns, at a chunk's end

    def last_row(self, chunk: int) -> int:
        return (self.first + chunk + 1) * CHUNK_ROWS - 1


class Turn(NamedTuple):
    """A feature's rest has become too long, or one that was too long has ended."""

    chunk: int
    length: int  # 0 where it has ended
    column: int
    since: float  # the time at which it began


def time_or_none(time: float) -> float | None:
    return float(time) if time == time else None


class Rests:
    """For each feature: its present rest, and its history of them. Lengths are in chunks."""

    def __init__(self, kind: Literal["stuck", "missing"], width: int, episodes: Episodes) -> None:
        self.kind = kind
        self._episodes = episodes
        # The present rest's length, the chunks without rest, the time at which the rest began,
        # whether it is reported, and the three figures of `Pauses`.
        self.table = np.zeros((7, width))
        self.table[4] = LEAST_REST
        self._any_resting = False

    @property
    def reported(self) -> Array:
        """Marks the features whose present rest is in an episode."""
        mask: Array = self.table[3] > 0
        return mask

    def add(self, chunks: Chunks, resting: Array | None) -> None:
        """`resting` is a (chunks, features) mask, or None where nothing rests."""
        count = len(chunks.starts)
        if resting is None and not self._any_resting:
            self.table[1] += count
            return
        lengths, active, since, reported, longest = self.table[:5]
        if resting is None:
            resting = np.zeros((count, len(lengths)), bool)
        numbers = np.arange(1.0, count + 1)[:, None]
        rests = numbers - np.maximum.accumulate(np.where(resting, -lengths, numbers))
        settled = resting.all(axis=0) & ((reported > 0) | (active < CHUNKS_TO_KNOW))
        eventful = (np.maximum(rests.max(axis=0), lengths) > longest) & ~settled
        before = self.reported
        turns = [
            turn
            for column in np.flatnonzero(eventful).tolist()
            for turn in self._follow(column, chunks, resting[:, column].tolist())
        ]
        lengths[:] = rests[-1]
        active += count - resting.sum(axis=0)
        began = (count - lengths).astype(int)
        fresh = (began >= 0) & (began < count)
        since[fresh] = chunks.starts[began[fresh]]
        self._any_resting = bool(lengths.any())
        if turns or reported.any():
            self._report(chunks, sorted(turns), before)

    def _follow(self, column: int, chunks: Chunks, resting: list[bool]) -> list[Turn]:
        """Brings one feature's history up to date."""
        length, active, since, reported, *history = self.table[:, column].tolist()
        pauses = Pauses(*history)
        turns = []
        for chunk, rests in enumerate(resting):
            if rests:
                since = since if length else chunks.starts[chunk]
                length += 1
                if length > TOO_LONG * pauses.longest and active >= CHUNKS_TO_KNOW and not reported:
                    reported = True
                    turns.append(Turn(chunk, int(length), column, since))
                continue
            if reported:
                pauses = pauses.after(length, chunks.first + chunk)
                turns.append(Turn(chunk, 0, column, since))
            elif length > pauses.longest and (active or self.kind == "stuck"):
                pauses = Pauses(length)  # a feature that joins late was not missing before
            length = 0
            reported = False
            active += 1
        self.table[3:, column] = reported, *pauses
        return turns

    def _report(self, chunks: Chunks, turns: list[Turn], reported: Array) -> None:
        """Features that stop together share an episode, which lasts until all have gone on."""
        ongoing = [episode for episode in self._episodes.ongoing if episode.kind == self.kind]
        for (chunk, length), group in groupby(turns, key=lambda turn: turn[:2]):
            together = list(group)
            columns = [turn.column for turn in together]
            reported[columns] = length > 0
            row = chunks.last_row(chunk)
            if length:
                start = row + 1 - length * CHUNK_ROWS
                times = time_or_none(together[0].since), time_or_none(chunks.ends[chunk])
                episode = Episode(start, row, *times, kind=self.kind)
                episode.blame(chunks.readings(chunk, columns))
                self._episodes.open(episode, row)
                ongoing.append(episode)
            for episode in [e for e in ongoing if not reported[list(e.columns)].any()]:
                episode.last = row - CHUNK_ROWS
                episode.last_time = time_or_none(chunks.starts[chunk])
                self._episodes.close(episode, row)
                ongoing.remove(episode)
        for episode in ongoing:
            episode.last = chunks.last_row(len(chunks.ends) - 1)
            episode.last_time = time_or_none(chunks.ends[-1])

    def excuse(self, episode: Episode, row: int) -> None:
        """Makes such a rest usual for the episode's features. If it is not over, any rest is."""
        columns = list(episode.columns)
        length = (episode.last + 1 - episode.start) / CHUNK_ROWS
        if episode.end is None:
            self._episodes.close(episode, row, accepted=True)
            self.table[3, columns] = 0
            length = ENDLESS
        self.table[4, columns] = self.table[4, columns].clip(length)

    def end(self, row: int) -> None:
        for episode in self._episodes.ongoing:
            if episode.kind == self.kind:
                self._episodes.close(episode, row)
        self.table[[0, 3]] = 0

    def change_columns(self, change: ColumnChange) -> None:
        self.table = change.take(self.table)
        self.table[4, change.new] = LEAST_REST

    def restore(self, table: Array) -> None:
        self.table = table
        self._any_resting = bool(table[0].any())

    def take_history(self, other: "Rests") -> None:
        """Takes over what another has seen, in which every rest was a usual one."""
        self.table[1] = other.table[1]
        self.table[4] = np.maximum(other.table[4], other.table[0])
