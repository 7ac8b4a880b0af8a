"""Numbers as people write them: 1234.5, 1234,5, 1,234.5, 1.234,5, 1 234,5.

Most say for themselves which mark is the decimal one. For the rest, such as 1,234, the file's other
numbers decide, or `--decimal` does. A column may keep a unit beside each: 10.4 ms, 19%, $5.
"""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import polars as pl

from streampca.core.rows import Array
from streampca.pipeline.selection import STATUSES

SPACES = "[ \u00a0\u202f'\u2019]"
_EXPONENT = r"([eE][-+]?[0-9]+)?"


def _grouped(mark: str, decimal: str) -> str:
    return rf"[-+]?[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+({decimal}[0-9]*)?"


POINT = rf"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
COMMA = rf"[-+]?[0-9]*,[0-9]+{_EXPONENT}"
POINT_GROUPED, COMMA_GROUPED = _grouped(",", r"\."), _grouped(r"\.", ",")
SPACE_GROUPED = _grouped(SPACES, "[.,]")
_ANY = re.compile(f"{POINT}|{COMMA}|{POINT_GROUPED}|{COMMA_GROUPED}|{SPACE_GROUPED}")
_EITHER = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
ACCOUNTING = r"^(?:\(([0-9].*)\)|([0-9].*)-)$"  # (12.5) and 12.5- are negative
CURRENCY = "[$\u00a3\u00a5\u20ac]"
SYMBOL = r"[^\W\d_]{1,6}[23]?"
UNIT = (
    rf"{CURRENCY}|[%\u2030]\w*|\u00b0 ?[CFK]?|[\u2103\u2109]"
    rf"|{SYMBOL}(?:[/\u00b7]{SYMBOL}){{0,2}}(?:\(\w\))?"
)
AMOUNT = r"[-+\u2212.,\d](?:[\d.,eE+\s-]*\d)?"
WITH_UNIT = re.compile(rf"[-+]?({CURRENCY})\s?({AMOUNT})|({AMOUNT})\s?({UNIT})")
AMBIGUOUS = "could have a decimal comma or a thousands one: give --decimal , or --decimal ."


def looks_numeric(cell: str) -> bool:
    return bool(_ANY.fullmatch(cell.strip().strip("()-\u2212")))


def unit_of(cell: str) -> str | None:
    """The unit or currency sign of a cell that is a number with one."""
    found = WITH_UNIT.fullmatch(cell.strip()) if len(cell) < 50 else None
    return found[1] or found[4] if found and looks_numeric(found[2] or found[3]) else None


def usual_unit(cells: pl.Series) -> str | None:
    """The unit that nearly all of these cells have, if there is one."""
    units = Counter(map(unit_of, cells.gather_every(len(cells) // 50 + 1)))
    for unit, count in units.most_common(1):
        # Codes such as 12A and 14B have letters that vary, while a few cells may be faulty.
        if count >= 0.9 * (units.total() - units[None]):
            return unit
    return None


def without_unit(cells: pl.Series, unit: str) -> pl.Series:
    """The cells less that unit. One with another unit stays as it is, and so is no number."""
    sign = pl.escape_regex(unit)
    bare = cells.str.replace(rf"([0-9])\s?{sign}\s*$", "${1}")
    return bare.str.replace(rf"{sign}\s?", "") if re.fullmatch(CURRENCY, unit) else bare


def roughly(cell: str) -> float:
    """The size of a cell's number, before its column's marks are known; 0 if it has none."""
    found = re.search(POINT, cell.replace(",", "."))
    return min(max(float(found[0]), -1e100), 1e100) if found else 0.0


def is_ambiguous(cell: str) -> bool:
    return "," in cell and bool(_EITHER.fullmatch(cell.strip()))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the unambiguous cells use, if any does."""
    points = commas = 0
    for cell in map(str.strip, cells):
        if not _EITHER.fullmatch(cell) and ("." in cell or "," in cell) and _ANY.fullmatch(cell):
            last = cell[max(cell.rfind("."), cell.rfind(","))]
            if cell.count(last) == 1:
                points, commas = points + (last == "."), commas + (last == ",")
    return None if points == commas == 0 else "," if commas > points else "."


def convert(cells: pl.Series, decimal: str | None, missing: set[str]) -> tuple[Array, Array]:
    """Text to floats with NaN for a hole, and a mask of the cells that are neither."""
    values = cells.cast(pl.Float64, strict=False)
    odd = values.is_null() & cells.is_not_null()
    if decimal == ",":
        odd |= cells.str.contains(".", literal=True).fill_null(False)
    numbers, bad = values.to_numpy(writable=True), np.zeros(len(cells), bool)
    if odd.any():
        text = pl.col("text").str.normalize("NFKC").str.strip_chars()
        text = text.str.replace("\u2212", "-", literal=True).str.replace(ACCOUNTING, "-${1}${2}")
        found = (
            pl.DataFrame({"text": cells.filter(odd)})
            .select(text)
            .select(
                number=_plain(decimal).cast(pl.Float64, strict=False),
                missing=pl.col("text").str.to_lowercase().is_in(list(missing | STATUSES)),
            )
        )
        places = odd.arg_true().to_numpy()
        numbers[places] = found["number"].to_numpy()
        bad[places] = (found["number"].is_null() & ~found["missing"]).to_numpy()
    return numbers, bad


def _plain(decimal: str | None) -> pl.Expr:
    """The text, respelled with a decimal point and no grouping."""
    text = pl.col("text")

    def fits(pattern: str) -> pl.Expr:
        return text.str.contains(f"^({pattern})$")

    with_comma = text.str.replace_all(rf"\.|{SPACES}", "").str.replace(",", ".", literal=True)
    has_comma = text.str.contains(",", literal=True)
    return (
        pl.when(fits(_EITHER.pattern) & has_comma)
        .then({",": with_comma, ".": text.str.replace(",", "", literal=True), None: None}[decimal])
        .when(fits(COMMA) | (fits(COMMA_GROUPED) & (has_comma | (decimal == ","))))
        .then(with_comma)
        .when(fits(SPACE_GROUPED))
        .then(text.str.replace_all(SPACES, "").str.replace(",", ".", literal=True))
        .when(fits(POINT_GROUPED))
        .then(text.str.replace_all(",", "", literal=True))
        .otherwise(text)
    )
