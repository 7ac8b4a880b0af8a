"""The report: one HTML file that works offline, of a bounded size whatever the input's."""

import html
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import numpy as np

from streampca.core import storage
from streampca.core.errors import DataError
from streampca.core.model import Model
from streampca.core.storage import PathLike
from streampca.files.fields import TableFields
from streampca.observe import wording
from streampca.observe.chapter import chapter
from streampca.observe.coloring import coloring
from streampca.observe.replay import replay
from streampca.observe.sample import Sample
from streampca.observe.views import CHARTED_COMPONENTS, asset
from streampca.pipeline.backtest import Backtest
from streampca.pipeline.batch import Batch, Inputs, Reject
from streampca.pipeline.blueprint import shown_names
from streampca.pipeline.lane import Lane
from streampca.pipeline.outputs import Outputs, Scored
from streampca.pipeline.reasons import Reasons
from streampca.pipeline.selection import Selection

ROWS = 3000  # drawn for one key
FLEET_ROWS = 12_000  # for all keys together
LEAST_ROWS = 60
MOST_VALUES = 2**23
CHARTED_KEYS = 100
FLEET_COMPONENTS = 12
NAMING_FIELDS = 4
LISTED = 200


class Report:
    """A finished report. It shows in a notebook, and `save` writes it to a file."""

    def __init__(self, view: Mapping[str, Any]) -> None:
        # With "<" escaped, no text in the data can end the script element that holds it.
        self._data = msgspec.json.encode(view).replace(b"<", b"\\u003c")

    @property
    def html(self) -> str:
        pieces = asset("report.html").decode().split("@@")
        pieces[1::2] = [(self._data if n == "data" else asset(n)).decode() for n in pieces[1::2]]
        return "".join(pieces)

    def save(self, path: PathLike) -> None:
        with storage.atomic(path) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        """In a frame, so that the report's styles and scripts stay apart from the notebook's."""
        return (
            '<iframe title="streampca report" sandbox="allow-scripts" '
            f'style="width: 100%; height: 900px; border: 0" srcdoc="{html.escape(self.html)}">'
            "</iframe>"
        )


class Reporter:
    """A sink that keeps what a report needs of the scored rows."""

    def __init__(self, selection: Selection, color: str | None = None) -> None:
        self._selection = selection
        self._color = color
        self._decimal = selection.settings.decimal
        self._samples: dict[str | None, Sample] = {}
        self._rejected = 0
        self._reasons = Reasons()
        self._holes = Counter[str]()
        self._blamed = Counter[str]()
        self._counters: set[str] = set()

    def write(self, outputs: Outputs) -> None:
        inputs = outputs.inputs
        self._rejected += len(outputs.rejects)
        self._reasons.add(_placed(reject, inputs) for reject in outputs.rejects)
        self._blamed.update(names[0] for names in outputs.blame.values() if names)
        if isinstance(inputs.carried, TableFields):
            self._decimal = inputs.carried.decimal
        naming = self._naming(inputs)
        for part in outputs.parts:
            self._add(part, naming)

    def _naming(self, inputs: Inputs) -> list[str]:
        """The fields that might name a row. One that the user ignores stays out of the file."""
        schema = inputs.schema
        roles = {schema.time, *schema.key, *schema.series}
        fields = (name for name, why in schema.passed_over.items() if why != "ignored")
        return [name for name in fields if name not in roles][:NAMING_FIELDS]

    def _add(self, part: Scored, naming: list[str]) -> None:
        batch = part.batch
        if not (part.scores and len(batch)):
            return
        key = None if part.overflow else part.key
        if key not in self._samples:
            self._samples[key] = Sample(part.first_row)
        share = min(FLEET_ROWS, MOST_VALUES // len(batch.names)) // len(self._samples)
        size = min(max(share, LEAST_ROWS), ROWS)
        self._samples[key].add(batch, part.scores, size, self._color, naming)
        self._count_holes(batch)

    def _count_holes(self, batch: Batch) -> None:
        if not batch.complete:
            counts = np.isnan(batch.rows).sum(axis=0)
            self._holes.update({batch.names[j]: int(counts[j]) for j in np.flatnonzero(counts)})

    def of_lanes(
        self,
        title: str,
        lanes: Collection[Lane],
        passed_over: Mapping[str, str],
        backtest: Backtest | None = None,
    ) -> Report:
        """The report of a command, from the lanes that it ended with."""
        self._counters = {name for lane in lanes for name in lane.counters}
        counters = sorted(self._counters)
        note = f"Counters are shown as rates: {wording.listed(counters)}." if counters else ""
        models = {lane.key: lane.model for lane in lanes}
        return self.of_models(title, models, passed_over, backtest, note)

    def of_models(
        self,
        title: str,
        models: Mapping[str | None, Model],
        passed_over: Mapping[str, str],
        backtest: Backtest | None = None,
        note: str = "",
    ) -> Report:
        """`models` are by key, or under None for an input that has no keys."""
        models = {k: m for k, m in models.items() if k in self._samples and m.n_samples}
        if not models:
            raise DataError(f"{title}: there are no rows to report on")
        episodes = Counter(e.key for e in backtest.episodes.values()) if backtest else Counter()

        def badness(key: str | None) -> tuple[int, float]:
            return episodes[key], self._samples[key].alarms / self._samples[key].seen

        keys = sorted(models, key=badness, reverse=True)[:CHARTED_KEYS]
        components = CHARTED_COMPONENTS if len(keys) == 1 else FLEET_COMPONENTS
        facts, spans = replay(backtest, self._samples) if backtest else ([], None)
        return Report(
            {
                "title": title.encode(errors="replace").decode(),
                "note": note,
                "facts": self._facts(models) + facts,
                "keys": 0 if list(self._samples) == [None] else len(self._samples),
                "chapters": [self._chapter(k, models[k], components, not backtest) for k in keys],
                "blamed": self._blamed.most_common(5),
                "aside": self._set_aside(models, passed_over),
                "replay": spans,
            }
        )

    def _chapter(
        self, key: str | None, model: Model, components: int, fixed: bool
    ) -> dict[str, Any]:
        sample = self._samples[key]
        color = self._color and coloring(self._color, sample, self._selection, self._decimal)
        return chapter(model, sample, components, fixed) | {"key": key, "color": color}

    def _facts(self, models: Mapping[str | None, Model]) -> list[wording.Tile]:
        rows = sum(sample.seen for sample in self._samples.values())
        alarms = sum(sample.alarms for sample in self._samples.values())
        names = {name for model in models.values() for name in model.names}
        standardized = any(model.options.standardize for model in models.values())
        scaling = "standardized" if standardized else "not standardized"
        holes = wording.counted(self._holes.total(), "missing value")
        facts = [
            ("Rows", f"{rows:,}", f"{self._rejected:,} rejected"),
            ("Features", f"{len(names):,}", f"{scaling}; {holes}"),
            ("Keys", f"{len(self._samples):,}", "each with its own model"),
            ("Alarms", f"{alarms:,}", f"{alarms / (rows or 1):.1%} of rows"),
        ]
        if list(models) == [None]:
            ratios = models[None].learner.basis().variance_ratios
            kind = "Kernel components" if models[None].kernel else "Components"
            facts[2] = kind, f"{len(ratios)}", f"explain {ratios.sum():.1%}"
        return facts

    def _set_aside(
        self, models: Mapping[str | None, Model], passed_over: Mapping[str, str]
    ) -> list[dict[str, Any]]:
        """What did not reach the model, in groups. Each line has a subject and a reason."""
        rejects = self._reasons.commonest(LISTED)
        constant = Counter[str]()
        values = {}
        for model in models.values():
            for name, value in _constants(model).items():
                constant[name] += 1
                values[name] = value

        def stillness(name: str) -> str:
            if len(models) > 1:
                return f"never changes in {constant[name]:,} of the {len(models):,} keys"
            return f"always {values[name]:.10g}, so it has no part in any component"

        def absence(name: str, count: int) -> str:
            counter = ", or a counter's first or reset" if name in self._counters else ""
            cause = f"empty or marked as missing{counter}"
            return f"{wording.counted(count, 'value')} {cause}; each is filled in for scoring"

        groups = {
            "Rejected records": [(wording.counted(n, "record"), f"first {r}") for r, n in rejects],
            "Missing values": [(name, absence(name, n)) for name, n in self._holes.most_common()],
            "Columns passed over": list(passed_over.items()),
            "Constant columns": [(name, stillness(name)) for name in constant],
        }
        if rest := self._rejected - sum(count for _, count in rejects):
            groups["Rejected records"].append((wording.counted(rest, "record"), "other reasons"))
        return [
            {"title": title, "lines": lines[: LISTED + 1], "count": len(lines)}
            for title, lines in groups.items()
            if lines
        ]


def _placed(reject: Reject, inputs: Inputs) -> Reject:
    place = f"{inputs.unit} {inputs.positions[reject.place]:,}"
    return reject._replace(reason=f"at {place}: {reject.reason}")


def _constants(model: Model) -> dict[str, float]:
    basis = model.learner.basis()
    mean, var = model.unembed(np.array([basis.mean.origin + basis.mean.offset, basis.var]))
    names = shown_names(model)
    return {names[column]: float(mean[column]) for column in np.flatnonzero(var == 0)}
