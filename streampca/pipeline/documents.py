"""The careful reading of one JSON record: any shape, and a reason for whatever is wrong.

A value is named by its path: `a`, `a.b`, `a[0]`. A record that is an array has `x0`, `x1`...
"""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from streampca.core.errors import DataError
from streampca.core.rows import refusal
from streampca.pipeline.census import FAIR_SHARE, Census, Field
from streampca.pipeline.selection import STATUSES, Selection, as_number, unnamed

MAX_DEPTH = 32
MAX_PATH = 1000
CENSUS_BYTES = 2**18
FEWEST_COUNTED = 50
TOP_KEY = re.compile(r"[^.\[]*")
INDEX = re.compile(r"(?<=\[)\d+(?=\]$)|(?<=^x)\d+$")


_outline = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw])


def parse(value: bytes) -> dict[str, Any] | list[Any]:
    """By the standard library, which also takes the NaN and byte-order marks that people send."""
    try:
        document = json.loads(value)
    except RecursionError:
        raise DataError(f"nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise DataError(f"not JSON: {error}") from None
    if not isinstance(document, dict | list):
        raise DataError("not a JSON object or array")
    check_depth(document)
    return document


def check_depth(value: Any, above: int = 0) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1 - above):
        holders = [item for item in level if type(item) is dict or type(item) is list]
        if not holders:
            return
        level = [
            child for item in holders for child in (item.values() if type(item) is dict else item)
        ]
    raise DataError(f"nested more than {MAX_DEPTH} deep")


def join(prefix: str, key: str) -> str:
    if len(prefix) + len(key) > MAX_PATH:
        raise DataError(f"a field's path is longer than {MAX_PATH} characters")
    return f"{prefix}.{key}" if prefix else key


def leaves(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        path = join(prefix, key)
        if type(value) is dict:
            yield from leaves(value, path)
        elif type(value) is list and not any(type(item) in (dict, list) for item in value):
            yield from ((f"{path}[{index}]", item) for index, item in enumerate(value))
        else:
            yield path, value


def number(value: Any, missing_words: set[str]) -> float | None:
    """NaN for a hole; None for what is no number."""
    if type(value) is float:
        return value
    if type(value) is str:
        word = value.strip().lower()
        return math.nan if word in missing_words or word in STATUSES else as_number(value)
    if type(value) in (int, bool):
        return float(value) if abs(value) < 1e308 else math.inf
    return math.nan if value is None else None


def _only(keys: set[str], value: bytes) -> bool:
    try:
        found = _outline.decode(value)
    except (ValueError, RecursionError):
        return True
    return isinstance(found, list) or all(
        bytes(found[key]) == b"null" for key in found.keys() - keys
    )


def census(values: Sequence[bytes], missing_words: set[str]) -> Census:
    """Past a budget of bytes, only the records with a key that may yet prove rare are read."""
    columns = defaultdict[str, dict[int, Any]](dict)  # each field's values, by record
    counts = Counter[str]()  # for each key at the top level, the records that give it a value
    common: set[str] = set()
    enough = max(FAIR_SHARE * len(values), FEWEST_COUNTED)
    spent = 0
    read = 0
    has_arrays = False
    for place, value in enumerate(values):
        try:
            if read >= FEWEST_COUNTED and spent > CENSUS_BYTES and _only(common, value):
                continue
            document = parse(value)
            if isinstance(document, list):
                has_arrays = True
                document = dict(zip(unnamed(len(document)), document, strict=True))
            found = dict(leaves(document))
            "".join(found).encode()  # a name with half a surrogate pair could never be written
        except (DataError, UnicodeError):
            continue
        spent += len(value)
        read += 1
        counts.update(key for key, item in document.items() if item is not None)
        least = min(enough, max(read, FEWEST_COUNTED))  # a key of every record is common sooner
        common.update(key for key in document.keys() - common if counts[key] >= least)
        for path, leaf in found.items():
            columns[path][place] = leaf
    fields = {}
    for path, column in columns.items():
        # A vector is as long as most are, so that one bad record cannot widen the model.
        if 2 * len(column) >= len(columns.get(INDEX.sub("0", path), ())):
            is_common = path in common or TOP_KEY.findall(path)[0] in common
            in_vector = bool(INDEX.search(path)) and (has_arrays or path.endswith("]"))
            records = read if is_common else len(values)
            fields[path] = _field(path, column, records, in_vector, missing_words)
    return fields


def _field(
    path: str, column: dict[int, Any], records: int, in_vector: bool, missing_words: set[str]
) -> Field:
    numbers: dict[int, float] = {}
    others: dict[int, object] = {}
    for place, leaf in column.items():
        found = leaf if type(leaf) is float else number(leaf, missing_words)
        if found is None or type(leaf) is bool:
            others[place] = leaf
        elif found == found:
            numbers[place] = found
    values = np.array(list(numbers.values()))
    share = len(numbers) / records
    return Field(path, values, np.array(list(numbers)), others, share, in_vector=in_vector)


class Layout:
    """Where each feature lies in a record."""

    def __init__(self, selection: Selection) -> None:
        self.missing_words = selection.missing_words
        self.names = selection.names
        self.columns = {name: column for column, name in enumerate(self.names)}
        self.vectors: dict[str, dict[int, int]] = {}  # by path: the column of each index
        self.branches: set[str] = set()  # objects with a feature somewhere inside
        for name, column in self.columns.items():
            path, _, index = name.removesuffix("]").rpartition("[")
            if name.endswith("]") and index.isdigit():
                self.vectors.setdefault(path, {})[int(index)] = column
            parts = name.split(".")
            self.branches.update(".".join(parts[:count]) for count in range(1, len(parts)))

    def read(self, document: dict[str, Any] | list[Any]) -> tuple[list[float], dict[str, Any]]:
        """The row, and the other fields by path."""
        row, others = [math.nan] * len(self.names), dict[str, Any]()
        if isinstance(document, dict):
            self._read(document, "", row, others)
        elif len(document) != len(row):
            raise DataError(f"it has {len(document)} values and the model has {len(row)} features")
        else:
            row = [self._number(value, column) for column, value in enumerate(document)]
        return row, others

    def _read(
        self, document: dict[str, Any], prefix: str, row: list[float], others: dict[str, Any]
    ) -> None:
        for key, value in document.items():
            path = join(prefix, key)
            if path in self.columns:
                row[self.columns[path]] = self._number(value, self.columns[path])
            elif (path in self.vectors or path in self.branches) and self._is_hole(value):
                continue
            elif path in self.vectors:
                self._read_vector(path, value, row)
            elif path in self.branches and type(value) is dict:
                self._read(value, path, row, others)
            else:
                others[path] = value

    def _read_vector(self, path: str, values: Any, row: list[float]) -> None:
        columns = self.vectors[path]
        length = max(columns) + 1
        whole = len(columns) == length and length > 1  # else the user picked some of its values
        if type(values) is not list or len(values) < length or (whole and len(values) > length):
            found = f"{len(values)} values" if type(values) is list else "no list"
            raise DataError(f"field {path!r} has {found}, and the model takes {length}")
        for index, column in columns.items():
            row[column] = self._number(values[index], column)

    def _is_hole(self, value: Any) -> bool:
        return math.isnan(number(value, self.missing_words) or 0)

    def _number(self, value: Any, column: int) -> float:
        found = number(value, self.missing_words)
        if found is None:
            raise DataError(f"feature {self.names[column]!r}: {refusal(value)}")
        return found
