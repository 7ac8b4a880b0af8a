"""A column of text that repeats, such as the key of each row."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streampca.core.rows import Array


class Labels(NamedTuple):
    """A value for each row, stored once however often it repeats."""

    codes: Array  # (n,) indices into `values`
    values: Sequence[Any]

    @classmethod
    def of(cls, items: Sequence[Hashable]) -> "Labels":
        codes = {item: code for code, item in enumerate(dict.fromkeys(items))}
        return cls(np.fromiter(map(codes.__getitem__, items), np.intp, len(items)), list(codes))

    @classmethod
    def joined(cls, parts: Sequence["Labels"], separator: str) -> "Labels":
        """One text from the parts that a row has, or None if it has none."""
        whole = parts[0]
        for part in parts[1:]:
            pairs, codes = np.unique(
                whole.codes * len(part.values) + part.codes, return_inverse=True
            )
            texts = (
                [whole.values[first], part.values[second]]
                for first, second in zip(*np.divmod(pairs, len(part.values)), strict=True)
            )
            whole = cls(codes, [separator.join(filter(None, pair)) or None for pair in texts])
        return whole.mapped(lambda text: text or None)

    def mapped(self, convert: Callable[[Any], Hashable]) -> "Labels":
        """Each value converted. Those that become equal are then one value."""
        converted = Labels.of(list(map(convert, self.values)))
        return Labels(converted.codes[self.codes], converted.values)

    def tolist(self) -> list[Any]:
        return list(map(self.values.__getitem__, self.codes.tolist()))

    def take(self, rows: slice | Array) -> "Labels":
        return Labels(self.codes[rows], self.values)

    def groups(self) -> Iterator[tuple[Any, Array]]:
        """Each value with its rows, in the order in which the values first occur."""
        order = self.codes.argsort(kind="stable")
        parts = (
            np.split(order, np.flatnonzero(np.diff(self.codes[order])) + 1) if len(order) else []
        )
        for rows in sorted(parts, key=lambda rows: rows[0]):
            yield self.values[self.codes[rows[0]]], rows
