"""Series, keys and backtests, as whole processes: `python benchmarks/telemetry.py [SECTION...]`."""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from harness import correlated, main, process, row, table

PEER = Path(__file__).with_name("telemetry_peer.py")
SCRATCH = tempfile.TemporaryDirectory(prefix="streampca-")
OUTPUT = Path(SCRATCH.name, "output.csv")
EPOCH = 1_790_000_000
MONTH_MINUTES = 30 * 1440
PAIRS = 3


def wide(rows: int, width: int, seconds: int, keys: int = 1) -> pl.DataFrame:
    """Each of `keys` hosts sends a row every so many `seconds`."""
    values = (correlated(rows * keys, width) * 100).round(3)
    frame = pl.DataFrame(values, [f"sensor_{i}" for i in range(width)], orient="row")
    labels = {"time": EPOCH + seconds * np.arange(rows).repeat(keys)}
    if keys > 1:
        labels["host"] = np.tile([f"host-{i}" for i in range(keys)], rows)
    return frame.with_columns(**labels)


def long(rows: int, width: int, seconds: int, kind: str) -> Path:
    frame = wide(rows, width, seconds).unpivot(index="time", variable_name="sensor")
    path = Path(SCRATCH.name, f"long.{kind}")
    frame = frame.sort("time", maintain_order=True)
    frame.write_csv(path) if kind == "csv" else frame.write_ndjson(path)
    return path


def series() -> None:
    columns = "Format", "Rows x sensors", "Records a second", "Against polars", "Against pandas"
    table("One sensor a record", *columns, "Peak MB", "polars'")
    sizes = ("csv", 2000, 8), ("csv", 200_000, 25), ("csv", 20_000, 200), ("jsonl", 80_000, 25)
    for kind, rows, width in sizes:
        path = long(rows, width, 1, kind)
        ours = "-m", "streampca", "run", path, OUTPUT, "--series", "sensor", "-k", min(10, width)
        jobs = ours, (PEER, "polars", path, OUTPUT), (PEER, "pandas", path, OUTPUT)
        rounds = [[process(*job) for job in jobs] for _ in range(PAIRS)]
        row(
            kind,
            f"{rows:,} x {width}",
            f"{rows * width / median(used[0].seconds for used in rounds):,.0f}",
            *(f"{median(u[peer].seconds / u[0].seconds for u in rounds):.2f}x" for peer in (1, 2)),
            *(f"{used.megabytes:.0f}" for used in rounds[0][:2]),
        )


def seconds_a_record(command: list[str], stages: list[list[bytes]]) -> list[float]:
    """Sends each stage's pieces down a pipe, each once the one before has been answered."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    times = []
    with (
        subprocess.Popen([sys.executable, *command], **pipes) as child,
        ThreadPoolExecutor() as pool,
    ):

        def send(piece: bytes) -> None:
            child.stdin.write(piece)
            child.stdin.flush()

        for pieces in stages:
            start = time.perf_counter()
            for piece in pieces:
                pool.submit(send, piece)
                awaited = piece.count(b"\n")
                while awaited:
                    answer = child.stdout.read1(2**20) or sys.exit(f"{command} failed")
                    awaited -= answer.count(b"\n")
            records = sum(piece.count(b"\n") for piece in pieces)
            times.append((time.perf_counter() - start) / records)
    return times


def keys() -> None:
    """The trees' cost for a record does not fall with more keys, so they get a tenth as many."""
    table("1,000 keys of 16 fields", "A batch holds", "µs a record", "HalfSpaceTrees'", "Ratio")

    def stages(count: int) -> list[list[bytes]]:
        frame = wide(1220, 16, 10, count)
        cuts = [[(0, 600)], [(600, 600)], [(start, 2) for start in range(1200, 1220, 2)]]
        return [
            [
                frame.slice(start * count, rows * count).write_ndjson().encode()
                for start, rows in cut
            ]
            for cut in cuts
        ]

    ours = seconds_a_record(["-m", "streampca", "run", "-", "--key", "host"], stages(1000))
    theirs = seconds_a_record([str(PEER), "trees"], stages(100))
    names = "A backlog, in the warm-up", "A backlog", "Two rows a key"
    for name, mine, peer in zip(names, ours, theirs, strict=True):
        row(name, f"{mine * 1e6:.0f}", f"{peer * 1e6:.0f}", f"{peer / mine:.2f}x")


def backtest() -> None:
    table("A backtest of a month at a row a minute", "Fields", "Seconds")
    for width in (8, 19, 38):
        path = Path(SCRATCH.name, "month.csv")
        wide(MONTH_MINUTES, width, 60).write_csv(path)
        runs = [process("-m", "streampca", "backtest", path) for _ in range(PAIRS)]
        row(width, f"{median(used.seconds for used in runs):.1f}")


def memory() -> None:
    table("25 sensors, one a record, every 10 seconds", "Days", "Seconds", "Peak MB")
    for days in (3, 30, 90):
        path = long(days * 8640, 25, 10, "csv")
        used = process("-m", "streampca", "run", path, OUTPUT, "--series", "sensor")
        row(days, f"{used.seconds:.1f}", f"{used.megabytes:.0f}")


if __name__ == "__main__":
    main([series, keys, backtest], [memory])
