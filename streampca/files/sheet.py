"""Reads a workbook's sheet as lines of CSV, in which the table is found as usual."""

import logging

import fastexcel
import polars as pl

from streampca.core.errors import DataError

log = logging.getLogger("streampca")

SEPARATOR = ";"


def as_csv(path: str) -> bytes:
    """The first sheet that holds a number."""
    try:
        book = fastexcel.read_excel(path)
        for name in book.sheet_names:
            text = _cells(book, name, "string")
            if any(cells.cast(pl.Float64, strict=False).count() for cells in text):
                if len(book.sheet_names) > 1:
                    log.info(f"reading the sheet {name!r}, of {len(book.sheet_names)} in {path}")
                return _lines(text, _cells(book, name, "float"))
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        cause = str(error).splitlines()[0]
        raise DataError(f"it is damaged, or not a workbook: {cause}") from None
    raise DataError("none of its sheets holds a number")


def _cells(book: fastexcel.ExcelReader, sheet: str, kind: fastexcel.DType) -> pl.DataFrame:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()


def _lines(text: pl.DataFrame, exact: pl.DataFrame) -> bytes:
    columns = []
    for cells, numbers in zip(text, exact, strict=True):
        # As text, a number has been rounded to nine decimals.
        is_rounded = (cells.cast(pl.Float64, strict=False) != numbers).fill_null(False)
        columns.append(numbers.cast(pl.String).zip_with(is_rounded, cells))
    return pl.DataFrame(columns).write_csv(include_header=False, separator=SEPARATOR).encode()
