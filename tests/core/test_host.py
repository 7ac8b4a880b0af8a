"""What the library must not do to the process that it runs in."""

import multiprocessing
import subprocess
import sys
import threading

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca import StreamingPCA
from tests.oracle import Batch, assert_is_pca, correlated

# It runs in a new process, because the commands' tests leave BLAS on one thread in this one.
TWO_MODELS = """
import threading, numpy as np, scipy.linalg
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from streampca import StreamingPCA

def counts():
    return {pool["num_threads"] for pool in threadpool_info()}

def learn(width):
    pca, rows = StreamingPCA(3), np.random.default_rng(0).normal(size=(500, width))
    for _ in range(4):
        pca.partial_fit(rows).refresh()

setter = threading.Thread(target=threadpool_limits, args=[2])
setter.start()
setter.join()
with ThreadPoolExecutor(3) as pool:
    for _ in range(6):
        list(pool.map(learn, [64, 64, 100]))
        assert counts() == {2}, counts()
        with threadpool_limits(1):  # the host's own limits are still obeyed
            assert counts() == {1}, counts()
"""


def test_threads_with_their_own_models_leave_blas_as_it_was():
    subprocess.run([sys.executable, "-c", TWO_MODELS], check=True, timeout=120)


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("width", [8, 64])
def test_a_fork_while_another_thread_learns_gets_a_whole_model(width):
    rows, stop = correlated(5000, width), threading.Event()
    pca = StreamingPCA(2, ddof=0).fit(rows)
    expected = pca.transform(rows[:5])

    def learn():
        while not stop.is_set():
            pca.partial_fit(rows).transform(rows[:5])

    def use():
        assert pca.basis.mean.weight == pca.n_samples_seen_
        assert_allclose(pca.partial_fit(rows).transform(rows[:5]), expected, atol=1e-9)

    thread = threading.Thread(target=learn)
    thread.start()
    try:
        for _ in range(4):
            child = multiprocessing.get_context("fork").Process(target=use)
            child.start()
            child.join(30)
            child.kill()
            assert child.exitcode == 0
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("options", [{}, {"half_life": 500}, {"window": 1900}, {"method": "svd"}])
def test_a_model_mapped_from_a_file_learns_and_leaves_the_file_alone(tmp_path, mode, options):
    rows, path = correlated(3000, 5), tmp_path / "model.joblib"
    joblib.dump(StreamingPCA(2, **options).fit(rows[:2000]).refresh(), path)
    saved = path.read_bytes()
    pca = joblib.load(path, mmap_mode=mode).partial_fit(rows[2000:])
    assert_is_pca(pca, Batch(rows, **{k: v for k, v in options.items() if k != "method"}))
    assert type(pca.transform(rows)) is np.ndarray
    assert path.read_bytes() == saved
