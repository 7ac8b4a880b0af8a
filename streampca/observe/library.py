"""The report, made from Python."""

from dataclasses import fields as dataclass_fields
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core import frames
from streampca.core.errors import DataError, SettingError
from streampca.core.estimator import StreamingPCA
from streampca.core.model import Model
from streampca.core.rows import Rows, dense, spans, take
from streampca.monitor.monitor import Monitor, stream_of
from streampca.monitor.scores import Scores
from streampca.monitor.times import seconds_of
from streampca.pipeline.batch import Batch, Inputs
from streampca.pipeline.blueprint import shown_names
from streampca.pipeline.carried import RecordFields
from streampca.pipeline.outputs import Outputs, Scored
from streampca.pipeline.schema import Schema
from streampca.pipeline.selection import Selection
from streampca.pipeline.settings import Settings

if TYPE_CHECKING:
    from streampca.observe.reporting import Report

TEXTBOOK = "The limit is the textbook one for Gaussian rows. A fitted Monitor has a calibrated one."


def report(
    model: StreamingPCA | Monitor, X: Any, *, color: Any = None, times: Any = None, title: str = ""
) -> "Report":
    """The report of `streampca fit --report`, of some rows on a fitted model, which is unchanged.

    Args:
        model: A model, or a monitor, whose limit then decides the alarms.
        X: A frame or an array. A pandas index, or a column that is no feature, names the rows.
        color: The name of a column of `X`, or a value for each row.
        times: The name of a column of `X`, or seconds or datetimes for each row.
        title: What the rows are.

    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> report(Monitor().fit(X), X, color=X[:, 0] > 0).html[:15]
    '<!doctype html>'
    """
    from streampca.observe.reporting import Reporter

    if not isinstance(model, StreamingPCA | Monitor):
        raise SettingError(f"report takes a StreamingPCA or a Monitor, not {type(model).__name__}")
    monitor = model if isinstance(model, Monitor) else Monitor(model)
    stream = stream_of(monitor)
    names = tuple(shown_names(stream.model))
    rows, fields = _split(stream.model, X)
    count = rows.shape[0]
    if not count:
        raise DataError("there are no rows to report on")
    passed_over = dict.fromkeys(fields, "not a feature of the model")
    if hasattr(X, "iloc") and not X.index.equals(type(X)(index=range(count)).index):
        fields = {"index": X.index} | fields
    schema = Schema(names, dict.fromkeys(fields, ""))
    if color is not None:
        values = _column(X, color, count, "color")
        color = color if isinstance(color, str) else str(getattr(color, "name", "") or "colour")
        fields[color] = values
    seconds = None if times is None else seconds_of(_column(X, times, count, "times"), count)
    result = monitor.score(rows, seconds)
    texts = RecordFields(count, {name: _texts(values) for name, values in fields.items()})
    inputs = Inputs(schema, texts, lambda _: b"", np.arange(count))
    reporter = Reporter(Selection(Settings()), color)
    for span in spans(count, stream.model.block_rows):
        places = inputs.positions[span]
        batch = Batch(dense(rows[span]), names, inputs, places, take(seconds, span))
        scores = Scores(*(getattr(result, entry.name)[span] for entry in dataclass_fields(Scores)))
        reporter.write(Outputs.of(batch, [Scored(batch, scores)]))
    calibrated = stream.has_limit or stream.policy.limits == "theory"
    note = "" if calibrated else TEXTBOOK
    return reporter.of_models(title, {None: stream.model}, passed_over, note=note)


def _split(model: Model, X: Any) -> tuple[Rows, dict[str, Any]]:
    """The features, and a frame's other columns by name."""
    columns = frames.names(X) or []
    wanted = set(model.features.names or ())
    if not (wanted and wanted < set(columns)):
        return model.rows(X), {}
    features = frames.values(X, [columns.index(name) for name in model.names])
    return model.rows(features), {str(name): X[name] for name in columns if name not in wanted}


def _column(X: Any, given: Any, count: int, argument: str) -> Any:
    if isinstance(given, str):
        if given not in (frames.names(X) or ()):
            raise SettingError(f"{argument} names {given!r}, which is not a column of X")
        return X[given]
    if len(given) != count:
        raise DataError(f"{argument} has {len(given):,} values, for {count:,} rows")
    return given


def _texts(values: Any) -> list[str | None]:
    items = values.to_pylist() if hasattr(values, "to_pylist") else values
    return [None if v is None or frames.is_null(v) or _is_nan(v) else str(v) for v in items]


def _is_nan(value: Any) -> bool:
    return bool(np.ndim(value) == 0 and value != value)
