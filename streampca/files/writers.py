"""Outputs as a table: CSV, TSV, Parquet, or the scores alone as `.npy`."""

import io
import logging
from typing import IO, Any

import msgspec
import numpy as np
import polars as pl

from streampca.core.learner import padded
from streampca.files.numbers import COMMA, POINT
from streampca.monitor.watch import Scores
from streampca.pipeline.batch import Batch
from streampca.pipeline.encode import blamed
from streampca.pipeline.selection import Selection

log = logging.getLogger("streampca")

FORMULA = r"^[=+\-@\t\r]"


def defused(text: pl.Series) -> pl.Series:
    """Text that a spreadsheet would run as a formula gets an apostrophe. A number stays one."""
    risky = text.str.contains(FORMULA) & ~text.str.contains(f"^({POINT}|{COMMA}|-)$")
    return text.zip_with(~risky.fill_null(False), "'" + text) if risky.any() else text


def _text(value: Any) -> str | None:
    return (
        value
        if value is None or type(value) is str
        else msgspec.json.encode(value, enc_hook=str).decode()
    )


class TableWriter:
    """The columns are fixed by the first rows written, so those of a warm-up wait for its end."""

    def __init__(self, file: IO[bytes], kind: str, selection: Selection) -> None:
        self.file, self.kind, self.selection = file, kind, selection
        self.waiting: list[tuple[Batch, Scores]] = []
        self.k = self.count = 0
        self.carried: pl.Schema | None = None
        self.dropped: set[str] = set()
        self.parquet: Any = None

    def write(self, batch: Batch, result: Scores) -> None:
        self.waiting.append((batch, result))
        if not result.warming_up[-1]:
            self._drain()

    def _drain(self) -> None:
        self.k = self.k or max((result.scores.shape[1] for _, result in self.waiting), default=0)
        for batch, result in self.waiting:
            scores = padded([np.empty((0, self.k)), result.scores])
            if self.kind == "npy":
                if not self.count:
                    self._npy_header()
                self.file.write(np.ascontiguousarray(scores).data)
            else:
                self._write_frame(self._frame(batch, result, scores))
            self.count += len(scores)
        self.waiting = []
        self.file.flush()

    def _frame(self, batch: Batch, result: Scores, scores: np.ndarray) -> pl.DataFrame:
        carried, blame = self._carried(batch), blamed(result, self.selection.names)
        outputs = pl.DataFrame(
            scores, [f"pca{index}" for index in range(self.k)], orient="row"
        ).hstack(
            [
                pl.Series(name, getattr(result, name))
                for name in ("model", "t2", "spe", "anomaly", "alarm", "warming_up")
            ]
        )
        causes = pl.Series("blame", dtype=pl.String).extend_constant(None, len(batch))
        outputs = outputs.hstack(
            [causes.scatter(list(blame), list(map(", ".join, blame.values()))) if blame else causes]
        )
        if records := batch.envelopes:
            outputs = outputs.with_columns(
                partition=pl.Series(records.partitions), offset=pl.Series(records.offsets)
            )
        taken = {column.name for column in carried}
        for column in outputs:
            name = column.name
            while name in taken:
                name = f"streampca_{name}"
            carried.append(column.alias(name))
        return pl.DataFrame(carried)

    def _carried(self, batch: Batch) -> list[pl.Series]:
        if isinstance(batch.fields, list):
            return self._from_records(batch)
        frame = pl.DataFrame() if batch.fields is None else batch.fields
        if self.carried is None:
            self.carried = frame.schema
        if extra := set(frame.columns) - set(self.carried) - self.dropped:
            self.dropped |= extra
            log.warning(
                f"{batch.origin} has columns that the output has not: {', '.join(sorted(extra))}"
            )
        return [
            frame[name].cast(kind, strict=False)
            if name in frame.columns
            else pl.Series(name, dtype=kind).extend_constant(None, len(batch))
            for name, kind in self.carried.items()
        ]

    def _from_records(self, batch: Batch) -> list[pl.Series]:
        """Records need not agree, so fields become text, and late ones share a last column."""
        records = [item or {} for item in msgspec.to_builtins(batch.fields)]
        if self.carried is None:
            names = dict.fromkeys(name for record in records[:2000] for name in record)
            self.carried = pl.Schema(dict.fromkeys([*names, "other_fields"], pl.String()))
        *known, last = self.carried
        columns = [
            pl.Series(n, [_text(record.pop(n, None)) for record in records], pl.String)
            for n in known
        ]
        columns.append(pl.Series(last, [_text(record or None) for record in records], pl.String))
        return [column.cast(self.carried[column.name], strict=False) for column in columns]

    def _write_frame(self, frame: pl.DataFrame) -> None:
        if self.kind == "parquet":
            import pyarrow.parquet

            table = frame.to_arrow()
            repeating = [
                field.name for field in table.schema if not pyarrow.types.is_floating(field.type)
            ]
            self.parquet = self.parquet or pyarrow.parquet.ParquetWriter(
                self.file, table.schema, use_dictionary=repeating
            )
            self.parquet.write_table(table)
            return
        columns = []
        for name, column in zip(defused(pl.Series(frame.columns)), frame, strict=True):
            if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
                column = pl.Series([_text(value) for value in column.to_list()], dtype=pl.String)
            if column.dtype in (pl.String, pl.Categorical, pl.Enum):
                column = defused(column.cast(pl.String))
            columns.append(column.alias(name))
        text = io.BytesIO()
        pl.DataFrame(columns).write_csv(
            text, separator="\t" if self.kind == "tsv" else ",", include_header=not self.count
        )
        self.file.write(text.getbuffer())

    def _npy_header(self) -> None:
        """numpy pads it, so that it keeps its length when the count is filled in."""
        header = {"descr": "<f8", "fortran_order": False, "shape": (self.count, self.k)}
        np.lib.format.write_array_header_1_0(self.file, header)

    def finish(self) -> None:
        self._drain()
        if self.kind == "npy":
            self.file.seek(0)
            self._npy_header()
        elif not self.count:
            self._write_frame(pl.DataFrame(schema={"anomaly": pl.Float64}))

    def close(self) -> None:
        if self.parquet:
            self.parquet.close()
