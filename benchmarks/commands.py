"""The commands on files, as whole processes: `python benchmarks/commands.py [SECTION...]`."""

import re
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
    path = Path(SCRATCH.name, f"input.{kind}")
    block, times = (correlated(min(rows, BLOCK), width) * 100).round(4), max(rows // BLOCK, 1)
    frame = pl.DataFrame(block, [f"f{i}" for i in range(width)], orient="row")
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
    output.unlink(missing_ok=True)
    arguments = {
        "fit": ["fit", path, "-k", k, "--save", model],
        "transform": ["transform", path, "--model", model, "-o", output],
        "run": ["run", path, output, "-k", k],
        "run as seldom": ["run", path, output, "-k", k, "--refresh-every", 10_000],
    }
    return process("-m", "streampca", *arguments[job])


def compare(title: str, *inputs: tuple[str, int, int]) -> None:
    jobs = "fit", "transform", "run", "run as seldom"
    table(title, "Format", "Rows", "MB", *jobs, "fit, of a bare read", "Peak MB", "The peer's")
    for kind, rows, width in inputs:
        path, repeats = make(kind, rows, width), range(3 if rows < BLOCK else 1)
        mine = [min(ours(job, path, min(10, width)) for _ in repeats) for job in jobs]
        peers = [
            min(process(PEER, job, path, path.with_stem("peer")) for _ in repeats)
            for job in (*jobs[:3], "read")
        ]
        pairs = zip(mine, [*peers[:3], peers[2]], strict=True)
        row(
            kind,
            f"{rows:,} x {width}",
            f"{path.stat().st_size / 1e6:,.0f}",
            *(f"{peer.seconds / used.seconds:.1f}x ({used.seconds:.1f} s)" for used, peer in pairs),
            f"{peers[3].seconds / mine[0].seconds:.0%}",
            *(f"{max(used.megabytes for used in side):.0f}" for side in (mine, peers[:3])),
        )
        path.unlink()


def formats() -> None:
    sizes = {"csv": 1_000_000, "jsonl": 200_000, "parquet": 3_000_000, "npy": 2_000_000}
    compare("Against IncrementalPCA and glue", *((kind, rows, 50) for kind, rows in sizes.items()))


def shapes() -> None:
    narrow = ("csv", 150, 4), ("jsonl", 2000, 3), ("csv", 2_000_000, 3), ("parquet", 500_000, 11)
    compare("Other shapes", *narrow, ("npy", 100_000, 384), ("parquet", 100_000, 700))


def untidy() -> None:
    table("Untidy text, 500,000 x 30", "Form", "fit, of a clean file's speed")
    forms = {
        "csv": {
            "Every cell quoted": (r"[^,\n]+", r'"\g<0>"'),
            "Aligned with blanks": (",", "  "),
            "NA for 2% of values": (r",[^,\n]*[27]3(?=,)", ",NA"),
            "1% of lines cut short": (r",[^,\n]*73\n", "\n"),
            "A two-line cell in each row": (r"\n", ',"a\nb"\n'),
        },
        "jsonl": {
            "null for 2% of values": (r":[^,\n]*[27]3(?=,)", ":null"),
            "NaN for 2% of values": (r":[^,\n]*[27]3(?=,)", ":NaN"),
            "1% of lines cut short": (r"73}\n", "\n"),
        },
    }
    for kind, changes in forms.items():
        path = make(kind, 500_000, 30)
        text, clean = path.read_text(), min(ours("fit", path) for _ in range(2))
        for name, change in changes.items():
            path.write_text(re.sub(*change, text))
            row(f"{kind}: {name}", f"{clean.seconds / ours('fit', path).seconds:.0%}")
        path.unlink()


def small() -> None:
    table("The other commands", "Command", "Seconds", "Against importing IncrementalPCA")
    ours("fit", make("csv", 1000, 200))
    model = Path(SCRATCH.name, "model.npz")
    peer = min(process("-c", "import sklearn.decomposition") for _ in range(3))
    merge = "merge", model, model, "--save", model.with_stem("merged")
    for arguments in (["--help"], ["inspect", model], merge, ["demo"]):
        seconds = min(process("-m", "streampca", *arguments) for _ in range(3)).seconds
        row(arguments[0], f"{seconds:.2f}", f"{peer.seconds / seconds:.1f}x")


def memory() -> None:
    table("Ten times the rows, at 50 columns", "Format", "Rows", "fit", "run")
    for kind in ("csv", "parquet"):
        for rows in (1_000_000, 10_000_000):
            path = make(kind, rows, 50)
            used = (ours(job, path) for job in ("fit", "run"))
            row(kind, f"{rows:,}", *(f"{u.seconds:.1f} s, {u.megabytes:.0f} MB" for u in used))
            path.unlink()


if __name__ == "__main__":
    main([formats, shapes], once=[untidy, small, memory])
