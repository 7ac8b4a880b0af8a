"""The report: one HTML file that works offline, of a bounded size whatever the input's."""

from collections import Counter
from typing import IO, Any

import msgspec
import numpy as np

from streampca.core.model import Model
from streampca.observe.views import CHARTED_COMPONENTS, asset, model_view
from streampca.pipeline.blueprint import shown_names
from streampca.pipeline.outputs import Outputs
from streampca.pipeline.selection import as_number

POINTS = 3000
BUCKETS = 1500
CATEGORIES = 10


class Report:
    """A sink for the second pass over the rows that `model` was fitted on."""

    def __init__(self, model: Model, color: str | None) -> None:
        self.model = model
        self.color = color
        self.count = model.n_samples
        self.seen = 0
        self.alarms = 0
        # At random, since a fixed stride can fall in step with the data.
        self.chosen = np.sort(
            np.random.default_rng(0).choice(self.count, min(POINTS, self.count), replace=False)
        )
        self.bucket = -(-self.count // BUCKETS)
        self.highest = np.zeros(-(-self.count // self.bucket))
        self.points: list[list[float]] = []
        self.colors: list[Any] = []
        self.blamed = Counter[str]()

    def write(self, outputs: Outputs) -> None:
        if not len(outputs):
            return
        result = outputs.scores
        rows = np.arange(self.seen, self.seen + len(outputs))
        np.maximum.at(
            self.highest, (rows // self.bucket).clip(max=len(self.highest) - 1), result.anomaly
        )
        picked = (
            self.chosen[slice(*self.chosen.searchsorted([self.seen, self.seen + len(outputs)]))]
            - self.seen
        )
        self.points += np.column_stack([result.anomaly[picked], result.scores[picked, :3]]).tolist()
        self.blamed.update(names[0] for names in outputs.blame.values() if names)
        self.seen, self.alarms = self.seen + len(outputs), self.alarms + int(result.alarm.sum())
        batch = outputs.parts[0].batch
        if self.color in batch.names:
            self.colors += batch.rows[picked, batch.names.index(self.color)].tolist()
        elif self.color:
            self.colors += outputs.carried.take(picked).column(self.color)

    def _coloring(self) -> dict[str, Any] | None:
        if not self.color:
            return None
        labels = [
            "(none)" if value is None or value != value else str(value) for value in self.colors
        ]
        counts, numbers = Counter(labels), [as_number(label) for label in labels]
        if len(counts) > CATEGORIES and 2 * numbers.count(None) < len(numbers):
            return {"name": self.color, "numbers": numbers}
        common = dict(
            counts.most_common(CATEGORIES if len(counts) <= CATEGORIES else CATEGORIES - 1)
        )
        return {
            "name": self.color,
            "labels": [label if label in common else "(other)" for label in labels],
        }

    def save(self, file: IO[bytes], title: str, facts: list[tuple[str, str, str]]) -> None:
        learner = self.model.learner
        basis = learner.basis()
        names = shown_names(self.model)
        wanted = min(max(2 * len(basis.variances), 12), CHARTED_COMPONENTS, learner.width)
        spectrum = learner.summary().solve(self.model.options, wanted)
        view = {
            "title": title,
            "facts": [
                *facts,
                ("Alarms", f"{self.alarms:,}", f"{self.alarms / self.seen:.1%} of rows"),
            ],
            "model": model_view(basis, names, spectrum.variances[:wanted] / (spectrum.total or 1)),
            "points": self.points,
            "color": self._coloring(),
            "bucket": self.bucket,
            "highest": self.highest.tolist(),
            "blamed": self.blamed.most_common(5),
        }
        # With "<" escaped, no text in the data can end the script element that holds it.
        parts = {"data": msgspec.json.encode(view).replace(b"<", b"\\u003c")}
        for index, piece in enumerate(asset("report.html").split(b"@@")):
            file.write(parts.get(piece.decode()) or asset(piece.decode()) if index % 2 else piece)
