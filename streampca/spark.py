"""Fit and score on Apache Spark. Needs the `spark` extra, and streampca on the executors.

Each task learns its Arrow batches into a model, and the models are merged in a tree. A task's model
is only its output, so Spark's own rules make a retried task count once.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from streampca.core import storage, stored, vectors
from streampca.core.errors import DataError, SettingError, StreamPCAError
from streampca.core.estimator import StreamingPCA, give_model, model_of
from streampca.core.features import Features, listed
from streampca.core.model import Model
from streampca.core.packages import named_if_missing
from streampca.core.rows import Array, Rows
from streampca.monitor.monitor import Monitor, stream_of

with named_if_missing("streampca.spark"):
    import pyarrow as pa
    from pyspark import TaskContext
    from pyspark.ml.linalg import VectorUDT
    from pyspark.sql import Column, DataFrame, functions, types
    from pyspark.sql.pandas.functions import ArrowUDFType, arrow_udf

Face = TypeVar("Face", bound=StreamingPCA)

FAN_IN = 8
PARTS = "part long, model binary, problem string"
PARTS_IN_ARROW = pa.schema({"part": pa.int64(), "model": pa.binary(), "problem": pa.string()})
FIGURES = {"t2": "double", "spe": "double", "anomaly": "double", "alarm": "boolean"}


def fit(
    model: Face,
    frame: DataFrame,
    columns: str | Sequence[str] | None = None,
    *,
    weight: str | None = None,
) -> Face:
    """Fits `model` on every row of `frame`, as `model.fit` would, and returns it.

    Args:
        columns: Numeric columns, or one array or MLlib vector column. The default is the model's
            `features` if it was given any, and otherwise every numeric column but `weight`.
        weight: A column of frequencies.
    """
    empty = model_of(model).emptied()
    for name in ("half_life", "window"):
        if getattr(empty.options, name):
            raise SettingError(f"{name} cannot go with Spark: a frame's rows have no order")
    chosen = empty.features.names if empty.started else None
    rows, names, vector = _inputs(frame, columns, chosen, weight)
    if names:
        empty = Model(empty.options, empty.kernel)
        empty.start(Features(len(names), names))
    weights = [_column(weight).cast("double")] if weight else []

    def learn(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        own = copy.deepcopy(empty)
        try:
            for batch in filter(len, batches):
                shares = batch[1].to_numpy(zero_copy_only=False) if weight else None
                with own.threads():
                    own.add(*own.admit(_rows(batch[0]), shares))
        except StreamPCAError as error:
            problem = f"partition {_partition()}, after {own.n_samples} rows: {error}"
            yield pa.RecordBatch.from_pylist([_part(empty, problem)], PARTS_IN_ARROW)
        else:
            yield pa.RecordBatch.from_pylist([_part(own, None)], PARTS_IN_ARROW)

    def merge(parts: Iterable[Any]) -> list[Any]:
        return [_part(*_merged(empty, parts))]

    selected = frame.select(*(c.alias(f"c{index}") for index, c in enumerate([rows, *weights])))
    # Counting the partitions runs the frame's shuffles. The same RDD goes on, so they run once.
    parts = selected.mapInArrow(learn, PARTS).rdd
    while (count := parts.getNumPartitions()) > FAN_IN:
        keyed = parts.keyBy(lambda row: row["part"])
        parts = keyed.repartitionAndSortWithinPartitions(-(-count // FAN_IN), int).values()
        parts = parts.mapPartitions(merge)
    whole, problem = _merged(empty, parts.collect())
    if problem or not whole.n_samples:
        raise DataError(problem or "there are no rows to fit")
    width = whole.features.width
    # A vector's values are named as the commands name them, so that the model reads JSON records.
    final = whole.features.names or vectors.names_of(vector, width)
    whole.rename(Features(width, final, bool(chosen)))
    whole.learner.end_warmup()
    give_model(model, whole)
    return model


def transform(
    model: StreamingPCA | Monitor,
    frame: DataFrame,
    columns: str | Sequence[str] | None = None,
    *,
    prefix: str = "",
) -> DataFrame:
    """`frame`, batch or streaming, with `scores` and, for a monitor, its figures.

    A row that cannot be scored has nulls there and its reason in `rejected`. `columns` defaults to
    the model's features, and `prefix` goes before the name of each added column.
    """
    pca = model.pca if isinstance(model, Monitor) else model
    if isinstance(model, Monitor) and stream_of(model).policy.smoothing:
        raise SettingError("smoothing cannot go with Spark: a frame's rows have no order")
    width = pca.n_features_in_
    known = model_of(pca).features.names
    rows, names, _ = _inputs(frame, columns, known, None)
    if names and (len(names) != width or (known and set(names) != set(known))):
        raise DataError(f"the columns {listed(names)} are not the model's {width} features")
    if names and known:
        rows = _inputs(frame, list(map(str, known)), known, None)[0]  # in the model's order
    kinds = (
        {"scores": "array<double>"} | (FIGURES if model is not pca else {}) | {"rejected": "string"}
    )
    if taken := {prefix + name for name in kinds} & {name.lower() for name in frame.columns}:
        raise SettingError(f"the frame already has {listed(sorted(taken))}: give a prefix")
    _ = pca.basis  # solved once here, and not by every task
    frozen = copy.deepcopy(model)  # the job runs later, and the model may have moved on by then

    def score(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        for batch in batches:
            yield pa.concat_arrays(list(_scored(frozen, batch, list(kinds))))

    schema = ", ".join(f"{name} {kind}" for name, kind in kinds.items())
    result = arrow_udf(score, f"struct<{schema}>", ArrowUDFType.SCALAR_ITER)(rows)
    return frame.withColumns({prefix + name: result[name] for name in kinds})


def _column(name: str) -> Column:
    """A name is never read as an expression, whatever dots or backticks it has."""
    return functions.col("`" + name.replace("`", "``") + "`")


def _inputs(
    frame: DataFrame,
    columns: str | Sequence[str] | None,
    known: Sequence[Any] | None,
    weight: str | None,
) -> tuple[Column, list[str] | None, str | None]:
    """The one column to send to Python, and either the features' names or the vector's."""
    kinds = {entry.name: entry.dataType for entry in frame.schema}
    if columns is None and known:
        vector = str(known[0]).removesuffix("[0]")
        columns = (
            vector if vector in kinds and vector != known[0] else [str(name) for name in known]
        )
    elif columns is None:
        columns = [
            n for n, kind in kinds.items() if isinstance(kind, types.NumericType) and n != weight
        ]
    names = [columns] if isinstance(columns, str) else list(columns)
    if absent := [name for name in [*names, *filter(None, [weight])] if name not in kinds]:
        raise DataError(f"the frame lacks {listed(absent)}")
    if len(names) == 1 and isinstance(kinds[names[0]], VectorUDT):
        return functions.unwrap_udt(_column(names[0])), None, names[0]
    is_array = len(names) == 1 and isinstance(kinds[names[0]], types.ArrayType)
    elements = {
        name: getattr(kinds[name], "elementType", None) if is_array else kinds[name]
        for name in names
    }
    if odd := [
        n
        for n, kind in elements.items()
        if not isinstance(kind, types.NumericType | types.BooleanType)
    ]:
        raise DataError(f"not numeric: {listed(odd)}")
    if not names:
        raise DataError("the frame has no numeric column: name an array or a vector column")
    if is_array:
        return _column(names[0]).cast("array<double>"), None, names[0]
    return functions.array(*(_column(name).cast("double") for name in names)), names, None


def _rows(column: pa.Array) -> Rows:
    """Takes arrays or MLlib vectors. A null value becomes NaN."""
    if column.null_count:
        raise DataError("a vector is null")
    is_vector = pa.types.is_struct(column.type)
    _, sizes, indices, lists = column.flatten() if is_vector else [column] * 4
    widths = lengths = lists.value_lengths().to_numpy()
    values, is_sparse = lists.flatten().to_numpy(zero_copy_only=False), np.zeros(len(column), bool)
    if is_vector:
        is_sparse = sizes.is_valid().to_numpy(zero_copy_only=False)
        widths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), lengths)
    if widths.min() != widths.max():
        raise DataError(f"the vectors have from {widths.min()} to {widths.max()} values")
    if not is_sparse.any():
        return values.reshape(len(column), widths[0])
    from scipy import sparse

    starts = np.r_[0, lengths.cumsum()]
    places = np.arange(len(values)) - starts[:-1].repeat(lengths)
    places[is_sparse.repeat(lengths)] = indices.flatten().to_numpy()
    return sparse.csr_array((values, places, starts), shape=(len(column), widths[0]))


def _partition() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def _part(model: Model, problem: str | None) -> dict[str, Any]:
    """A problem travels as a value, so it reaches the caller as one line and is not retried."""
    return {"part": _partition(), "model": storage.dumps(model.state()), "problem": problem}


def _merged(empty: Model, parts: Iterable[Any]) -> tuple[Model, str | None]:
    whole, problem = copy.deepcopy(empty), None
    for part in parts:
        try:  # vectors may have one length in one partition, and another in the next
            whole.merge(
                storage.loads(bytes(part["model"]), "a task's model", stored.Model, Model.restore)
            )
        except SettingError as error:
            problem = str(error)
        problem = problem or part["problem"]
    return whole, problem


def _scored(
    model: StreamingPCA | Monitor, column: pa.Array, names: list[str]
) -> Iterator[pa.Array]:
    """A batch with a bad row is halved until that row is alone."""
    count, problem = len(column), None
    figures: dict[str, Array] = {}
    try:
        rows = _rows(column)
        figures = (
            vars(model.score(rows))
            if isinstance(model, Monitor)
            else {"scores": model.transform(rows)}
        )
    except DataError as error:
        if count > 1:
            for half in (slice(count // 2), slice(count // 2, None)):
                yield from _scored(model, column[half], names)
            return
        problem = str(error).removeprefix("row 0, ")
    arrays = [pa.nulls(1, pa.list_(pa.float64()))]
    if not problem:
        scores = figures["scores"]
        arrays = [
            pa.ListArray.from_arrays(
                np.arange(count + 1, dtype=np.int32) * scores.shape[1], scores.ravel()
            )
        ]
    arrays += [
        pa.array(figures.get(name, [None]), pa.bool_() if name == "alarm" else pa.float64())
        for name in names[1:-1]
    ]
    yield pa.StructArray.from_arrays(
        [*arrays, pa.repeat(pa.scalar(problem, pa.string()), count)], names
    )
