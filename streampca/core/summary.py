"""What every kind of summary does, and the choice between the kinds."""

import os
from dataclasses import replace
from typing import Any, Protocol, Self

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.covariance import Covariance
from streampca.core.errors import SettingError
from streampca.core.lowrank import LowRank
from streampca.core.options import Options
from streampca.core.pairwise import Pairwise
from streampca.core.rows import Array, Rows, of_weight
from streampca.core.spectrum import Spectrum
from streampca.core.storage import State

# The scatter, two bases' covariances, and a decomposition's workspace.
MATRICES_AT_PEAK = 8


class Summary(Protocol):
    """Absorbs rows, and merges with others of its kind. It knows nothing of age or order."""

    @classmethod
    def empty(cls, options: Options, width: int) -> Self: ...

    @classmethod
    def restore(cls, state: Any, options: Options) -> Self:
        """Takes the struct of the same name in `stored`."""

    def state(self) -> State: ...

    def add(self, rows: Rows, weights: Array | None) -> None:
        """Absorbs checked rows, whose weights are above zero. Keeps no reference to either."""

    def decay(self, factor: float) -> None:
        """Multiplies the weight of every row so far."""

    def merge(self, other: Self) -> None: ...

    def with_columns(self, change: ColumnChange) -> Self:
        """A new summary of the same rows, with other columns. `changed` also suits its kind."""

    def solve(self, options: Options, wanted: int | float | None) -> Spectrum: ...


def summary_kind(options: Options, width: int) -> type[Summary]:
    return Covariance if options.is_exact(width) else LowRank


def changed(summary: Summary, change: ColumnChange, options: Options) -> Summary:
    """`summary` with other columns, and of the kind and rank that `options` give that many."""
    exact = options.is_exact(change.width)
    if isinstance(summary, Covariance) and not exact:
        summary = _sketched(summary, options)
    summary = summary.with_columns(change)
    if isinstance(summary, LowRank):
        if exact:
            return _expanded(summary)
        summary.set_rank(options.sketch_rank(change.width))
    return summary


def _sketched(exact: Covariance, options: Options) -> LowRank:
    """The leading directions, and one more, whose cut bounds the error of leaving out the rest."""
    width = len(exact.scatter)
    rank = options.sketch_rank(width)
    found = exact.solve(replace(options, ddof=0, center=True), min(rank + 1, width))
    pairs = exact.all_pairs()
    weights = pairs.weight.diagonal()
    sketch = found.axes[: rank + 1] * np.sqrt(found.variances[: rank + 1, None])
    summary = LowRank(
        rank,
        options.standardize,
        found.mean._replace(weight=pairs.total),
        sketch=sketch * found.scale * np.sqrt(weights),
        squares=found.var * weights,
        lost=np.zeros(width),
        absent=(pairs.total - weights).clip(0),
    )
    summary.set_rank(rank)
    return summary


def _expanded(sketched: LowRank) -> Covariance:
    """The sketch's covariances with the exact variances. What the sketch had cut stays lost."""
    weights = sketched.column_weights
    scatter = sketched.sketch.T @ sketched.sketch
    np.fill_diagonal(scatter, sketched.squares)
    shared = np.minimum.outer(weights, weights)
    root = np.sqrt(np.where(weights, weights, 1.0))
    pairs = Pairwise.of_complete(sketched.mean, scatter * shared / np.outer(root, root))
    return Covariance.of_pairwise(pairs._replace(weight=shared, offset=pairs.offset.copy()))


def absorb(summary: Summary, rows: Rows, weights: Array | None) -> None:
    """Adds rows whose weights may be zero."""
    rows, weights = of_weight(rows, weights)
    if rows.shape[0]:
        summary.add(rows, weights)


def check_memory(options: Options, width: int) -> None:
    """Refuses at once a model that would later be killed for its size."""
    exact = options.is_exact(width)
    needed = 8 * MATRICES_AT_PEAK * width * (width if exact else options.sketch_rank(width))
    if not hasattr(os, "sysconf"):
        return
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory:
        advice = (
            'method="svd", whose memory is k x d' if exact else "a smaller count as n_components"
        )
        raise SettingError(
            f"this model of {width:,} features needs about {needed / 2**30:,.0f} GiB and the "
            f"machine has {memory / 2**30:,.0f}: use {advice}"
        )
