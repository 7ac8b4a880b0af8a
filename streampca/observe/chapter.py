"""One model's part of a report: its components, and its sample of rows with what is odd in each."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from streampca.core.basis import Basis
from streampca.core.model import Model
from streampca.core.rows import Array
from streampca.observe import wording
from streampca.observe.sample import Row, Sample
from streampca.observe.views import model_view, rounded
from streampca.pipeline.blueprint import shown_names
from streampca.pipeline.columnar import pick
from streampca.pipeline.selection import as_number

LEAST_COMPONENTS = 12
READINGS = 5
# A field names the rows if this share of its values differ.
DISTINCT = 0.9


def chapter(model: Model, sample: Sample, components: int, fixed: bool) -> dict[str, Any]:
    """Charts up to so many `components`. A model that is not `fixed` learned as it scored."""
    names = tuple(shown_names(model))
    rows = sample.rows
    kept = model.learner.basis()
    basis = _wider(model, components)
    values = np.concatenate(
        [
            pick(np.array([row.values for row in alike]), own, names)
            for own, alike in groupby(rows, key=lambda row: row.names)
        ]
    )
    several = _from_several_files(rows)
    axis, along = time_line(rows)
    return {
        "model": model_view(model, kept, basis, components),
        "notes": _notes(sample, fixed),
        "seen": sample.seen,
        "alarms": sample.alarms,
        "drawn": np.flatnonzero(sample.drawn).tolist(),
        "peaks": np.flatnonzero(sample.peaks).tolist(),
        "scores": rounded(basis.project(model.embed(values)).T),
        "anomaly": [row.anomaly for row in rows],
        "names": _names(rows),
        "places": [_place(row, several) for row in rows],
        "times": [wording.moment(row.time) for row in rows],
        "axis": axis,
        "x": along,
        **_readings(model, names, values, rows, fixed),
    }


def _wider(model: Model, most: int) -> Basis:
    """The model's basis and some components past it, so that a small k still has three axes."""
    learner = model.learner
    kept = learner.basis()
    wanted = min(max(2 * len(kept.variances), LEAST_COMPONENTS), most, learner.width)
    spectrum = learner.summary().solve(model.options, wanted)
    count = int(np.clip(np.count_nonzero(spectrum.variances), 1, wanted))
    options = replace(model.options, align="sign")
    return Basis.of(spectrum, options, count, kept, id=kept.id, n_samples=kept.n_samples)


def _notes(sample: Sample, fixed: bool) -> dict[str, str]:
    """What the report's charts leave out."""
    drawn = int(np.count_nonzero(sample.drawn))
    alarms = sum(row.anomaly > 1 for row, on in zip(sample.rows, sample.drawn, strict=True) if on)
    scores = f"All {wording.counted(drawn, 'row')}."
    if drawn < sample.seen:
        kept = "the most unusual rows"
        if sample.alarms:
            kept = f"all {wording.counted(alarms, 'alarm')}"
        if alarms < sample.alarms:
            kept = f"{alarms:,} of the {sample.alarms:,} alarms, the worst among them"
        rare = " and some rows of every class" if len(sample.classes or ()) > 1 else ""
        scores = f"A sample of {drawn:,} of the {sample.seen:,} rows, which keeps {kept}{rare}."
    if not fixed:
        scores += " They are placed by the last model, and alarmed by the model of their own time."
    line = "Rows above the limit raise an alarm."
    if sample.stretch > 1:
        line += f" The line joins the worst of each {sample.stretch:,} rows, each at its own place."
    return {"scores": scores, "anomaly": line}


def _place(row: Row, several_files: bool) -> str:
    if row.position is None:
        return f"row {row.number:,}"
    return f"{row.unit} {row.position:,}" + (f" of {row.origin}" if several_files else "")


def _from_several_files(rows: Sequence[Row]) -> bool:
    return len({row.origin for row in rows}) > 1


def time_line(rows: Sequence[Row]) -> tuple[str, list[float]]:
    """What the time line measures, and where each row lies along it."""
    times = np.array([row.time for row in rows])
    if not np.isnan(times).all():
        return "time", times.tolist()
    if _from_several_files(rows) or rows[0].position is None:
        return "row, counted from 0", [row.number for row in rows]
    return rows[0].unit, [row.position or 0 for row in rows]


def _names(rows: Sequence[Row]) -> list[str | None] | None:
    """From the first field that tells the rows apart. Text is a better name than a number."""
    numbered = None
    for field in rows[0].fields:
        texts = [row.fields.get(field) for row in rows]
        if len(set(texts) - {None}) < DISTINCT * len(rows):
            continue
        if any(text and as_number(text.replace(",", ".")) is None for text in texts):
            return texts
        if all(text and text.isdigit() for text in texts):
            numbered = numbered or [f"{field} {text}" for text in texts]
    return list(numbered) if numbered else None


def _readings(
    model: Model, names: tuple[str, ...], values: Array, rows: Sequence[Row], fixed: bool
) -> dict[str, Any]:
    """For each row, the features to blame and then those farthest from their means.

    A reading is its column, its value, and the value expected from the row's others. Those that
    are more to blame than it are left out, or a wild one would set what is expected of the rest.
    """
    basis = model.learner.basis()
    mean, deviation = model.unembed(
        np.array([basis.mean.origin + basis.mean.offset, np.sqrt(basis.var)])
    )
    oddness = np.abs(values - mean) / np.where(deviation, deviation, np.inf)
    oddness = np.nan_to_num(oddness, nan=-1).clip(max=1e12)
    place = {name: column for column, name in enumerate(names)}
    blamed = [[place[name] for name in row.blame if name in place] for row in rows]
    for row, columns in enumerate(blamed):
        oddness[row, columns] = 1e15 - np.arange(len(columns))
    chosen = np.argsort(-oddness, axis=1, kind="stable")[:, :READINGS]
    every = np.arange(len(rows))
    expected = np.full(chosen.shape, np.nan)
    # From too few rows, any one of them is predicted exactly.
    if fixed and not model.kernel and basis.n_samples > 2 * len(names) > 2:
        for rank, picked in enumerate(chosen.T):
            centred = basis.centred(values)
            centred[every, picked] = np.nan
            for row, columns in enumerate(blamed):
                centred[row, columns[:rank]] = np.nan
            expected[:, rank] = basis.fill(centred)[every, picked] + mean[picked]
    read = values[every[:, None], chosen]
    # A row that alone taught the model a direction predicts itself, which tells nothing.
    expected[np.abs(expected - read) < 1e-6 * deviation[chosen]] = np.nan
    figures = zip(chosen.tolist(), read.tolist(), expected.tolist(), strict=True)
    return {
        "readings": [list(zip(*row, strict=True)) for row in figures],
        "blamed": list(map(len, blamed)),
        "features": {
            column: (names[column], float(mean[column]), float(deviation[column]))
            for column in np.unique(chosen).tolist()
        },
    }
