"""A change to what a model learns from: a feature joins, retires, or is read another way."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from streampca.core.columns import ColumnChange

Kind = Literal["join", "retire", "counter", "gauge"]


class Change(NamedTuple):
    """It holds from `row` of a batch on, and rests on no later row."""

    row: int
    name: str
    kind: Kind


@lru_cache(maxsize=1024)
def by_name(old: tuple[str, ...], new: tuple[str, ...]) -> ColumnChange:
    """Finds the `new` columns among the `old`. One that is not there is all holes."""
    place = {name: column for column, name in enumerate(old)}
    return ColumnChange(np.array([place.get(name, -1) for name in new], np.intp), "hole")
