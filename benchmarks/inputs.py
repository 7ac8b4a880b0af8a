"""Inputs as applications hold them, and stalls: `python benchmarks/inputs.py [SECTION...]`."""

import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import zarr
from harness import batches, correlated, main, race, row, table
from sklearn.decomposition import IncrementalPCA

from streampca import StreamingPCA

K = 64
BATCH = 1000
PEER_BATCHES = 4
WIDE = 1536


def peer(parts: Iterable[Any]) -> Any:
    """Learns only the first few batches, since each costs it the same."""
    model = IncrementalPCA(K)
    for part in islice(parts, PEER_BATCHES):
        model.partial_fit(part)
    return model.components_


def ways(rows: Any, folder: Path) -> dict[str, tuple[Callable[[], Any], Callable[[], Any]]]:
    """What `fit` is given, and the batches that a loop would make of it for IncrementalPCA."""
    width = rows.shape[1]
    np.save(folder / "rows.npy", rows.astype(np.float16))
    mapped = np.load(folder / "rows.npy", mmap_mode="r")
    hdf = h5py.File(folder / "rows.h5", "w").create_dataset("rows", data=rows)
    chunked = zarr.create_array(folder / "rows.zarr", data=rows, chunks=(BATCH, width))
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), width)
    arrow = pa.table({"embedding": vectors})
    series = pd.Series(list(rows))
    polars = pl.Series(rows)

    def slices(array: Any) -> Iterable[Any]:
        return (array[start : start + BATCH] for start in range(0, len(rows), BATCH))

    def matrix(column: Any) -> Any:
        return column.flatten().to_numpy().reshape(-1, width)

    return {
        "A generator of batches": (lambda: slices(rows), lambda: slices(rows)),
        "A list of batches": (lambda: batches(rows, BATCH), lambda: batches(rows, BATCH)),
        "An Arrow reader": (
            lambda: arrow.to_reader(BATCH),
            lambda: (matrix(batch[0]) for batch in arrow.to_reader(BATCH)),
        ),
        "A float16 memory map": (lambda: mapped, lambda: slices(mapped)),
        "h5py": (lambda: hdf, lambda: slices(hdf)),
        "zarr": (lambda: chunked, lambda: slices(chunked)),
        "A pandas vector column": (lambda: series, lambda: map(np.stack, slices(series.values))),
        "A polars vector column": (lambda: polars, lambda: map(np.asarray, slices(polars))),
        "An Arrow vector column": (lambda: vectors, lambda: map(matrix, slices(vectors))),
    }


def inputs() -> None:
    rows = correlated(20_000, 384).astype(np.float32)
    table("fit, 20,000 rows of 384 columns to 64", "Input", "Rows/s", "IncrementalPCA")
    with tempfile.TemporaryDirectory() as folder:
        for name, (whole, parts) in ways(rows, Path(folder)).items():
            ours, theirs = race(
                lambda: StreamingPCA(K).fit(whole()).components_, lambda: peer(parts()), repeats=2
            )
            theirs *= len(rows) / (PEER_BATCHES * BATCH)
            row(name, f"{len(rows) / ours:,.0f}", f"{theirs / ours:.1f}x")


def sizes() -> None:
    table("Sizes", "What", "MB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.npy")
        np.save(path, np.tile(correlated(2000, 384).astype(np.float16), (100, 1)))
        mapped = np.load(path, mmap_mode="r")
        tracemalloc.start()
        StreamingPCA(K).fit(mapped).refresh()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(f"Allocated to fit a float16 map of {mapped.nbytes / 1e6:.0f} MB", f"{peak / 1e6:.0f}")
        pca = StreamingPCA(K).fit(correlated(500, WIDE)).refresh()
        for learned in (True, False):
            pca.save(path, learned=learned)
            row(f"A file of {WIDE:,} to {K}, {learned=}", f"{path.stat().st_size / 1e6:.2f}")


def stalls() -> None:
    rows = correlated(4000, WIDE).astype(np.float32)
    title = f"transform_one then learn_one, 20,000 rows of {WIDE:,} columns, in ms"
    table(title, "Model", "Median", "p99", "p99.9", "Longest", "Rows/s", "Bases")
    for background, start in [(False, "fitted"), (True, "fitted"), (True, "cold")]:
        pca = StreamingPCA(K, background=background)
        if start == "fitted":
            pca.fit(rows).refresh()
        else:
            pca.learn_one(rows[-1])
        times = []
        for index in range(20_000):
            vector = rows[index % len(rows)]
            began = time.perf_counter()
            pca.transform_one(vector)
            pca.learn_one(vector)
            times.append(time.perf_counter() - began)
        figures = (f"{1000 * value:.2f}" for value in np.percentile(times, [50, 99, 99.9, 100]))
        row(f"{background=}, {start}", *figures, f"{len(times) / sum(times):,.0f}", pca.basis.id)
        pca.refresh()


def gil() -> None:
    table(f"Another thread, during a refresh of {WIDE:,} columns", "Model", "Longest wait, ms")
    rows = correlated(2000, WIDE)
    for options in ({"n_components": 64}, {"n_components": 128}, {}, {"solver": "svd"}):
        thread = threading.Thread(target=StreamingPCA(**options).fit(rows).refresh)
        StreamingPCA(2).fit(rows[:, :400]).refresh()  # loads scipy
        ticks = [time.perf_counter()]
        thread.start()
        while thread.is_alive():
            time.sleep(0.001)
            ticks.append(time.perf_counter())
        row(repr(StreamingPCA(**options)), f"{1000 * np.diff(ticks).max():.0f}")


if __name__ == "__main__":
    main(both=[inputs], once=[sizes, stalls, gil])
