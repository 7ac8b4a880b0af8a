"""What a monitor says of rows: one by one, and in total."""

from dataclasses import dataclass, fields

import numpy as np

from streampca.core.rows import Array, padded


@dataclass(frozen=True)
class Scores:
    """Arrays with an entry for each row."""

    scores: Array  # (n, k)
    t2: Array
    spe: Array
    anomaly: Array  # 1.0 is the limit
    alarm: Array
    blame: Array  # (n, 3) for an alarmed row, the columns most to blame; -1 otherwise
    model: Array  # the id of the basis used
    warming_up: Array
    episode: Array  # the start of the episode that was open at the row; -1 if none was

    @classmethod
    def none(cls, k: int) -> "Scores":
        return cls.bare(np.empty((0, k)))

    @classmethod
    def bare(cls, scores: Array) -> "Scores":
        """For rows that were only projected."""
        zeros = np.zeros(len(scores))
        flags = np.zeros(len(scores), bool)
        blame = np.empty((len(scores), 0), int)
        return cls(
            scores,
            zeros,
            zeros,
            zeros,
            flags,
            blame,
            zeros.astype(int),
            flags,
            np.full(len(scores), -1),
        )

    @classmethod
    def joined(cls, parts: list["Scores"]) -> "Scores":
        if len(parts) == 1:
            return parts[0]
        rest = (
            np.concatenate([getattr(p, field.name) for p in parts]) for field in fields(cls)[1:]
        )
        return cls(padded([part.scores for part in parts]), *rest)


@dataclass
class Tally:
    """Running totals for metrics, since this process started."""

    rows: int = 0
    alarms: int = 0
    episodes: int = 0
    withheld: int = 0
    baselines: int = 0
    spe: float = 0.0  # summed over rows without an alarm, which no glitch can swamp
    anomaly: float = 0.0  # the highest of the latest rows

    def add(self, result: Scores) -> None:
        self.rows += len(result.alarm)
        self.alarms += int(np.count_nonzero(result.alarm))
        self.spe += float(result.spe.dot(~result.alarm))
        self.anomaly = result.anomaly.item(result.anomaly.argmax())  # far quicker than max
