"""Which rows a summary covers: all of them, fading with age, or exactly the last ones."""

import copy
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.options import Options
from streampca.core.rows import Array, Rows, check_values, stack
from streampca.core.storage import State
from streampca.core.summary import Summary, absorb, changed, summary_kind

if TYPE_CHECKING:
    from streampca.core import stored


class History:
    """Every row. With a half-life h, one of age a weighs 0.5^(a/h)."""

    def __init__(self, options: Options, width: int, state: "stored.Summary | None" = None) -> None:
        kind = summary_kind(options, width)
        self.summary = kind.restore(state, options) if state else kind.empty(options, width)
        self.options = options
        self.half_life = options.half_life

    def state(self) -> State:
        return self.summary.state()

    def add(self, rows: Rows, weights: Array | None) -> None:
        if self.half_life:
            self.decay(0.5 ** (rows.shape[0] / self.half_life))
            fading = np.exp2(np.arange(1 - rows.shape[0], 1) / self.half_life)
            weights = fading if weights is None else weights * fading
        absorb(self.summary, rows, weights)

    def decay(self, factor: float) -> None:
        self.summary.decay(factor)

    def total(self) -> Summary:
        return self.summary

    def with_columns(self, change: ColumnChange) -> "History":
        history = copy.copy(self)
        history.summary = changed(self.summary, change, self.options)
        return history


@dataclass
class _Block:
    rows: Rows
    weights: Array
    summary: Summary | None = None


class Window:
    """Exactly the last rows, which it keeps.

    Subtracting an expired row would leave its rounding behind, so nothing is subtracted. The rows
    lie in blocks, and the total is merged from four parts, whatever the window's length:

        oldest block, partly expired | front blocks | back blocks | newest block, still filling

    The two ends are summed from their rows. Each front block holds the summary of itself and the
    front blocks after it; the back blocks have one running sum. When the front runs out, the back
    becomes the front (a two-stack queue), so each block is merged twice in its life.
    """

    def __init__(self, options: Options, width: int, state: Any = None) -> None:
        self.options, self.width, self.length = options, width, options.window or 0
        # At this size the summaries take no more memory than the rows, and merging costs little.
        height = width if options.is_exact(width) else 4 * options.sketch_rank(width)
        self.block_rows = max(512, height)
        self.blocks: deque[_Block] = deque()
        self.count = 0
        self.front = self.back = 0  # how many blocks, counted from the oldest, each reaches to
        self.back_sum = self._empty()
        if state:
            self._restore(state)

    def _restore(self, state: "stored.Window") -> None:
        rows: Rows = state.rows.dense
        if rows is None:
            from scipy import sparse

            parts = state.rows.data, state.rows.indices, state.rows.indptr
            rows = sparse.csr_array(parts, shape=(len(state.weights), self.width))
            rows.check_format()
        check_values(rows, None)
        self.add(rows, state.weights)

    def state(self) -> State:
        blocks = self.blocks or [_Block(np.zeros((0, self.width)), np.zeros(0))]
        rows = stack([block.rows for block in blocks])
        weights = np.concatenate([block.weights for block in blocks])
        if isinstance(rows, np.ndarray):
            return {"rows": {"dense": rows}, "weights": weights}
        parts = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
        return {"rows": parts, "weights": weights}

    def add(self, rows: Rows, weights: Array | None) -> None:
        count = rows.shape[0]
        weights = np.ones(count) if weights is None else weights
        start = max(count - self.length, 0)
        self._expire(self.count + count - start - self.length)
        self.count = min(self.count + count, self.length)
        while start < count:
            newest = self.blocks[-1] if self.blocks else None
            opened = [self.blocks.pop()] if newest and len(newest.weights) < self.block_rows else []
            stop = start + self.block_rows - sum(len(block.weights) for block in opened)
            parts = [*opened, _Block(rows[start:stop], weights[start:stop])]
            joined = stack([p.rows for p in parts]), np.concatenate([p.weights for p in parts])
            self.blocks.append(_Block(*joined))
            start = stop

    def with_columns(self, change: ColumnChange) -> "Window":
        window = Window(self.options, change.width)
        for block in self.blocks:
            window.add(change.rows(block.rows), block.weights)
        return window

    def _expire(self, count: int) -> None:
        while count > 0:
            oldest = self.blocks.popleft()
            if count < len(oldest.weights):
                self.blocks.appendleft(_Block(oldest.rows[count:], oldest.weights[count:]))
            else:
                self.front, self.back = max(self.front - 1, 0), max(self.back - 1, 0)
            count -= len(oldest.weights)

    def decay(self, factor: float) -> None:
        self.blocks = deque(_Block(block.rows, block.weights * factor) for block in self.blocks)
        self.front = 0

    def total(self) -> Summary:
        newest = len(self.blocks) - 1
        if not self.front:
            self._turn(newest)
        for index in range(self.back, newest):
            self.back_sum.merge(self._summary(self.blocks[index]))
            self.back += 1
        total = copy.deepcopy(self.back_sum)
        if self.front > 1:
            total.merge(self._summary(self.blocks[1]))
        for index in sorted({0, newest}) if self.blocks else ():
            self._absorb(total, self.blocks[index])
        return total

    def _turn(self, newest: int) -> None:
        """Makes every block between the two ends a front block."""
        blocks = list(self.blocks)
        for index in range(newest - 1, 0, -1):
            summary = self._summary(blocks[index])
            if index < newest - 1:
                summary.merge(self._summary(blocks[index + 1]))
        self.front = self.back = max(newest, 1)
        self.back_sum = self._empty()

    def _summary(self, block: _Block) -> Summary:
        if block.summary is None:
            block.summary = self._empty()
            self._absorb(block.summary, block)
        return block.summary

    @staticmethod
    def _absorb(summary: Summary, block: _Block) -> None:
        absorb(summary, block.rows, None if (block.weights == 1).all() else block.weights)

    def _empty(self) -> Summary:
        return summary_kind(self.options, self.width).empty(self.options, self.width)
