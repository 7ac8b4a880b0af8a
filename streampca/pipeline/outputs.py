"""What the engine makes of a batch, and what every sink is given."""

from dataclasses import dataclass, fields, replace
from typing import Protocol

import numpy as np

from streampca.core.rows import Array
from streampca.monitor.scores import Scores
from streampca.pipeline.batch import Batch


@dataclass(frozen=True)
class Outputs:
    """A batch's rows with their scores. The batch also has the records that were set aside."""

    batch: Batch
    scores: Scores
    blame: dict[int, list[str]]  # by alarmed row, the features most to blame
    widths: Array | None = None  # each row's number of scores, where their models differ

    def __len__(self) -> int:
        return len(self.scores.alarm)

    @classmethod
    def of(cls, batch: Batch, scores: Scores) -> "Outputs":
        alarmed = np.flatnonzero(scores.alarm)
        columns = zip(alarmed.tolist(), scores.blame[alarmed].tolist(), strict=True)
        return cls(batch, scores, {row: [batch.names[j] for j in top] for row, top in columns})

    @classmethod
    def none(cls, batch: Batch) -> "Outputs":
        return cls(batch, Scores.none(0), {})

    @classmethod
    def gathered(cls, batch: Batch, parts: list[tuple[Array, Scores]]) -> "Outputs":
        """Puts the scores of several keys, each with its rows, back in the batch's order."""
        order = np.concatenate([rows for rows, _ in parts]).argsort()
        joined = Scores.joined([scores for _, scores in parts])
        scores = Scores(*(getattr(joined, entry.name)[order] for entry in fields(Scores)))
        widths = np.concatenate([np.full(len(rows), s.scores.shape[1]) for rows, s in parts])
        return replace(cls.of(batch, scores), widths=widths[order] if np.ptp(widths) else None)


class Sink(Protocol):
    def write(self, outputs: Outputs) -> None: ...
