"""Rows as applications hold them: in batches, on disk, and as a column of vectors."""

import tracemalloc

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zarr
from numpy.testing import assert_allclose
from pyarrow.dataset import dataset
from scipy import sparse

from streampca import DataError, Monitor, StreamingPCA
from tests.oracle import Batch, assert_is_pca, assert_same, correlated

ROWS = correlated(2500, 4).astype(np.float32)
PARTS = np.array_split(ROWS, 7)
FRAME = pd.DataFrame(ROWS, columns=list("abcd"))
FIXED = pa.FixedSizeListArray.from_arrays(ROWS.ravel(), 4)
LISTS = FIXED.cast(pa.list_(pa.float32()))


def reader(table):
    return pa.RecordBatchReader.from_batches(table.schema, table.to_batches(300))


def refilled():
    buffer = np.empty(4, np.float32)
    for row in ROWS:
        buffer[:] = row
        yield buffer


FORMS = {
    "a list of arrays": lambda: PARTS,
    "a generator": lambda: (part for part in [ROWS[:0], *PARTS]),
    "nested lists": lambda: [[], *(part.tolist() for part in PARTS)],
    "sparse batches": lambda: map(sparse.csr_array, PARTS),
    "frames": lambda: (FRAME[start : start + 999] for start in (0, 999, 1998)),
    "single rows in one buffer": refilled,
    "single dicts": lambda: iter(FRAME.to_dict("records")),
    "an Arrow reader": lambda: reader(pa.table(FRAME)),
    "an Arrow reader of vectors": lambda: reader(pa.table({"v": FIXED})),
    "an Arrow batch": lambda: pa.record_batch(FRAME),
    "a lazy frame's batches": lambda: pl.LazyFrame(ROWS).collect_batches(chunk_size=999),
    "pandas, arrays": lambda: pd.Series(list(ROWS)),
    "pandas, lists": lambda: pd.Series(ROWS.tolist()),
    "pandas, values": lambda: pd.Series(list(ROWS)).to_numpy(),
    "pandas, Arrow": lambda: pd.Series(LISTS, dtype=pd.ArrowDtype(LISTS.type)),
    "pandas, a frame": lambda: pd.DataFrame({"v": list(ROWS)}),
    "pandas, mixed": lambda: pd.DataFrame({"a": ROWS[:, 0], "v": list(ROWS[:, 1:])}),
    "polars, array": lambda: pl.Series(ROWS),
    "polars, list": lambda: pl.Series(LISTS),
    "polars, mixed": lambda: pl.DataFrame({"v": ROWS[:, :3], "d": ROWS[:, 3]}),
    "Arrow, sliced": lambda: pa.concat_arrays([FIXED[:9], FIXED])[9:],
    "Arrow, chunked": lambda: pa.chunked_array([LISTS[:70], LISTS[70:]]),
    "batches of vectors": lambda: [FIXED[:70], FIXED[70:]],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_batch_pca(form):
    make = FORMS[form]
    pca = StreamingPCA(2).fit(make())
    assert_is_pca(pca, Batch(ROWS))
    scores = pca.transform(make())
    scores = np.asarray(scores.to_pandas() if isinstance(scores, pa.RecordBatch) else scores)
    assert_allclose(scores, pca.transform(ROWS), atol=1e-5)
    assert_is_pca(pca.partial_fit(make()), Batch(np.vstack([ROWS, ROWS])))


@pytest.mark.parametrize("options", [{"half_life": 300}, {"window": 900}, {"method": "svd"}])
def test_weights_and_forgetting_run_through_the_batches(options):
    weights = np.linspace(0, 2, len(ROWS))
    pca = StreamingPCA(2, **options).fit(iter(PARTS), sample_weight=weights)
    assert_same(pca, StreamingPCA(2, **options).fit(ROWS, sample_weight=weights))


@pytest.mark.parametrize("store", ["memmap", "h5py", "zarr"])
def test_an_array_on_disk_is_read_by_slices(store, tmp_path):
    rows = np.tile(correlated(5000, 64).astype(np.float16), (40, 1))
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        if store == "memmap":
            np.save(tmp_path / "rows.npy", rows)
            array = np.load(tmp_path / "rows.npy", mmap_mode="r")
        elif store == "h5py":
            array = file.create_dataset("rows", data=rows, chunks=(3000, 64))
        else:
            array = zarr.create_array(tmp_path / "rows", data=rows, chunks=(3000, 64))
        tracemalloc.start()
        pca = StreamingPCA(3, ddof=0).fit(array)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        scores = pca.transform(array)
    assert peak < 0.7 * rows.nbytes
    assert_is_pca(pca, Batch(rows[:5000], ddof=0))
    assert scores.dtype == np.float32
    assert_allclose(scores[-5000:], pca.transform(rows[:5000].astype(float)), atol=1e-4)


def test_half_precision_gives_float32():
    half = ROWS.astype(np.float16)
    pca = StreamingPCA(2).fit(half)
    vectors = pa.FixedSizeListArray.from_arrays(half.ravel(), 4)
    for rows in (half, vectors, pd.DataFrame(half), pl.DataFrame(half), pl.Series(vectors)):
        assert np.asarray(pca.transform(rows)).dtype == np.float32
    assert pca.transform_one(half[0]).dtype == pca.transform_then_learn(half).dtype == np.float32


def test_a_vector_column_is_found_by_name():
    frame = pl.DataFrame({"v": ROWS})
    pca = StreamingPCA(2).fit(frame)
    assert pca.feature_names_in_.tolist() == ["v[0]", "v[1]", "v[2]", "v[3]"]
    with pytest.warns(UserWarning, match="left out.*'text'$"):
        scores = pca.transform(frame.select(pl.lit("a").alias("text"), "v"))
    assert_allclose(scores, pca.transform(ROWS), atol=1e-6)
    assert_allclose(StreamingPCA(2).fit(ROWS).transform(frame), scores, atol=1e-6)
    assert not Monitor().fit(frame).score(frame["v"]).alarm.all()


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_a_null_is_a_hole_and_a_short_vector_is_refused(column):
    pca = StreamingPCA(1).fit(ROWS[:, :2])
    scores = pca.transform(column([None, [1.0, None], [1.0, 2.0]]))
    assert_allclose(scores, pca.transform([[None, None], [1, None], [1, 2]]))
    with pytest.raises(DataError, match="row 2 has 1 values, not 2"):
        pca.transform(column([None, [1.0, 2.0], [1.0]]))


def broken():
    yield ROWS
    raise OSError("the source failed")


@pytest.mark.parametrize("options", [{}, {"window": 99}, {"method": "svd"}, {"background": True}])
@pytest.mark.parametrize("started", [False, True])
def test_a_refusal_part_way_changes_nothing(options, started):
    pca, twin = (StreamingPCA(2, **options) for _ in range(2))
    if started:
        pca.partial_fit(ROWS[:50])
        twin.partial_fit(ROWS[:50])
    with pytest.raises(DataError, match="batch 1: row 0, feature 3: inf"):
        pca.partial_fit(iter([ROWS, [[0, 0, 0, np.inf]]]))
    with pytest.raises(OSError, match="the source failed"):
        pca.partial_fit(broken())
    for count in (2499, 2501):
        with pytest.raises(DataError, match="sample_weight"):
            pca.partial_fit(PARTS, sample_weight=np.ones(count))
    assert pca.n_samples_seen_ == twin.n_samples_seen_
    assert_same(pca.partial_fit(ROWS[50:80]), twin.partial_fit(ROWS[50:80]))


def test_a_refusal_in_a_slice_names_the_row_of_the_whole():
    rows = np.ones((600_000, 4), np.float16)
    rows[555_555, 2] = np.inf
    with pytest.raises(DataError, match="row 555555, feature 2"):
        StreamingPCA(2).fit(rows)


@pytest.mark.parametrize(
    ("verb", "rows", "advice"),
    [
        ("fit", "rows.csv", "read the file first"),
        ("fit", {"a": 1}, "learn_one"),
        ("fit", {"a": [1, 2]}, "make a frame"),
        ("fit", np.ones((2, 3, 4)), "reshape"),
        ("fit", ["some", "texts"], "made into vectors"),
        ("fit", pd.Series([1.0, 2.0]), "single feature"),
        ("fit", pl.LazyFrame(ROWS), "collect_batches"),
        ("fit", pd.DataFrame({"text": "a", "v": list(ROWS)}), r"'text'.*pass frame\['v'\]"),
        ("fit", [{"id": 1, "v": [1, 2]}], "the vectors themselves"),
        ("fit", dataset(pa.table(FRAME)), "its to_batches"),
        ("fit", iter([]), "no rows"),
        ("fit", None, "pass an array"),
        ("fit_transform", iter(PARTS), "call fit, then transform"),
        ("fit_transform", reader(pa.table(FRAME)), "call fit, then transform"),
        ("transform_then_learn", iter(PARTS), "each in turn"),
        ("transform_then_learn", [ROWS, ROWS], "each in turn"),
    ],
)
def test_the_advice_fits_the_input(verb, rows, advice):
    with pytest.raises(DataError, match=advice):
        getattr(StreamingPCA(2), verb)(rows)
