"""The commands on files, as whole processes: `python benchmarks/commands.py [SECTION...]`."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import Usage, correlated, main, process, row, table
from pyarrow import parquet

PEER = Path(__file__).with_name("file_peer.py")
SCRATCH = tempfile.TemporaryDirectory(prefix="streampca-")
BLOCK = 100_000


def make(kind: str, rows: int, width: int) -> Path:
    """One block of four-decimal readings, repeated."""
    path, block = (
        Path(SCRATCH.name, f"input.{kind}"),
        (correlated(min(rows, BLOCK), width) * 100).round(4),
    )
    frame, times = (
        pl.DataFrame(block, [f"f{i}" for i in range(width)], orient="row"),
        max(rows // BLOCK, 1),
    )
    if kind == "npy":
        np.save(path, np.tile(block, (times, 1)))
    elif kind == "parquet":
        with parquet.ParquetWriter(path, frame.to_arrow().schema) as writer:
            for _ in range(times):
                writer.write_table(frame.to_arrow())
    else:
        text = (
            frame.write_csv(include_header=False) if kind == "csv" else frame.write_ndjson()
        ).encode()
        with path.open("wb") as file:
            file.writelines(
                [",".join(frame.columns).encode() + b"\n"] * (kind == "csv") + [text] * times
            )
    return path


def ours(job: str, path: Path, k: int = 10) -> Usage:
    model, output = Path(SCRATCH.name, "model.npz"), path.with_stem("output")
    flags = {
        "fit": ["-k", k, "--save", model],
        "transform": ["--model", model, "-o", output],
        "run": [output, "-k", k],
    }
    return process("-m", "streampca", job, path, *flags[job])


def compare(kind: str, rows: int, width: int, jobs: tuple[str, ...]) -> None:
    path, cells, memory = make(kind, rows, width), [], 0.0
    for job in jobs:
        repeats = range(3 if rows < BLOCK else 1)
        mine = min(ours(job, path, min(10, width)) for _ in repeats)
        peer = min(process(PEER, job, path, path.with_stem("output")) for _ in repeats)
        cells.append(f"{peer.seconds / mine.seconds:.1f}x ({mine.seconds:.1f} s)")
        memory = max(memory, mine.megabytes)
    row(kind, f"{rows:,} x {width}", f"{path.stat().st_size / 1e6:,.0f}", *cells, f"{memory:.0f}")
    path.unlink()


def formats() -> None:
    table(
        "Against IncrementalPCA and glue",
        "Format",
        "Rows",
        "MB",
        "fit",
        "transform",
        "run",
        "Peak MB",
    )
    for kind, rows in (
        ("csv", 1_000_000),
        ("jsonl", 400_000),
        ("parquet", 3_000_000),
        ("npy", 2_000_000),
    ):
        compare(kind, rows, 50, ("fit", "transform", "run"))


def shapes() -> None:
    table("Other shapes", "Format", "Rows", "MB", "fit", "transform", "run", "Peak MB")
    for kind, rows, width in (("csv", 150, 4), ("csv", 2_000_000, 3), ("parquet", 100_000, 700)):
        compare(kind, rows, width, ("fit", "transform", "run"))
    print(f"\n--help: {min(process('-m', 'streampca', '--help') for _ in range(5)).seconds:.2f} s")


def memory() -> None:
    table("Peak MB at 50 columns", "Format", "Rows", "fit", "run")
    for kind in ("csv", "parquet"):
        for rows in (1_000_000, 10_000_000):
            path = make(kind, rows, 50)
            row(kind, f"{rows:,}", *(f"{ours(job, path).megabytes:.0f}" for job in ("fit", "run")))
            path.unlink()


if __name__ == "__main__":
    main({section.__name__: section for section in (formats, shapes, memory)})
