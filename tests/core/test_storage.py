import gc
import json
import weakref
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streampca import ModelFileError, StreamingPCA
from streampca.core import storage
from tests.oracle import correlated


@pytest.fixture
def saved(tmp_path):
    StreamingPCA(2).fit(correlated(30, 3)).refresh().save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, header=(), **arrays):
    members = dict(np.load(path))
    text = json.dumps(json.loads(members["header"].tobytes()) | dict(header))
    np.savez(path, **members | arrays | {"header": np.frombuffer(text.encode(), np.uint8)})


def test_every_truncation_is_refused(saved):
    data = saved.read_bytes()
    for length in range(0, len(data), 97):
        saved.write_bytes(data[:length])
        with pytest.raises(ModelFileError, match=r"model\.npz: damaged"):
            StreamingPCA.load(saved)


def test_a_flipped_byte_is_refused_or_harmless(saved):
    data, rows = saved.read_bytes(), correlated(5, 3)
    expected, refused = StreamingPCA.load(saved).partial_fit(rows).transform(rows), 0
    for place in range(0, len(data), 11):
        saved.write_bytes(data[:place] + bytes([data[place] ^ 0x55]) + data[place + 1 :])
        try:
            assert_array_equal(StreamingPCA.load(saved).partial_fit(rows).transform(rows), expected)
        except ModelFileError:
            refused += 1
    assert refused > len(data) / 22


def test_a_newer_format(saved):
    rewrite(saved, {"version": 99})
    with pytest.raises(ModelFileError, match=r"version is 99 .* upgrade"):
        StreamingPCA.load(saved)


@pytest.mark.parametrize("scatter", [np.eye(2), np.full((3, 3), np.nan), np.array([print], object)])
def test_impossible_contents_and_pickles(saved, scatter):
    rewrite(saved, **{"model.learner.summary.scatter": scatter})
    with pytest.raises(ModelFileError, match="damaged"):
        StreamingPCA.load(saved)


def test_a_zip_bomb(saved):
    with zipfile.ZipFile(saved, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding.npy", bytes(100_000_000))
    with pytest.raises(ModelFileError, match="too large"):
        StreamingPCA.load(saved)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        StreamingPCA().save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_a_window_saves_no_expired_row(tmp_path):
    pca = StreamingPCA(1, window=4)
    pca.transform_then_learn([[123456.789], [0], [1], [0], [1]])
    pca.save(tmp_path / "model")
    assert (
        max(np.abs(a).max() for n, a in np.load(tmp_path / "model").items() if n != "header") <= 1
    )


def test_written_arrays_are_freed_without_the_garbage_collector():
    state = {"inner": {"values": np.ones(3)}}
    values = weakref.ref(state["inner"]["values"])
    gc.disable()
    try:
        storage.dumps(state)
        del state
        assert values() is None
    finally:
        gc.enable()
