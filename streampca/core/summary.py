"""What every kind of summary does, and the choice between the kinds."""

import os
from typing import Protocol, Self

from streampca.core.covariance import Covariance
from streampca.core.errors import SettingError
from streampca.core.lowrank import LowRank
from streampca.core.options import Options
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
    def restore(cls, state: State, options: Options, width: int) -> Self: ...

    def state(self) -> State: ...

    def add(self, rows: Rows, weights: Array | None) -> None:
        """Absorbs checked rows, whose weights are above zero. Keeps no reference to either."""

    def decay(self, factor: float) -> None:
        """Multiplies the weight of every row so far."""

    def merge(self, other: Self) -> None: ...

    def reordered(self, order: Array) -> Self:
        """The summary of the same rows with their columns taken in `order`."""

    def solve(self, options: Options, wanted: int | float | None) -> Spectrum: ...


def summary_kind(options: Options, width: int) -> type[Summary]:
    return Covariance if options.is_exact(width) else LowRank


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
