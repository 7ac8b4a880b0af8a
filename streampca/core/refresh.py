"""One refresh: how many components its basis has, and which earlier basis it is aligned with."""

from typing import NamedTuple

import numpy as np

from streampca.core.basis import Basis
from streampca.core.mean import Mean
from streampca.core.options import Options
from streampca.core.spectrum import Spectrum
from streampca.core.summary import Summary


class Refresh(NamedTuple):
    """It is decided at the row where it falls due, and may be solved later."""

    options: Options
    width: int
    n_samples: int
    lasting: bool  # as opposed to provisional
    keeps_k: bool
    after_batch: bool

    def solved(self, summary: Summary, last: Basis | None, anchor: Basis | None) -> Basis:
        """The basis that follows `last`. The `anchor` is the last that was not provisional."""
        options = self.options
        wanted = len(anchor.variances) if anchor and self.keeps_k else options.n_components
        # Rotated outputs may have been stored since the first row, so their chain is never broken.
        # Signs pass over the provisional bases, and so do not depend on how the warm-up was cut.
        previous = anchor if self.lasting and options.align == "sign" else last
        solvable = min(wanted, self.width) if isinstance(wanted, int) else wanted
        spectrum = summary.solve(options, solvable)
        serial = last.id + 1 if last else 1
        return Basis.of(spectrum, options, wanted, previous, id=serial, n_samples=self.n_samples)

    def null_basis(self) -> Basis:
        """A first basis whose scores are all zero."""
        k = self.options.n_components or self.width
        k = k if isinstance(k, int) else 1
        zeros, ones = np.zeros(self.width), np.ones(self.width)
        spectrum = Spectrum(
            Mean.empty(self.width), zeros, ones, np.zeros(k), np.eye(k, self.width), 0.0, None, 0.0
        )
        return Basis.of(spectrum, self.options, k, None, id=1, n_samples=self.n_samples)
