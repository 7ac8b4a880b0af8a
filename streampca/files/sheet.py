"""Reads a workbook's first sheet as lines of CSV, in which the table is found as usual."""

import polars as pl

from streampca.core.errors import DataError

SEPARATOR = ";"


def as_csv(path: str) -> bytes:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        text, exact = (
            book.load_sheet(0, header_row=None, skip_rows=0, dtypes=kind).to_polars()
            for kind in ("string", "float")
        )
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        cause = str(error).splitlines()[0]
        raise DataError(f"it is damaged, or not a workbook: {cause}") from None
    columns = []
    for cells, numbers in zip(text, exact, strict=True):
        # As text, a number has been rounded to nine decimals.
        is_rounded = (cells.cast(pl.Float64, strict=False) != numbers).fill_null(False)
        columns.append(numbers.cast(pl.String).zip_with(is_rounded, cells))
    return pl.DataFrame(columns).write_csv(include_header=False, separator=SEPARATOR).encode()
