"""The report: one HTML file that works offline, of a bounded size whatever the input's."""

from collections import Counter
from typing import IO, Any

import msgspec
import numpy as np

from streampca.core.estimator import StreamingPCA
from streampca.monitor.watch import Scores
from streampca.observe.views import CHARTED_COMPONENTS, asset, model_view
from streampca.pipeline.batch import Batch
from streampca.pipeline.selection import Selection, as_number

POINTS = 3000
BUCKETS = 1500
CATEGORIES = 10


class Report:
    """A sink for the second pass over the rows that `pca` was fitted on."""

    def __init__(self, pca: StreamingPCA, selection: Selection, color: str | None) -> None:
        self.pca, self.selection, self.color = pca, selection, color
        self.count, self.seen, self.alarms = pca.n_samples_seen_, 0, 0
        # At random, since a fixed stride can fall in step with the data.
        self.chosen = np.sort(
            np.random.default_rng(0).choice(self.count, min(POINTS, self.count), replace=False)
        )
        self.bucket = -(-self.count // BUCKETS)
        self.highest = np.zeros(-(-self.count // self.bucket))
        self.points: list[list[float]] = []
        self.colors: list[Any] = []
        self.blamed = Counter[int]()

    def write(self, batch: Batch, result: Scores) -> None:
        rows = np.arange(self.seen, self.seen + len(batch))
        np.maximum.at(
            self.highest, (rows // self.bucket).clip(max=len(self.highest) - 1), result.anomaly
        )
        picked = (
            self.chosen[slice(*self.chosen.searchsorted([self.seen, self.seen + len(batch)]))]
            - self.seen
        )
        self.points += np.column_stack([result.anomaly[picked], result.scores[picked, :3]]).tolist()
        self.blamed.update(result.blame[result.alarm, 0].tolist())
        self.seen, self.alarms = self.seen + len(batch), self.alarms + int(result.alarm.sum())
        if self.color in self.selection.names:
            self.colors += batch.rows[picked, self.selection.names.index(self.color or "")].tolist()
        elif self.color and isinstance(batch.fields, list):
            others = msgspec.to_builtins([batch.fields[row] for row in picked])
            self.colors += [(fields or {}).get(self.color) for fields in others]
        elif self.color:
            has = batch.fields is not None and self.color in batch.fields.columns
            self.colors += (
                batch.fields[self.color][picked].to_list() if has else [None] * len(picked)
            )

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
        pca, names = self.pca, self.selection.names
        assert pca.learner
        wanted = min(max(2 * pca.n_components_, 12), CHARTED_COMPONENTS, pca.learner.width)
        spectrum = pca.learner.summary().solve(pca.options, wanted)
        view = {
            "title": title,
            "facts": [
                *facts,
                ("Alarms", f"{self.alarms:,}", f"{self.alarms / self.seen:.1%} of rows"),
            ],
            "model": model_view(
                pca.basis, names, spectrum.variances[:wanted] / (spectrum.total or 1)
            ),
            "points": self.points,
            "color": self._coloring(),
            "bucket": self.bucket,
            "highest": self.highest.tolist(),
            "blamed": [(names[column], count) for column, count in self.blamed.most_common(5)],
        }
        # With "<" escaped, no text in the data can end the script element that holds it.
        parts = {"data": msgspec.json.encode(view).replace(b"<", b"\\u003c")}
        for index, piece in enumerate(asset("report.html").split(b"@@")):
            file.write(parts.get(piece.decode()) or asset(piece.decode()) if index % 2 else piece)
