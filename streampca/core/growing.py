"""Records in which an absent key is zero, and a new key is a new column."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from streampca.core import frames
from streampca.core.basis import Basis
from streampca.core.columns import ColumnChange
from streampca.core.estimator import StreamingPCA, model_of
from streampca.core.features import Features
from streampca.core.learner import LIVE
from streampca.core.model import Model
from streampca.core.rows import MAX_MAGNITUDE, Array
from streampca.core.schedule import PROVISIONAL_GROWTH
from streampca.core.summary import check_memory


def in_order(names: Iterable[Hashable]) -> list[Hashable]:
    """Sorts names of any types, so that the order of a dict's keys does not matter."""
    return sorted(names, key=lambda name: (type(name).__name__, str(name)))


class GrowingPCA:
    """Feeds a `StreamingPCA`, and adds columns to it unless it was given its `features`.

    Adding columns copies the summary. So sparse records wait until the basis is next solved, which
    changes no score, and their new keys are added together. A record costs O(its keys) until then.
    """

    def __init__(self, pca: StreamingPCA) -> None:
        self._pca = pca
        model = model_of(pca)
        self._pinned = model.started
        # Each key's column, including the keys that only waiting records have.
        self._places = {name: place for place, name in enumerate(model.names)}
        # The waiting records, as the three arrays of a CSR matrix.
        self._values: list[float] = []
        self._columns: list[int] = []
        self._starts = [0]

    def learn_one(self, record: Mapping[Hashable, Any]) -> None:
        model = model_of(self._pca)
        if len(self._starts) == 1 and (packed := self._pack_whole(model, record)):
            model.learner.learn_packed(packed)
            return
        if self._pinned:
            record = {name: value for name, value in record.items() if name in self._places}
        values = _checked(record)
        self._add_keys(record)
        self._values += values
        self._columns += map(self._places.__getitem__, record)
        self._starts.append(len(self._values))
        if not model.started or len(self._starts) > model.learner.rows_until_refresh:
            self.flush()

    def learn_many(self, frame: Any) -> None:
        names = frames.names(frame) or []
        names = [name for name in names if name in self._places] if self._pinned else names
        values = self._frame_values(frame, names)
        self._add_keys(names)
        self.flush()
        model = model_of(self._pca)
        if model.started:
            model.learner.learn(self._spread(values, names, len(self._places)))

    def transform_one(self, record: Mapping[Hashable, Any]) -> Array:
        model = model_of(self._pca)
        basis = self._basis(model, single=True)
        if packed := self._pack_whole(model, record):
            return basis.project_whole(np.frombuffer(packed))
        row = np.zeros(len(basis.var))
        names = self._among_first(len(row), record)
        values = _checked({name: record[name] for name in names})
        row[[self._places[name] for name in names]] = values
        return basis.project_holed(row) if math.isnan(sum(values)) else basis.project_whole(row)

    def transform_many(self, frame: Any) -> Array:
        basis = self._basis(model_of(self._pca), single=False)
        names = self._among_first(len(basis.var), frames.names(frame) or ())
        rows = self._spread(self._frame_values(frame, names), names, len(basis.var))
        return basis.project(rows.astype(float, copy=False))

    def flush(self) -> None:
        """Brings the model up to date with every key and record so far."""
        model = model_of(self._pca)
        width = len(self._places)
        old_width = len(model.names)
        if width > old_width:
            features = Features(width, list(self._places))
            if model.started:
                source = np.r_[np.arange(old_width), np.full(width - old_width, -1)]
                model.change_columns(features, ColumnChange(source, "zero"))
            else:
                model.start(features, growing=True)
        if model.started and len(self._starts) > 1:
            from scipy import sparse

            parts = np.array(self._values, float), self._columns, self._starts
            rows = sparse.csr_array(parts, shape=(len(self._starts) - 1, width))
            self._values, self._columns, self._starts = [], [], [0]
            model.learner.learn(rows.sorted_indices())

    def _basis(self, model: Model, single: bool) -> Basis:
        learner = model.learner
        if learner.phase is not LIVE and len(self._starts) > 1:
            last, count = learner.last_basis, learner.n_samples + len(self._starts) - 1
            if not (single and last and count < PROVISIONAL_GROWTH * last.n_samples):
                self.flush()
        return model.learner.basis(single)

    def _pack_whole(self, model: Model, record: Mapping[Hashable, Any]) -> bytes | None:
        if self._pinned or 0 < len(record) == len(model.names):
            return model.features.pack_whole(record)
        return None

    def _add_keys(self, names: Iterable[Hashable]) -> None:
        if new := [name for name in names if name not in self._places]:
            width = len(self._places) + len(new)
            options = model_of(self._pca).options
            options.check_width(width)
            check_memory(options, width)
            self._places.update(zip(in_order(new), range(len(self._places), width), strict=True))

    def _among_first(self, width: int, names: Iterable[Hashable]) -> list[Hashable]:
        """The names that a basis of `width` columns has. The others have no loading yet."""
        return [name for name in names if self._places.get(name, width) < width]

    def _frame_values(self, frame: Any, names: list[Hashable]) -> Array:
        model = model_of(self._pca)
        if not names:
            return np.empty((len(frame), 0))
        same = model.names == tuple(names)
        features = model.features if same else Features(len(names), names, chosen=True)
        values: Array = features.rows(frame)
        return values

    def _spread(self, values: Array, names: list[Hashable], width: int) -> Array:
        """Rows of `width` columns, with zeros in those that `names` leaves out."""
        places = [self._places[name] for name in names]
        if places == list(range(width)):
            return values
        columns = np.zeros((width, len(values)))
        columns[places] = values.T
        return columns.T


def _checked(record: Mapping[Hashable, Any]) -> list[float]:
    """A record's values, with NaN for a hole. One that is no number is refused by name."""
    try:
        if math.hypot(*record.values()) <= MAX_MAGNITUDE:
            return list(map(float, record.values()))
    except (TypeError, OverflowError):
        pass
    values: list[float] = np.frombuffer(Features(len(record), list(record)).pack(record)).tolist()
    return values
