"""A trainer learns what a tracker tells it to, and hands out references.

`LocalTrainer` does so in this process. On Kafka a worker's trainer sums a delta instead, and the
leader folds the deltas into a local one.
"""

from typing import Protocol

from streampca.core.model import Model
from streampca.core.rows import Array
from streampca.core.schedule import Phase
from streampca.monitor.reference import Reference
from streampca.monitor.shifts import Shift
from streampca.monitor.tracker import Update


class Trainer(Protocol):
    """What a stream asks of whoever learns for it."""

    @property
    def model(self) -> Model: ...

    @property
    def phase(self) -> Phase: ...

    @property
    def rows_until_refresh(self) -> int | None:
        """How many more rows it can learn on the present basis; None for any number."""

    @property
    def limit_moves(self) -> bool:
        """Whether a finished block of scores changes the reference at once."""

    def reference(self) -> Reference: ...

    def warm_up(self, rows: Array) -> Reference:
        """Takes rows of the warm-up, and gives the reference to score them by."""

    def learn(self, update: Update) -> None: ...

    def accept(self, shift: Shift, for_good: bool = False) -> bool:
        """Makes a shift's rows normal, if it can now."""

    def revert(self, remember: bool = True) -> bool:
        """Goes back to the baseline from before the last shift, if it has kept that."""

    def confirm(self) -> None: ...

    def disown(self) -> None: ...

    def allow(self, offset: Array) -> None: ...
