"""The data behind the charts, which the live page and the report share."""

import time
from importlib import resources
from typing import Any

import numpy as np

from streampca.core.basis import Basis
from streampca.core.rows import Array
from streampca.core.schedule import Phase
from streampca.pipeline.blueprint import shown_names
from streampca.pipeline.stats import Stats

CHARTED_COMPONENTS = 60
LOADED_COMPONENTS = 8
LOADED_FEATURES = 16
SHOWN_POINTS = 1200
SHOWN_EPISODES = 12


def asset(name: str) -> bytes:
    if name == "plotly.min.js":
        return (resources.files("plotly") / "package_data" / name).read_bytes()
    return (resources.files(__package__) / "static" / name).read_bytes()


def model_view(basis: Basis, names: list[str], ratios: Array) -> dict[str, Any]:
    """`ratios` may go on past the components that were kept."""
    loadings = basis.components[:LOADED_COMPONENTS, -len(names) :]
    if basis.components.shape[1] > len(names):  # a kernel model's inputs ride along faintly
        loadings = loadings / np.linalg.norm(loadings, axis=1, keepdims=True).clip(1e-300)
    largest = np.sort(np.argsort(-np.abs(loadings).max(axis=0), kind="stable")[:LOADED_FEATURES])
    return {
        "id": basis.id,
        "k": len(basis.variances),
        "explained": float(basis.variance_ratios.sum()),
        "ratios": ratios[:CHARTED_COMPONENTS].tolist(),
        "width": len(names),
        "features": [names[column] for column in largest],
        "loadings": loadings[:, largest].T.round(3).tolist(),
    }


def live_view(stats: Stats) -> dict[str, Any]:
    traces = list(stats.traces)
    trainer = stats.trainer
    model = None
    if trainer and trainer.model.started and (basis := trainer.model.learner.last_basis):
        model = model_view(basis, shown_names(trainer.model), basis.variance_ratios)
        model["solved"] = trainer.model.learner.solved_at
        model["drift"] = trainer.drift()
        model["warming"] = trainer.phase is Phase.WARMING_UP
    points = [point for trace in traces[-SHOWN_POINTS // 8 :] for point in trace.points.tolist()]
    episodes = sorted(
        stats.episodes(),
        key=lambda pair: (pair[1].end is None, pair[1].start_time or 0, pair[1].start),
    )
    return {
        "title": stats.title,
        "note": stats.note,
        "now": time.time(),
        "ready": stats.ready,
        "stuck": stats.stuck,
        "outcomes": stats.outcomes,
        "rows": stats.tally.rows,
        "alarms": stats.tally.alarms,
        "lag": stats.lag,
        "model": model,
        "traces": [trace[:-1] for trace in traces],
        "points": points,
        "moved": sorted({str(name) for t in stats.trackers() for name in t.moved_names()}),
        "episodes": [
            vars(episode) | {"where": where} for where, episode in episodes[::-1][:SHOWN_EPISODES]
        ],
    }
