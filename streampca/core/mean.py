"""The running mean, and the centring that both kinds of summary rest on.

Raw second moments lose all their digits at a large mean, so none are ever formed. A block is
shifted by one of its own rows, which is exact for a constant column, and then centred. Blocks are
joined by Chan's rule: the pooled scatter is the two scatters plus the outer product of one vector,
here called the bridge.
"""

import math
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.rows import Array, ones, subtract
from streampca.core.storage import State

if TYPE_CHECKING:
    from streampca.core import stored

Weight = TypeVar("Weight", float, Array)


class Mean(NamedTuple):
    """`origin + offset`, kept apart so that the digits below the origin's last survive."""

    weight: float
    origin: Array
    offset: Array

    @classmethod
    def empty(cls, width: int) -> "Mean":
        return cls(0.0, np.zeros(width), np.zeros(width))

    @classmethod
    def restore(cls, state: "stored.Mean") -> "Mean":
        return cls(state.weight, state.origin, state.offset)

    def state(self) -> State:
        return {"weight": self.weight, "origin": self.origin, "offset": self.offset}

    def decayed(self, factor: float) -> "Mean":
        return Mean(self.weight * factor, self.origin, self.offset)

    def with_columns(self, change: ColumnChange) -> "Mean":
        return Mean(self.weight, change.take(self.origin), change.take(self.offset))

    def moved_to_zero(self) -> tuple["Mean", Array]:
        """A mean of zero, and the bridge that makes a scatter about this mean one about zero."""
        zero = Mean.empty(len(self.origin))._replace(weight=self.weight)
        return zero, (self.origin + self.offset) * math.sqrt(self.weight)

    def pooled(self, other: "Mean") -> tuple["Mean", Array]:
        """The joint mean, and the bridge."""
        # Moving the heavier side keeps a forgotten outlier's rounding out of the result.
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        weight = heavy.weight + light.weight
        share = light.weight / weight if weight else 0.0
        gap = (light.origin - heavy.origin) + (light.offset - heavy.offset)
        offset = heavy.offset + share * gap
        origin = heavy.origin + offset
        offset -= origin - heavy.origin
        return Mean(weight, origin, offset), gap * math.sqrt(share * heavy.weight)

    def absorb(self, rows: Array, weights: Array | None, out: Array) -> "Mean":
        """The mean with (n, d) `rows` added; NaN if they have a hole. Weights are above zero.

        Fills (n + 1, d) `out` so that `out.T @ out` is what the rows add to the scatter.
        """
        mean, out[-1] = self.pooled(self.centre(rows, weights, out[:-1]))
        return mean

    @classmethod
    def centre(cls, rows: Array, weights: Array | None, centred: Array) -> "Mean":
        """The mean of `rows`. Fills `centred` so that `centred.T @ centred` is their scatter."""
        shares = ones(len(rows)) if weights is None else weights
        origin = rows[0 if weights is None else weights.argmax()].astype(np.float64)
        subtract(rows, origin, centred)
        weight = float(len(rows) if weights is None else weights.sum())
        offset = shares @ centred / weight
        subtract(centred, offset, centred)
        if weights is not None:
            centred *= np.sqrt(weights)[:, None]
        return cls(weight, origin, offset)


def degrees_of_freedom(weight: Weight, ddof: int) -> Weight:
    """`weight - ddof`; the weight itself where that leaves nothing to divide by, or else 1."""
    freedom: Weight = weight - ddof * (weight > ddof * (1 + 1e-9)) + (weight <= 0)
    return freedom
