"""`Model`: features, a kernel if there is one, and a learner. `StreamingPCA` is its public face."""

from collections import deque
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.background import BackgroundLearner
from streampca.core.batches import Batches, split
from streampca.core.columns import ColumnChange
from streampca.core.errors import DataError, NotFittedError, SettingError
from streampca.core.features import Features, listed, one_row
from streampca.core.fourier import Kernel, inputs_of, refuse_holes
from streampca.core.learner import Learner
from streampca.core.locks import fork_safe_lock
from streampca.core.options import Options
from streampca.core.projector import Projector, projecting_state
from streampca.core.rows import Array, Rows, block_rows, check_weights, padded, spans, take
from streampca.core.storage import State
from streampca.core.threads import for_width

if TYPE_CHECKING:
    from streampca.core import stored

KERNEL_BLOCK_ROWS = 2048
NOT_STARTED = "the model has learned no rows yet"


class Model:
    """What the other layers use. It starts when its features are known."""

    def __init__(self, options: Options, kernel: Kernel | None = None) -> None:
        if kernel and options.standardize:
            raise SettingError(
                "standardize cannot go with gamma: the kernel would change as the scales are "
                "learned. Scale the rows first"
            )
        self.options = options
        self.kernel = kernel
        self.names: tuple[Hashable, ...] = ()  # the features' own, or their numbers
        self._features: Features | None = None
        self._learner: Learner | None = None

    def arguments(self) -> dict[str, Any]:
        """What makes an empty face like this model's, apart from `features`."""
        return self.options.state() | (self.kernel.arguments() if self.kernel else {})

    def emptied(self) -> "Model":
        """A new model with the same options, and the same features if the user chose them."""
        model = Model(self.options, self.kernel)
        if self._features and self._features.chosen:
            model.start(self._features)
        return model

    @property
    def started(self) -> bool:
        return self._learner is not None

    @property
    def features(self) -> Features:
        if self._features is None:
            raise NotFittedError(NOT_STARTED)
        return self._features

    @property
    def learner(self) -> Learner:
        if self._learner is None:
            raise NotFittedError(NOT_STARTED)
        return self._learner

    @property
    def n_samples(self) -> int:
        return self._learner.n_samples if self._learner else 0

    @property
    def block_rows(self) -> int:
        """How many rows to work on at once."""
        width = self.learner.width
        return block_rows(width, least=1024 if self.options.is_exact(width) else 256)

    def threads(self) -> AbstractContextManager[None]:
        return for_width(self._learner.width if self._learner else 0)

    def locked(self) -> AbstractContextManager[object]:
        """Also holds off a fork, which would hang a product that OpenBLAS has shared out."""
        return self._learner.lock if self._learner else fork_safe_lock()

    # The features

    def start(self, features: Features, growing: bool = False) -> None:
        """Sets the columns. They may be fewer than the components only if they are `growing`."""
        width = self._learner_width(features)
        if not growing:
            self.options.check_count(width)
        learner = _new_learner(self.options, width)
        self.kernel = self.kernel and self.kernel.drawn(features.width)
        self._hold(features, learner)

    def rename(self, features: Features) -> None:
        """Gives the same columns other names."""
        if features.width != self.features.width:
            raise SettingError(f"{features.width} names for {self.features.width} features")
        self._hold(features, self.learner)

    def change_columns(self, features: Features, change: ColumnChange) -> None:
        """Makes `features` the columns, and keeps what has been learned of those that stay."""
        if self.kernel:
            raise SettingError("a kernel model's features cannot change")
        if features.width != change.width:
            raise SettingError(f"{features.width} names for {change.width} features")
        with self.locked():
            self._hold(features, self.learner.with_columns(change))

    def _hold(self, features: Features, learner: Learner) -> None:
        self.names = features.names or tuple(range(features.width))
        self._features = features
        self._learner = learner

    def _learner_width(self, features: Features) -> int:
        return features.width + (self.kernel.n_random_features if self.kernel else 0)

    # Checking what users pass

    def rows(self, X: Any) -> Rows:
        """Checked rows."""
        return self._checked(self.features, X)

    def admit(self, X: Any, sample_weight: Any = None) -> tuple[Rows, Array | None]:
        """Checked rows and weights to learn from. The first good batch starts the model."""
        features = self._features or Features.of(X)
        rows = self._checked(features, X)
        weights = check_weights(sample_weight, rows.shape[0])
        if not self._learner:
            self.start(features)
        return rows, weights

    def learn(self, X: Any, sample_weight: Any = None) -> None:
        """Learns all of any input as a batch, or none of it."""
        X = split(X, len(self.names) or None)
        if not isinstance(X, Batches):
            if self.started or not isinstance(X, list | tuple) or X:  # an empty list has no width
                with self.locked(), self.threads():
                    self.add(*self.admit(X, sample_weight))
        elif self._learner:
            with self._learner.all_or_nothing():
                self._learn_batches(X, sample_weight)
        else:
            draft = self.emptied()
            draft._learn_batches(X, sample_weight)
            vars(self).update(vars(draft))

    def _learn_batches(self, batches: Batches, sample_weight: Any) -> None:
        one_each = np.ndim(sample_weight) > 0
        weights = check_weights(sample_weight, len(sample_weight)) if one_each else None

        def learn(batch: Any) -> tuple[int, None]:
            rows, shares = self.admit(batch, None if one_each else sample_weight)
            if weights is not None:
                shares = weights[batches.rows_done :][: rows.shape[0]]
                if len(shares) < rows.shape[0]:
                    raise DataError(f"sample_weight has {len(weights)} values, for more rows")
            with self.locked(), self.threads():
                self.add(rows, shares)
            return rows.shape[0], None

        deque(batches.map(learn), maxlen=0)
        if weights is not None:
            check_weights(weights, batches.rows_done)

    def transform(self, X: Any) -> Array:
        """(n, k) scores of any input, in the precision of its rows, and all on one basis."""
        X = split(X, len(self.names) or None)
        if not isinstance(X, Batches):
            rows = self._checked(self.features, X)
            return self.project_roughly(rows).astype(rows.dtype, copy=False)
        basis = self.learner.basis()

        def project(batch: Any) -> tuple[int, Array]:
            rows = self.rows(batch)
            return rows.shape[0], self._scores(rows, basis.project).astype(rows.dtype, copy=False)

        return padded(list(X.map(project)) or [np.empty((0, len(basis.variances)))])

    def _checked(self, features: Features, X: Any) -> Rows:
        rows = features.rows(X)
        if self.kernel:
            refuse_holes(rows, features.names)
        return rows

    # Checked rows

    def embed(self, rows: Rows) -> Rows:
        """The rows as the learner sees them."""
        return self.kernel.embed(rows) if self.kernel else rows

    def add(self, rows: Rows, weights: Array | None = None) -> None:
        """Learns the rows as a batch. Nothing is solved yet."""
        learner = self.learner
        if self.kernel:
            with learner.lock:
                for span in spans(rows.shape[0], KERNEL_BLOCK_ROWS):
                    learner.add(self.kernel.embed(rows[span]), take(weights, span))
        elif rows.shape[0]:
            learner.add(rows, weights)

    def project(self, rows: Rows) -> Array:
        """(n, k) float64 scores, in full precision whatever the rows' type."""
        return self.project_roughly(rows.astype(np.float64, copy=False))

    def project_roughly(self, rows: Rows) -> Array:
        """The same, where the scores need be only as precise as the rows."""
        return self._scores(rows, self.learner.basis().project)

    def project_then_learn(self, rows: Rows) -> Array:
        return self._scores(rows, self.learner.project_then_learn)

    def unembed(self, rows: Array) -> Array:
        """The input features of rows that are as the learner sees them."""
        return inputs_of(rows, self.features.width, self.kernel.gamma) if self.kernel else rows

    def _scores(self, rows: Rows, project: Callable[[Rows], Array]) -> Array:
        if not rows.shape[0]:
            basis = self.learner.last_basis
            return np.empty((0, len(basis.variances) if basis else 0))
        if not self.kernel:
            return project(rows)
        blocks = spans(rows.shape[0], KERNEL_BLOCK_ROWS)
        return padded([project(self.kernel.embed(rows[span])) for span in blocks])

    # Single records, which skip the batch checks where they can

    def learn_one(self, record: Any) -> None:
        if self._features and self._learner:
            packed = self._features.pack(record)
            self._learner.learn_packed(self._embed_one(packed) if self.kernel else packed)
        else:
            rows, _ = self.admit(one_row(record))
            self.learner.learn(self.embed(rows))

    def project_one(self, record: Any) -> Array:
        features = self._features
        if not (features and self._learner):
            raise NotFittedError(NOT_STARTED)
        basis = self._learner.basis(single=True)
        if self.kernel:
            return basis.project_whole(np.frombuffer(self._embed_one(features.pack(record))))
        if (packed := features.pack_whole(record)) is not None:
            return basis.project_whole(np.frombuffer(packed))
        return basis.project_holed(np.frombuffer(features.pack(record)))

    def _embed_one(self, packed: bytes) -> bytes:
        rows = np.frombuffer(packed)[None]
        refuse_holes(rows, self.features.names)
        return bytes(self.embed(rows))

    # Merging

    def merge(self, other: "Model") -> None:
        if self.options.window or other.options.window:
            raise SettingError("models with a window cannot merge: their rows have no common order")
        if not other.n_samples:
            return
        mine = self._identity(self._features or other.features)
        theirs = other._identity(other.features)
        if different := [k for k in mine | theirs if mine.get(k) != theirs.get(k)]:
            pairs = (f"{k} is {mine.get(k)!r} and {theirs.get(k)!r}" for k in different)
            raise SettingError(f"the models cannot merge: {'; '.join(pairs)}")
        with other.locked():
            summary = other.learner.summary()
            n_samples = other.n_samples
        if not self.started:
            self.start(Features(other.features.width, other.features.names))
        elif (order := _order(self.features, other.features)) is not None:
            summary = summary.with_columns(ColumnChange(order))
        self.learner.merge(summary, n_samples)

    def _identity(self, features: Features) -> dict[str, Any]:
        """What must agree for two summaries to add up."""
        options = self.options
        identity: dict[str, Any] = {"method": "covariance", "half_life": options.half_life}
        if not options.is_exact(self._learner_width(features)):
            identity["method"] = "svd"
            identity |= {"n_components": options.n_components, "standardize": options.standardize}
        if self.kernel:
            identity |= self.kernel.arguments() | {"the order of features": features.names}
        return identity

    # Saving

    def state(self, learned: bool = True) -> State:
        """Shares arrays with the model: stay in `locked()` until it is written."""
        kind = "kernel" if self.kernel else "pca"
        state: State = {"kind": kind, "arguments": self.arguments(), "features": None}
        if self.started or not learned:
            state["features"] = self.features.state()
            state["learner"] = self.learner.state() if learned else projecting_state(self.learner)
            if self.kernel:  # a later numpy may draw other frequencies from the same seed
                state["frequencies"] = self.kernel.frequencies
        return state

    @classmethod
    def restore(cls, state: "stored.Model") -> "Model":
        arguments = state.arguments.values()
        gamma, seed, waves = map(arguments.pop, ("gamma", "seed", "n_random_features"))
        kernel = Kernel(gamma, seed, waves, state.frequencies) if state.kind == "kernel" else None
        model = cls(Options(**arguments), kernel)
        if state.features:
            features = Features(**state.features.values())
            width = model._learner_width(features)
            model._hold(features, _new_learner(model.options, width, state.learner))
        return model


def _new_learner(options: Options, width: int, state: "stored.Learner | None" = None) -> Learner:
    if state and state.summary is None:
        return Projector(options, width, state)
    return (BackgroundLearner if options.background else Learner)(options, width, state)


def _order(mine: Features, theirs: Features) -> Array | None:
    """Where each of my columns is among theirs; None if in the same place."""
    if mine.names and theirs.names and mine.names != theirs.names:
        if odd := set(mine.names) ^ set(theirs.names):
            raise SettingError(
                f"the models cannot merge: only one has {listed(sorted(odd, key=str))}"
            )
        place = {name: index for index, name in enumerate(theirs.names)}
        return np.array([place[name] for name in mine.names])
    if mine.width != theirs.width:
        raise SettingError(f"the models cannot merge: {mine.width} and {theirs.width} features")
    return None
