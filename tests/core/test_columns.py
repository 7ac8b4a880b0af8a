"""A model whose columns change is the model of the same rows with those columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from streampca import SettingError, StreamingPCA
from streampca.core import options as options_module
from streampca.core import storage, stored
from streampca.core.columns import ColumnChange
from streampca.core.learner import Learner
from streampca.core.options import Options
from streampca.core.schedule import Phase
from tests.oracle import Batch, assert_close_up_to_sign, correlated

PAST = {"zero": 0.0, "hole": np.nan}


def change(source, past="zero"):
    return ColumnChange(np.array(source), past)


def rearranged(rows, source, past="zero"):
    return pd.DataFrame(rows).reindex(columns=source, fill_value=PAST[past]).to_numpy()


def learned(rows, k=2, **options):
    learner = Learner(Options(k, **options), rows.shape[1])
    learner.add(rows)
    return learner


def reloaded(learner):
    data = storage.dumps(learner.state())
    return storage.loads(
        data, "", stored.Learner, lambda s: Learner(learner.options, learner.width, s)
    )


@pytest.mark.parametrize("seed", range(40))
def test_any_changes_match_pandas(seed):
    random = np.random.default_rng(seed)
    window = [None, 150][seed % 2]
    learner, table = Learner(Options(3, window=window), 4), np.empty((0, 4))
    for step in range(4):
        width = table.shape[1]
        source = random.permutation([*random.permutation(width)[: random.integers(1, 6)], -1, -1])
        source, past = source[: random.integers(2, 7)], random.choice(["zero", "hole"])
        learner = reloaded(learner.with_columns(change(source, past)))
        rows = correlated(70, len(source), seed + step) + 1e4
        rows[random.random(rows.shape) < random.choice([0, 0.2])] = np.nan
        table = np.vstack([rearranged(table, source, past), rows])
        learner.add(sparse.csr_array(rows) if seed % 4 > 1 else rows)
        expected, basis = pd.DataFrame(table[-(window or 0) :]), learner.basis()
        assert_allclose(basis.covariance, expected.cov(), rtol=1e-8, atol=1e-8)
        assert_allclose(basis.mean.origin + basis.mean.offset, expected.mean())


@pytest.mark.parametrize("method", ["covariance", "svd"])
@pytest.mark.parametrize("options", [{}, {"half_life": 90}, {"window": 250}, {"standardize": True}])
def test_a_past_of_zeros_is_batch_pca(method, options):
    old, new, source = correlated(200, 4), correlated(100, 6, 1), [3, -1, 0, -1, 1, -1]
    learner = learned(old, 3, method=method, **options).with_columns(change(source))
    learner.add(new)
    batch = Batch(np.vstack([rearranged(old, source), new]), **options)
    assert_allclose(learner.basis().variances, batch.variances[:3])
    assert_close_up_to_sign(learner.basis().project(new), batch.scores(new, 3))


@pytest.mark.parametrize("half_life", [None, 70])
def test_rows_are_whole_again_without_their_holed_column(half_life):
    rows = correlated(300, 4) + 1e6
    rows[100:, 2] = np.nan
    learner = learned(rows, half_life=half_life)
    assert learner.with_columns(change([0, 2])).summary().pairwise
    learner = learner.with_columns(change([0, 1, 2, 3, -1], "hole")).with_columns(change([3, 0, 1]))
    assert learner.summary().pairwise is None
    assert_allclose(
        learner.basis().covariance, Batch(rows[:, [3, 0, 1]], half_life=half_life).matrix
    )


def test_a_sketch_gives_a_late_column_the_moments_of_its_own_rows():
    rows = correlated(1280, 5) + [0, 0, 0, 0, 1e6]
    learner = learned(rows[:640, :4], 5, method="svd")
    learner = learner.with_columns(change([0, 1, 2, 3, -1], "hole"))
    rows[:768, 4] = np.nan  # it stays empty for a while
    for part in np.split(rows[640:], [128, 129, 130, 400]):
        learner.add(part)
        learner = reloaded(learner)
    basis, expected = learner.basis(), pd.DataFrame(rows)
    assert_allclose(basis.mean.origin + basis.mean.offset, expected.mean(), rtol=0, atol=1e-8)
    assert_allclose(basis.var, expected.var())
    found = pd.DataFrame(basis.components.T * basis.variances @ basis.components)
    correlation = found[4] / np.sqrt(basis.var * basis.var[4])
    assert_allclose(correlation[:4], expected.corr()[4][:4] * (512 / 1280) ** 0.5, atol=0.03)


def test_a_sketched_window_learns_a_late_columns_past_as_holes():
    rows = correlated(1280, 5) + [0, 0, 0, 0, 1e6]
    learner = learned(rows[:640, :4], method="svd", window=1200)
    learner = learner.with_columns(change([0, 1, 2, 3, -1], "hole"))
    learner.add(rows[640:])
    rows[:640, 4] = np.nan
    basis = learner.basis()
    assert_allclose(
        basis.variances, learned(rows, method="svd", window=1200).basis().variances, 0.1
    )
    assert 0.5 < basis.var[4] / np.nanvar(rows[:, 4]) < 1.01
    assert_allclose(basis.mean.origin, np.nanmean(rows[80:], axis=0), rtol=0, atol=0.1)


@pytest.mark.parametrize("standardize", [False, True])
def test_auto_changes_method_with_the_width(monkeypatch, standardize):
    monkeypatch.setattr(options_module, "AUTO_EXACT_WIDTH", 40)
    rows = correlated(900, 50)
    rows[:600, 40:] = 0
    learner = learned(rows[:600, :40], standardize=standardize)
    learner = reloaded(learner.with_columns(change([*range(40), *[-1] * 10])))
    learner.add(rows[600:])
    for width in (50, 30):
        learner = reloaded(learner.with_columns(change(range(width))))
        basis, batch = learner.basis(), Batch(rows[:, :width], standardize=standardize)
        assert (basis.covariance is None) == (width > 40)
        assert_allclose(basis.var, batch.var)
        assert_allclose(basis.variances, batch.variances[:2], rtol=0.01)
        if width > 40:
            shortfall = batch.variances[:2] - basis.variances
            assert ((shortfall > -1e-9) & (shortfall <= basis.error_bound)).all()


@pytest.mark.parametrize("method", ["covariance", "svd"])
@pytest.mark.parametrize("align", ["sign", "rotate"])
@pytest.mark.parametrize("past", ["zero", "hole"])
def test_scores_stay_steady(method, align, past):
    rows = correlated(4000, 12) - correlated(4000, 12).mean(axis=0)
    old = Learner(Options(3, method=method, align=align), 11)
    old.learn(rows[:2000, :11])
    before = old.basis().project(rows[:50, :11])
    order = [11, *range(10, -1, -1)]
    rows = rows[:, order] * [0.1, *[1] * 11]
    new = old.with_columns(change([-1, *order[1:]], past))
    assert new.solve_seconds.counts == old.solve_seconds.counts
    assert_allclose(new.basis().project(rows[:50]), before, atol=1e-12)
    new.learn(rows[2000:])
    after = new.with_columns(change(range(11))).basis().project(rows[:50, :11])
    assert (np.corrcoef(before.T, after.T).diagonal(3) > 0.9).all()
    assert_array_equal(old.basis().project(rows[:50, :0:-1]), before)
    assert old.n_samples == 2000


@pytest.mark.parametrize("method", ["covariance", "svd"])
@pytest.mark.parametrize("wanted", [4, 0.9999])
def test_scores_keep_their_width_over_too_few_columns(method, wanted):
    rows = correlated(500, 4)
    learner = Learner(Options(wanted, method=method, whiten=True), 4)
    learner.learn(rows)
    learner = reloaded(learner.with_columns(change([0, 1])))
    learner.learn(rows[:, :2])
    scores = learner.basis().project(rows[:, :2])
    assert_allclose(scores.var(axis=0), [1, 1, 0, 0], atol=0.002)


def test_a_warmup_that_fewer_columns_have_already_met_ends_at_the_next_row():
    rows = correlated(300, 30)
    learner = Learner(Options(2), 30)
    learner.learn(rows[:200])
    learner = learner.with_columns(change([0, 1, 2]))
    assert learner.project_then_learn(rows[200:, :3]).shape == (100, 2)
    assert learner.phase is Phase.LIVE


def test_fixed_columns_still_limit_the_components():
    with pytest.raises(SettingError, match="more than the 2 features"):
        StreamingPCA(3).fit(correlated(9, 2))
