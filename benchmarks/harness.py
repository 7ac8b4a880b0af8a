"""Shared by the benchmarks: data, timing side by side, and the table."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import psutil

# Long enough for one BLAS pool's idle threads to stop spinning before the other's start.
SETTLE = 0.15

Section = Callable[[], None]


def correlated(rows: int, width: int, *, flat: bool = False, seed: int = 0) -> Any:
    """Rows whose variances fall as 1/i along random axes; or plain noise, the hardest to solve."""
    random = np.random.default_rng(seed)
    if flat:
        return random.standard_normal((rows, width)) + 5
    rank = min(width, 1000)
    axes = np.linalg.qr(random.standard_normal((width, rank)))[0].T
    return random.standard_normal((rows, rank)) / np.sqrt(np.arange(1, rank + 1)) @ axes + 5


def batches(rows: Any, size: int) -> list[Any]:
    return [rows[start : start + size] for start in range(0, rows.shape[0], size)]


def race(*jobs: Callable[[], object], repeats: int = 3) -> list[float]:
    """Each job's median time. The jobs take turns, so a slow spell of the machine hits all."""

    def timed(job: Callable[[], object]) -> float:
        time.sleep(SETTLE)
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    rounds = [list(map(timed, jobs)) for _ in range(repeats)]
    return [median(times) for times in zip(*rounds, strict=True)]


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def main(both: Sequence[Section], once: Sequence[Section] = ()) -> None:
    """Runs the sections named on the command line: with default threads, and `both` with one."""
    single = os.environ.get("OPENBLAS_NUM_THREADS") == "1"
    named = [name for name in sys.argv[1:] if not name.startswith("--")]
    if unknown := set(named) - {section.__name__ for section in [*both, *once]}:
        sys.exit(f"no such section: {', '.join(unknown)}")
    threads = "one thread" if single else "default threads"
    print(f"\n## {threads}, {os.cpu_count()} cores, Python {platform.python_version()}", flush=True)
    for section in both if single else [*both, *once]:
        if section.__name__ in named or not named:
            section()
    if not single and "--default-threads" not in sys.argv:
        one = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
        subprocess.run([sys.executable, *sys.argv], env=os.environ | one, check=True)


class Usage(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


def process(*arguments: object, python: object = sys.executable) -> Usage:
    """Runs Python with these arguments, and measures the whole process."""
    command, start, peak = [*map(str, (python, *arguments))], time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        child = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            # Sampled, since the kernel's own peak starts from the parent's size.
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.005)
        child.returncode = 0
        if ended[1]:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()}")
    return Usage(time.perf_counter() - start, ended[2].ru_utime + ended[2].ru_stime, peak / 1e6)


def in_turn(*jobs: Callable[[], Usage], repeats: int = 3) -> list[Usage]:
    """Each process's median usage, over runs in which they take turns."""
    rounds = [[job() for job in jobs] for _ in range(repeats)]
    return [Usage(*map(median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]
