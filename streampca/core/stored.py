"""The keys and types of stored state. Import this only when something is loaded: it needs msgspec.

Each live class writes these keys in `state()`, and takes its struct in `restore`. A key keeps its
name for ever, and a new key has a default, so that older state needs no migration.

An array field declares its shape, and the values that it may hold:

    sketch: Annotated[Array, Shape(None, "d")]
    shift: Annotated[Array | None, Shape(None, "d", holes=True)] = None

None is any length. A name is one length throughout a struct and the structs inside it. Where the
tree has a model, "d" is its learner's width and "inputs" is its count of features. A name that ends
in "?" may also be 0. Values are finite float64 unless the `Shape` says otherwise.
"""

import math
import sys
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_type_hints

import numpy as np

from streampca.core.errors import ModelFileError
from streampca.core.packages import named_if_missing
from streampca.core.rows import Array

with named_if_missing("loading a model"):
    import msgspec

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=sys.maxsize)]
Amount: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
Name: TypeAlias = str | int | float | bool
Lengths: TypeAlias = dict[str, int]


class Shape:
    """What an array field may hold. With `holes`, a value may be NaN."""

    def __init__(
        self, *axes: str | None, least: float = -math.inf, holes: bool = False, dtype: Any = float
    ) -> None:
        self.axes = axes
        self.least = least
        self.holes = holes
        self.dtype = dtype

    def check(self, key: str, values: Array, lengths: Lengths) -> None:
        """Adds to `lengths` those that this array is the first to name."""
        fits = values.ndim == len(self.axes) and np.issubdtype(values.dtype, self.dtype)
        for axis, length in zip(self.axes, values.shape, strict=False):
            if axis:
                names = {axis, axis.removesuffix("?")} if length else {axis}
                fits = fits and all(lengths.setdefault(name, length) == length for name in names)
        if not fits:
            raise ModelFileError(f"damaged: {key} is {values.dtype} of shape {values.shape}")
        impossible = np.isinf(values) if self.holes else ~np.isfinite(values)
        if impossible.any() or (values < self.least).any():
            raise ModelFileError(f"damaged: {key} holds impossible values")


class Stored(msgspec.Struct, forbid_unknown_fields=True, eq=False):
    """A checked part of a stored tree. Only the top of a tree may have keys that it passes over."""

    def values(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    def lengths(self) -> Lengths:
        """The named lengths that this struct fixes for all the arrays inside it."""
        return {}


Kind = TypeVar("Kind", bound=Stored)
Vector: TypeAlias = Annotated[Array, Shape("d")]
Amounts: TypeAlias = Annotated[Array, Shape("d", least=0)]
Square: TypeAlias = Annotated[Array, Shape("d", "d")]


def convert(tree: dict[str, Any], kind: type[Kind]) -> Kind:
    if "fleet" in tree and "fleet" not in kind.__struct_encode_fields__:
        raise ModelFileError("it is a fleet, with a model for each key, where one model is needed")
    known = {key: tree[key] for key in kind.__struct_encode_fields__ if key in tree}
    struct = msgspec.convert(known, kind, str_keys=True, dec_hook=_summary)
    _check(struct, {})
    return struct


def check_width(struct: Stored, width: int) -> None:
    """Checks a tree that has no model of its own against the width of a model's learner."""
    _check(struct, {"d": width})


def _check(struct: Stored, outer: Lengths) -> None:
    lengths = outer | struct.lengths()
    for key, shape in _shapes(type(struct)).items():
        if (values := getattr(struct, key)) is not None:
            shape.check(key, values, lengths)
    for inner in _structs(struct.values()):
        _check(inner, lengths)


@cache
def _shapes(kind: Any) -> dict[str, Shape]:
    hints = get_type_hints(kind, include_extras=True).items()
    notes = ((key, note) for key, hint in hints for note in getattr(hint, "__metadata__", ()))
    return {key: note for key, note in notes if isinstance(note, Shape)}


def _structs(value: object) -> Iterator[Stored]:
    if isinstance(value, Stored):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _structs(item)


class Summary:
    """A `Covariance`, a `LowRank` or a `Window`. With no tag, their keys tell them apart."""

    __slots__ = ()


def _summary(wanted: type, value: Any) -> Any:
    if wanted is not Summary:
        return value  # msgspec goes on to check its type
    kind = Window if "rows" in value else LowRank if "sketch" in value else Covariance
    return msgspec.convert(value, kind)


class Mean(Stored):
    weight: Amount
    origin: Vector
    offset: Vector


class Pairwise(Stored):
    weight: Square
    origin: Vector
    offset: Square
    scatter: Square
    total: Amount | None = None


class Covariance(Stored, Summary):
    mean: Mean
    scatter: Square
    pairwise: Pairwise | None


class LowRank(Stored, Summary):
    mean: Mean
    sketch: Annotated[Array, Shape(None, "d")]
    squares: Amounts
    lost: Amounts
    absent: Annotated[Array | None, Shape("d", least=0)] = None


class Rows(Stored):
    """Either `dense`, or the three arrays of a CSR matrix."""

    dense: Annotated[Array | None, Shape("n", "d", holes=True)] = None
    data: Annotated[Array | None, Shape("values", holes=True)] = None
    indices: Annotated[Array | None, Shape("values", dtype=np.integer)] = None
    indptr: Annotated[Array | None, Shape(None, dtype=np.integer)] = None


class Window(Stored, Summary):
    rows: Rows
    weights: Annotated[Array, Shape("n", least=0)]


class Basis(Stored):
    id: Count
    n_samples: Count
    mean: Mean
    var: Amounts
    scale: Annotated[Array, Shape("d", least=1e-300)]
    components: Annotated[Array, Shape("k", "d")]
    variances: Annotated[Array, Shape("k", least=0)]
    singular_values: Annotated[Array, Shape("k", least=0)]
    total_variance: Amount
    noise_variance: Amount
    error_bound: Amount
    whiten: bool
    rotation: Annotated[Array | None, Shape("k", "k")]
    covariance: Annotated[Array | None, Shape("d", "d")]


class Learner(Stored):
    n_samples: Count
    solved_at: Amount | None
    warm: bool
    stale: bool
    batch: bool
    summary: Summary | None  # None if the model was saved only to project
    basis: Basis | None
    provisional: bool
    anchor: Basis | None

    def __post_init__(self) -> None:
        if self.summary is None and (self.basis is None or self.stale):
            raise ValueError("it has neither a summary nor a current basis")


class Arguments(Stored):
    """`Options` checks the values. The last three are a kernel's."""

    n_components: int | float | None
    method: str
    solver: str
    standardize: bool
    whiten: bool
    ddof: int
    refresh_every: int | None
    warmup: int | None
    half_life: float | None
    window: int | None
    align: str
    center: bool = True
    background: bool = False
    gamma: float | None = None
    seed: int = 0
    n_random_features: int = 0


class Features(Stored):
    width: Count
    names: tuple[Name, ...] | None
    chosen: bool

    def __post_init__(self) -> None:
        if self.names and len(self.names) != self.width:
            raise ValueError(f"{len(self.names)} names for {self.width} features")


class Model(Stored):
    kind: Literal["pca", "kernel"]
    arguments: Arguments
    features: Features | None
    learner: Learner | None = None
    frequencies: Annotated[Array | None, Shape("inputs", "pairs")] = None

    def __post_init__(self) -> None:
        if bool(self.features) != bool(self.learner):
            raise ValueError("it has only one of features and learner")
        if (self.frequencies is not None) != bool(self.learner and self.kind == "kernel"):
            raise ValueError("its frequencies do not suit its kind")

    def lengths(self) -> Lengths:
        inputs = self.features.width if self.features else 0
        waves = self.arguments.n_random_features
        return {"inputs": inputs, "pairs": waves // 2, "d": inputs + waves}


class Saved(Stored, kw_only=True):
    """A model's file."""

    model: Model

    def lengths(self) -> Lengths:
        return self.model.lengths() if self.model else {}
