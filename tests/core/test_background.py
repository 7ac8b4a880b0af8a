"""Refreshes on another thread. A gate holds each solve, so that nothing depends on timing."""

import copy
import multiprocessing
import pickle
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from streampca import Monitor, StreamingPCA, StreamPCAWarning
from streampca.core import lapack
from streampca.core.covariance import Covariance
from streampca.river import PCA
from tests.oracle import Batch, assert_is_pca, assert_same, correlated

ROWS = correlated(3000, 6)


def join_workers():
    while workers := [thread for thread in threading.enumerate() if thread.name == "streampca"]:
        workers[0].join()


@pytest.fixture
def gate(monkeypatch):
    """Solves off the main thread wait until it is set."""
    event, solve = threading.Event(), Covariance.solve

    def held(*arguments):
        assert threading.current_thread() is threading.main_thread() or event.wait(60)
        return solve(*arguments)

    monkeypatch.setattr(Covariance, "solve", held)
    yield event
    event.set()
    join_workers()


def test_a_stream_goes_on_while_a_refresh_is_held_up(gate):
    pca = StreamingPCA(2, background=True, refresh_every=500).fit(ROWS[:400])
    expected = pca.transform(ROWS)
    for row, scores in zip(ROWS[400:1500], expected[400:], strict=False):
        assert_allclose(pca.transform_one(row), scores, atol=1e-12)
        pca.learn_one(row)
    assert_allclose(pca.transform_then_learn(ROWS[1500:]), expected[1500:], atol=1e-12)
    gate.set()
    join_workers()
    assert_is_pca(pca, Batch(ROWS[:500]))  # those that fell due meanwhile were skipped
    assert_is_pca(pca.refresh(), Batch(ROWS))


def test_a_warm_up_waits_only_for_its_first_basis_and_its_end_is_never_skipped(gate):
    pca = StreamingPCA(0.99, background=True, warmup=200)
    pca.transform_then_learn(ROWS[:2])
    assert {pca.transform_then_learn([row]).shape for row in ROWS[2:300]} == {(1, 1)}
    gate.set()
    join_workers()
    assert pca.n_components_ > 1
    assert_is_pca(pca, Batch(ROWS[:200]))


@pytest.mark.parametrize("options", [{}, {"half_life": 400}, {"window": 700}, {"method": "svd"}])
def test_no_row_is_lost_to_a_copy_a_save_or_a_merge(options, tmp_path):
    pca = StreamingPCA(2, background=True, refresh_every=70, **options)
    for index, row in enumerate(ROWS):
        pca.learn_one(row)
        if index == 700:
            pca = pickle.loads(pickle.dumps(pca))
        elif index == 1400:
            pca.save(tmp_path / "model")
            pca = copy.deepcopy(StreamingPCA.load(tmp_path / "model"))
    expected = StreamingPCA(2, **options).fit(ROWS)
    if "window" not in options:
        assert_same(StreamingPCA(2, **options).merge(pca), expected)
    assert_same(pca.refresh(), expected)


def test_a_failure_on_the_other_thread_is_reported(monkeypatch):
    pca = StreamingPCA(2, background=True).fit(ROWS[:499])
    errors = [np.linalg.LinAlgError("no"), MemoryError()]

    def fail(*_):
        raise errors.pop(0)

    with monkeypatch.context() as patch:
        patch.setattr(Covariance, "solve", fail)
        with pytest.warns(StreamPCAWarning, match="row 500 failed"):  # noqa: PT031
            pca.learn_one(ROWS[499])
            join_workers()
        with pytest.raises(MemoryError):  # noqa: PT012
            pca.transform_then_learn(ROWS[500:1000])
            pca.refresh()
    assert_is_pca(pca.refresh(), Batch(ROWS[:1000]))


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_finishes_what_was_under_way():
    pca = StreamingPCA(2, background=True, refresh_every=100)
    for row in ROWS:
        pca.learn_one(row)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_is_pca(pca.refresh(), Batch(ROWS))
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_monitor_and_river_take_the_option():
    monitor = Monitor(StreamingPCA(2, background=True))
    assert monitor.score_then_learn(ROWS).alarm.mean() < 0.1
    assert monitor.score(ROWS[:1] + 9).alarm.all()
    pca = PCA(background=True)
    for index, row in enumerate(ROWS):
        pca.learn_one(dict(enumerate(row[: 5 if index < 1000 else 6])))
    rows = ROWS.copy()
    rows[:1000, 5] = 0
    assert_is_pca(pca.model.refresh(), Batch(rows))


def test_the_routines_that_release_the_gil_give_scipys_results():
    matrix = np.cov(correlated(100, 130).T)
    values, vectors = linalg.eigh(matrix.T, subset_by_index=(120, 129))
    found = lapack.top_eigenpairs(matrix, 10)
    assert (found[0] == values).all()
    assert (found[1] == vectors).all()
    factor = lapack.pivoted_cholesky(matrix, 1e-13)
    assert factor.shape == (99, 130)
    assert_allclose(factor.T @ factor, matrix, atol=1e-13)
