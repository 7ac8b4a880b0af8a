"""When the basis changes, and what readers see meanwhile."""

import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_info

from streampca import NotFittedError, StreamingPCA
from streampca.core.estimator import model_of
from tests.oracle import Batch, assert_close_up_to_sign, assert_is_pca, correlated


def test_each_row_is_projected_on_the_last_refresh_before_it():
    rows = correlated(350, 4)
    scores = StreamingPCA(2, warmup=20, refresh_every=100).transform_then_learn(rows)
    assert_close_up_to_sign(scores[:20], Batch(rows[:20]).scores(rows[:20], 2))
    for start, stop in [(20, 40), (40, 80), (80, 100), (100, 200), (200, 300), (300, 350)]:
        assert_close_up_to_sign(scores[start:stop], Batch(rows[:start]).scores(rows[start:stop], 2))


def test_a_stream_fixes_k_at_warmup_and_batch_verbs_choose_again():
    random = np.random.default_rng(0)
    line, cloud = random.normal(size=(100, 1)) * np.ones(5), 9 * random.normal(size=(3000, 5))
    pca = StreamingPCA(0.95)
    assert pca.transform_then_learn(np.vstack([line, cloud])).shape == (3100, 1)
    assert pca.refresh().n_components_ == 1
    assert pca.partial_fit(cloud).n_components_ == 5
    assert pca.transform_then_learn(line * 1e4).shape == (100, 5)
    assert pca.refresh().n_components_ == 5


def test_provisional_bases_leave_no_mark_on_the_signs():
    rows = correlated(100, 6) * np.linspace(3, 1, 100)[:, None]
    watched, unwatched = (StreamingPCA(0.9, warmup=50) for _ in range(2))
    for row in rows[:50]:
        assert np.isfinite(watched.transform_then_learn([row])).all()
        watched.refresh()
    assert_allclose(
        watched.transform_then_learn(rows[50:]), unwatched.transform_then_learn(rows)[50:]
    )


def test_a_stream_after_fit_needs_no_warmup():
    rows = correlated(60, 4)
    pca = StreamingPCA(2).fit(rows[:30])
    expected = pca.transform(rows[30:])
    assert_allclose(pca.transform_then_learn(rows[30:]), expected)


def test_batch_verbs_solve_only_when_read():
    pca = StreamingPCA(2)
    for _ in range(5):
        pca.partial_fit(correlated(2000, 3))
    assert model_of(pca).learner.last_basis is None
    assert pca.basis.id == pca.refresh().basis.id == 1


def test_reads_before_any_row():
    for pca in (StreamingPCA(), StreamingPCA(features=["a"]), StreamingPCA().partial_fit([])):
        assert not hasattr(pca, "components_")
        with pytest.raises(NotFittedError):
            pca.transform([[1.0]])


def test_rotation_is_steadier_than_signs_on_digits():
    digits, moved = load_digits().data, {}
    for align in ("sign", "rotate"):
        pca, probes = StreamingPCA(15, align=align, warmup=100, refresh_every=50), []
        for start in range(0, 1750, 50):
            pca.transform_then_learn(digits[start : start + 50])
            probes.append(pca.transform(digits[:100]))
        moved[align] = np.linalg.norm(np.diff(probes[2:], axis=0))
        assert_is_pca(pca, Batch(digits[:1750]))
    assert moved["rotate"] < moved["sign"] / 2


@pytest.mark.parametrize("verb", ["partial_fit", "transform_then_learn"])
def test_readers_see_one_whole_basis_while_a_thread_learns(verb):
    # Every row lies on one line, so only a mean and an axis of the same refresh rebuild it.
    rows = np.outer(np.arange(20_000.0) ** 1.5, [3, 4, 0]) + [0, 0, 7]
    pca = StreamingPCA(1, warmup=10, refresh_every=10, standardize=True).fit(rows[:10])
    writer = threading.Thread(
        target=lambda: [getattr(pca, verb)(p) for p in np.split(rows[10:], 1999)]
    )
    writer.start()
    while writer.is_alive():
        basis = pca.basis
        seen = rows[: basis.n_samples, 0]
        assert_allclose(basis.project(rows[:1]), -(2**0.5) * seen.mean() / seen.std(ddof=1))
        assert -2.5 < pca.transform(rows[:1]).item() < -1.4
    assert pca.n_samples_seen_ == 20_000


def test_blas_threads_are_left_as_they_were():
    before, pca = threadpool_info(), StreamingPCA(3)
    for width in (50, 130):  # each takes its own way around a thread pool
        pca.fit(correlated(2000, width)).transform_then_learn(correlated(2000, width))
    assert threadpool_info() == before


def test_memory_is_flat_over_ten_million_rows():
    rows, pca = correlated(100_000, 8), StreamingPCA(3, refresh_every=50_000)
    pca.partial_fit(rows)
    tracemalloc.start()
    for _ in range(99):
        pca.partial_fit(rows).refresh()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert pca.n_samples_seen_ == 10_000_000
    assert held < 100_000
    assert peak < rows.nbytes / 2  # no batch is copied whole
