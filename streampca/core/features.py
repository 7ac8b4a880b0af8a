"""Turns what users pass (arrays, lists, dicts, sparse matrices, frames) into checked rows."""

import math
import os
import struct
import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from numbers import Complex, Real
from operator import itemgetter
from typing import Any

import numpy as np

from streampca.core import frames, vectors
from streampca.core.errors import DataError, SettingError, StreamPCAWarning
from streampca.core.locks import cached_property
from streampca.core.rows import MAX_MAGNITUDE, Array, Rows, check_values, is_sparse, refuse

MAX_REPORTED_KEYS = 100
NOT_NUMBERS = TypeError, ValueError, OverflowError, struct.error
EACH_IN_TURN = "only a model's fit, partial_fit and transform take batches, so pass each in turn"
SINGLE_ROW = "put a single row in a list, or use learn_one and transform_one"


def listed(names: Iterable[object], most: int = 8) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def _repeated(names: Iterable[Hashable]) -> str:
    return listed(name for name, count in Counter(names).items() if count > 1)


class Features:
    """The model's columns: how many, and their names if they have any."""

    def __init__(self, width: int, names: Sequence[Hashable] | None, chosen: bool = False) -> None:
        """`chosen` names were given by the user, who expects other keys to be passed over."""
        if not width:
            raise DataError("the rows have no features")
        self.width, self.chosen = width, chosen
        plain = (name.item() if isinstance(name, np.generic) else name for name in names or ())
        self.names: tuple[Hashable, ...] | None = tuple(plain) or None
        self._own = frozenset(self.names or ())
        self._known = set(self._own)  # and the other keys that have been reported
        if self.names and len(self._known) < width:
            raise DataError(f"feature names are repeated: {_repeated(self.names)}")
        self._get = itemgetter(*self.names) if self.names and width > 1 else None
        self._pack = struct.Struct(f"{width}d").pack

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.width, self.names, self.chosen), {"_known": self._known}

    def state(self) -> dict[str, Any]:
        if odd := [name for name in self.names or () if not isinstance(name, str | int | float)]:
            raise SettingError(f"only text or numbers can be saved as names, not {listed(odd)}")
        return {"width": self.width, "names": self.names, "chosen": self.chosen}

    @classmethod
    def of(cls, data: Any) -> "Features":
        """The columns of a first batch."""
        names = frames.names(data)
        if names:
            names = frames.spelled_out(names, frames.vector_lengths(data))
        if _are_dicts(data):
            names = list(dict.fromkeys(name for record in data for name in record))
        if names is not None:
            return cls(len(names), names)
        return cls(_matrix(data, None).shape[1], None)

    def rows(self, data: Any, absent_is_hole: bool = False) -> Rows:
        """Checked (n, d) rows, float32 or float64. A float array is not copied."""
        columns = None
        if not isinstance(data, np.ndarray):
            if _are_dicts(data):
                packed = b"".join(map(self.pack, data, range(len(data))))
                return np.frombuffer(packed).reshape(-1, self.width)
            if (columns := frames.names(data)) is not None:
                data = self._frame_values(data, columns, absent_is_hole)
        try:
            rows = _matrix(data, self)
        except DataError as error:
            if not (columns and self._vectors and len(self._columns) > 1):
                raise
            alone = f"frame[{next(iter(self._vectors))!r}]"
            raise DataError(f"{error}; to use only the vectors, pass {alone}") from None
        if rows.shape[1] != self.width:
            raise DataError(
                f"the rows have {rows.shape[1]} features and the model has {self.width}"
            )
        check_values(rows, self.names)
        return rows

    def is_stranger(self, keys: Collection[Hashable]) -> bool:
        """Whether a record has keys, and none of them is one of the model's features."""
        return self._own.isdisjoint(keys) and len(keys) > 0

    def refuse_strangers(self, data: Any) -> None:
        """Refuses a stranger, alone or in a list: as a row of holes it would pass for normal."""
        if not self.names or isinstance(data, np.ndarray):
            return
        records = one_row(data) if hasattr(data, "keys") else data
        if _are_dicts(records):
            for row, record in enumerate(records):
                if self.is_stranger(record):
                    raise DataError(
                        f"row {row} has none of the model's features ({listed(self.names)}): "
                        f"its keys are {listed(record)}"
                    )

    def pack(self, record: Any, row: int = 0) -> bytes:
        """One checked row, as float64 bytes."""
        if (packed := self.pack_whole(record)) is not None:
            return packed
        if type(record) is not dict and not isinstance(record, Mapping):
            return self._one(record).astype(np.float64).tobytes()
        if not self.names:
            raise DataError("the model's features have no names to match a dict: give features=")
        self._report_unknown(record)
        values = list(map(record.get, self.names))
        try:
            if math.hypot(*filter(None, values)) <= MAX_MAGNITUDE:
                return self._pack(*[math.nan if value is None else value for value in values])
        except NOT_NUMBERS:
            pass
        return self._pack(*[_number(value, row, j, self.names) for j, value in enumerate(values)])

    def pack_whole(self, record: Any) -> bytes | None:
        """The fast path: None unless `record` has every feature, as an ordinary number."""
        try:
            if type(record) is dict and self._get:
                if len(record) < self.width:
                    return None
                values = self._get(record)
                if len(record) > self.width:
                    self._report_unknown(record)
            elif type(record) is np.ndarray and record.dtype.kind != "c":
                values = record.tolist()
            else:
                values = record if type(record) in (list, tuple) else None
            if math.hypot(*values) <= MAX_MAGNITUDE:
                return self._pack(*values)
        except (KeyError, *NOT_NUMBERS):
            pass
        return None

    def _one(self, record: Any) -> Array:
        rows = self.rows(one_row(record))
        if rows.shape[0] != 1:
            raise DataError(f"expected one row, got {rows.shape[0]}")
        matrix: Array = rows.toarray() if is_sparse(rows) else rows
        return matrix

    @cached_property
    def _vectors(self) -> dict[Hashable, int]:
        """The vector columns that the names spell out, and their lengths."""
        return vectors.lengths_in(self.names or ())

    @cached_property
    def _columns(self) -> list[Hashable]:
        """The names, with each vector's own in place of those of its values."""
        owners = {n: c for c, length in self._vectors.items() for n in vectors.names_of(c, length)}
        columns = list(dict.fromkeys(owners.get(name, name) for name in self.names or ()))
        in_order = tuple(frames.spelled_out(columns, self._vectors)) == self.names
        return columns if in_order else list(self.names or ())

    def _frame_values(self, frame: Any, columns: list[Hashable], absent_is_hole: bool) -> Array:
        if tuple(columns) == self.names or (not self.names and len(columns) == self.width):
            return frames.values(frame)
        if not self.names:
            if not (found := frames.vector_lengths(frame)):
                return frames.values(frame)
            every = list(range(len(columns)))
            return frames.with_vectors(frame, every, list(map(found.get, columns)))
        place = {name: index for index, name in enumerate(columns)}
        if not place.keys().isdisjoint(self._vectors) and place.keys() >= set(self._columns):
            self._report_unknown([name for name in columns if name not in self._vectors])
            places = [place[name] for name in self._columns]
            return frames.with_vectors(frame, places, list(map(self._vectors.get, self._columns)))
        absent = [name for name in self.names if name not in place]
        if absent and not absent_is_hole:
            raise DataError(f"the frame lacks {listed(absent)}")
        self._report_unknown(columns)
        if len(place) < len(columns):
            raise DataError(f"the frame's column names are repeated: {_repeated(columns)}")
        values = frames.values(frame, [place[name] for name in self.names if name in place])
        if not absent:
            return values
        rows = np.full((len(values), self.width), np.nan, np.result_type(values, np.float32))
        rows[:, [name in place for name in self.names]] = values
        return rows

    def _report_unknown(self, names: Collection[Hashable]) -> None:
        if self.chosen or len(self._known) > self.width + MAX_REPORTED_KEYS:
            return
        if not self._known.issuperset(names):
            new = [name for name in names if name not in self._known]
            self._known.update(new)
            message = f"left out, as not in the first rows, nor given in features=: {listed(new)}"
            warnings.warn(message, StreamPCAWarning, stacklevel=4)


def one_row(record: Any) -> Any:
    """A single record as a batch."""
    if is_sparse(record):
        return record.reshape(1, -1) if record.ndim == 1 else record
    if hasattr(record, "keys") and getattr(record, "ndim", 1) == 1:  # a dict or a pandas Series
        return [dict(record)]
    return record if getattr(record, "ndim", 1) == 2 else [record]


def _are_dicts(data: Any) -> bool:
    if not (isinstance(data, list | tuple) and data and isinstance(data[0], Mapping)):
        return False
    for row, record in enumerate(data):
        if type(record) is not dict and not isinstance(record, Mapping):
            raise DataError(f"row {row} is not a dict, as the first is")
    return True


def _number(value: Any, row: int, column: int, names: Sequence[Hashable] | None) -> float:
    if value is None:
        return math.nan
    if isinstance(value, str | bytes) or (
        isinstance(value, Complex) and not isinstance(value, Real)
    ):
        raise refuse(row, column, names, value)
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    except (TypeError, ValueError):
        if frames.is_null(value):
            return math.nan
        error = refuse(row, column, names, value)
        if isinstance(value, list | np.ndarray):
            error = DataError(f"{error}: pass the vectors themselves as the rows")
        raise error from None
    if abs(number) > MAX_MAGNITUDE:
        raise refuse(row, column, names, number)
    return number


def _matrix(data: Any, features: Features | None) -> Rows:
    if type(data) is np.ndarray and data.ndim == 2:
        matrix = data
    elif isinstance(data, list):
        matrix = _from_lists(data, features)
    elif is_sparse(data):
        from scipy import sparse

        matrix = sparse.csr_array(data)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
    elif isinstance(data, np.ma.MaskedArray):
        matrix = np.where(data.mask, np.nan, data.data)
    else:
        stacked = vectors.matrix_of(data, features.width if features else None)
        matrix = _from_lists(data, features) if stacked is None else stacked
    if matrix.ndim != 2:
        shape = f" of shape {matrix.shape}" if matrix.ndim else ""
        advice = _advice(data, matrix)
        raise DataError(f"expected a table of rows, got {type(data).__name__}{shape}: {advice}")
    if matrix.dtype.kind in "biuf":
        if matrix.dtype in (np.float32, np.float64):
            return matrix
        return matrix.astype(np.float32 if matrix.dtype.char in "ef" else np.float64)
    if is_sparse(matrix) or matrix.dtype.kind in "mM":
        raise DataError(f"the rows hold {matrix.dtype}, which is not a real number")
    names = features.names if features and features.width == matrix.shape[1] else None
    numbers = [
        _number(value, i, j, names) for (i, j), value in np.ndenumerate(matrix.astype(object))
    ]
    return np.array(numbers).reshape(matrix.shape)


def _advice(data: Any, matrix: Array) -> str:
    """How to make a table of what is not one."""
    if isinstance(data, str | bytes | os.PathLike):
        return "read the file first, or give its name to the streampca command"
    if isinstance(data, Mapping):
        if all(np.ndim(value) == 0 for value in data.values()):
            return SINGLE_ROW
        return "pass the one array that holds the rows, or make a frame of the columns"
    if matrix.ndim > 2:
        flatten = "flatten each sample with reshape(len(X), -1)"
        return EACH_IN_TURN if isinstance(data, list | tuple) else flatten
    if matrix.ndim == 1 and isinstance(next(iter(matrix.tolist()), None), str):
        return "it holds text, which must be made into vectors first"
    if matrix.ndim == 1:
        return f"{SINGLE_ROW}; for a single feature, give it a second axis"
    if hasattr(data, "to_batches"):
        return "pass its to_batches()"
    if isinstance(data, Iterable):
        return EACH_IN_TURN
    return "pass an array, a frame, or a list of rows"


def _from_lists(data: Any, features: Features | None) -> Array:
    try:
        matrix = np.asarray(data)
    except ValueError:
        widths = [len(row) if hasattr(row, "__len__") else 1 for row in data]
        width = features.width if features else widths[0]
        for row, found in enumerate(widths):
            if found != width:
                raise DataError(f"row {row} has {found} values, not {width}") from None
        matrix = np.array([np.fromiter(row, object) for row in data])
    if matrix.shape == (0,) and features:
        return np.empty((0, features.width))
    # numpy turns every value into text for the sake of one, which would hide the culprit.
    return np.array(data, dtype=object) if matrix.dtype.kind in "SUc" else matrix
