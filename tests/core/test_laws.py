"""Laws that hold for every mix of options, on seeded random cases."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import orthogonal_procrustes

from streampca import StreamingPCA
from tests.oracle import (
    Batch,
    assert_close_up_to_sign,
    assert_is_pca,
    assert_same,
    correlated,
    cuts,
)

seeds = pytest.mark.parametrize("seed", range(40))


class Case:
    """Narrow enough that the low-rank sketch holds every direction, so both methods are exact."""

    def __init__(self, seed, forgetting=("half_life", "window", None)):
        self.random = random = np.random.default_rng(seed)

        def pick(*values):
            return values[random.integers(len(values))]

        count, width = pick(60, 700, 2600), pick(2, 5, 12)
        self.rows = correlated(count, width, seed) + pick(0, 1e3, 1.7e9)
        self.weights = pick(None, random.integers(0, 4, count) + 0.0, random.uniform(0.5, 2, count))
        self.k = int(random.integers(1, width + 1))
        self.shared = {"standardize": pick(False, True), "ddof": pick(0, 1)}
        if name := pick(*forgetting):
            self.shared[name] = pick(40, 300, 1700)
        self.options = self.shared | pick(
            {"method": "svd"}, {}, {"solver": "svd"}, {"solver": "eigh"}
        )
        self.options |= {"whiten": pick(False, True), "align": pick("sign", "rotate")}
        self.options |= {"warmup": pick(20, 45), "refresh_every": pick(37, 200, 1000)}

    def model(self):
        return StreamingPCA(self.k, **self.options)

    def learn(self, model, span):
        weights = None if self.weights is None else self.weights[span]
        return model.partial_fit(self.rows[span], sample_weight=weights)

    def cuts(self):
        return cuts(len(self.rows), self.random)


@seeds
def test_any_cut_is_batch_pca(seed):
    case = Case(seed)
    model = case.model()
    for span in case.cuts():
        if case.learn(model, span).n_samples_seen_ and case.random.random() < 0.5:
            model.refresh()
    assert model.n_samples_seen_ == len(case.rows)
    assert_is_pca(model, Batch(case.rows, case.weights, **case.shared))


@seeds
def test_merge_is_one_pass_in_any_order_and_grouping(seed):
    case = Case(seed, forgetting=[None])
    shards = [case.learn(case.model(), span) for span in case.cuts()] + [case.model()]
    while len(shards) > 1:
        case.random.shuffle(shards)
        shards.append(shards.pop().merge(shards.pop()))
    assert_is_pca(shards[0], Batch(case.rows, case.weights, **case.shared))


@seeds
def test_a_stream_does_not_depend_on_its_cuts(seed):
    case = Case(seed)
    rows, warmup = case.rows, case.options["warmup"]
    whole, pieces, singles = case.model().transform_then_learn(rows), case.model(), case.model()
    cut = np.vstack([pieces.transform_then_learn(rows[s]) for s in case.cuts() if s.stop > s.start])
    assert np.isfinite(cut).all()
    later = cut[warmup:]
    if case.options["align"] == "rotate":  # they follow on from the warm-up's, by one fixed turn
        later = later @ orthogonal_procrustes(later, whole[warmup:])[0]
    assert_allclose(later, whole[warmup:], atol=1e-8)
    for index, row in enumerate(rows[:400]):
        if index >= warmup:
            assert_allclose(singles.transform_one(row), whole[index], atol=1e-8)
        singles.learn_one(row)


@seeds
def test_save_then_load_changes_nothing(seed, tmp_path):
    case = Case(seed)
    case.rows[5::11, 0] += np.nan if seed % 3 == 0 else 0
    middle, model = int(case.random.integers(1, len(case.rows))), case.model()
    model.transform_then_learn(case.rows[:middle])
    model.save(tmp_path / "model")
    twins = (
        StreamingPCA.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    )
    expected = model.transform_then_learn(case.rows[middle:])
    if "window" in case.options and "method" in case.options and seed % 3 == 0:
        twins = twins[
            1:
        ]  # a loaded window is cut into new blocks, and a sketch fills holes by block
    for twin in twins:
        assert_allclose(twin.transform_then_learn(case.rows[middle:]), expected, atol=1e-9)


@seeds
def test_scores_and_their_inverse(seed):
    case = Case(seed)
    model = case.learn(case.model(), slice(None))
    batch = Batch(case.rows, case.weights, **case.shared)
    scores, expected = model.transform(case.rows), batch.scores(case.rows, case.k)
    units = np.sqrt(batch.variances[: case.k]) if case.options["whiten"] else 1
    assert_close_up_to_sign(scores, expected / units, 1e-8)
    rebuilt = expected @ batch.axes[: case.k] * batch.scale + batch.mean
    assert_allclose(model.inverse_transform(scores), rebuilt, rtol=1e-15, atol=1e-9)


@seeds
def test_sparse_rows_are_their_dense_form(seed):
    case = Case(seed)
    rows = correlated(*case.rows.shape, seed) * (case.random.random(case.rows.shape) < 0.5)
    case.rows = sparse.csr_array(rows)
    model = case.model()
    for span in cuts(len(rows), case.random):
        case.learn(model, span)
    assert_is_pca(model, Batch(rows, case.weights, **case.shared))
    assert_allclose(model.transform(case.rows.tocoo()), model.transform(rows), atol=1e-10)


@pytest.mark.parametrize("seed", range(15))
def test_holes_are_learned_as_pandas_does(seed):
    random = np.random.default_rng(seed)
    rows = correlated(1500, 6, seed) + [0, 1.7e9][seed % 2]
    rows[400:][random.random((1100, 6)) < 0.3] = np.nan
    rows[:700, 0] = np.nan if seed % 3 else rows[:700, 0]
    times = random.integers(1, 3, 1500) if seed % 4 else np.ones(1500, int)
    halves = StreamingPCA(None), StreamingPCA(None)
    for index, span in enumerate(cuts(1500, random)):
        halves[index % 2].partial_fit(rows[span], sample_weight=times[span] if seed % 4 else None)
    model = halves[0].merge(halves[1])
    frame = pd.DataFrame(rows.repeat(times, axis=0) - [0, 1.7e9][seed % 2])
    assert_allclose(model.covariance_, frame.cov(), atol=1e-12)
    assert_allclose(
        model.explained_variance_, np.linalg.eigvalsh(frame.cov())[::-1].clip(0), atol=1e-12
    )
    assert_allclose(model.mean_, frame.mean() + [0, 1.7e9][seed % 2], rtol=1e-15, atol=1e-12)


@pytest.mark.parametrize("share", [0.1, 0.8])
def test_holes_are_filled_with_their_conditional_mean(share):
    rows = correlated(200, 7) * np.logspace(-2, 2, 7)
    model = StreamingPCA(3, standardize=True).fit(rows)
    mean = rows.mean(0)
    covariance = np.cov(rows.T)
    holes, filled = np.random.default_rng(0).random(rows.shape) < share, rows.copy()
    for row, absent in zip(filled, holes, strict=True):
        known = np.linalg.solve(covariance[~absent][:, ~absent], (row - mean)[~absent])
        row[absent] = mean[absent] + covariance[absent][:, ~absent] @ known
    assert_allclose(
        model.transform(np.where(holes, np.nan, rows)), model.transform(filled), atol=1e-9
    )


@pytest.mark.parametrize("method", ["covariance", "svd"])
def test_a_long_window_is_exact_at_every_read(method):
    rows, random = correlated(15_000, 4), np.random.default_rng(1)
    rows[::2900] = 1e9
    model = StreamingPCA(4, window=2500, method=method)
    for span in cuts(15_000, random, 60):
        live = rows[: span.stop][-2500:]
        if model.partial_fit(rows[span]).n_samples_seen_ > 5 and live.max() < 1e9:
            assert_is_pca(model, Batch(live))
        elif span.stop > 5:
            assert_allclose(model.var_, live.var(axis=0, ddof=1), rtol=1e-9)


def test_merged_half_lives_keep_their_ages():
    rows = correlated(200, 3)
    first, second = (StreamingPCA(3, half_life=30).fit(half) for half in (rows[:120], rows[120:]))
    weights = 0.5 ** (np.r_[np.arange(120)[::-1], np.arange(80)[::-1]] / 30)
    assert_is_pca(first.merge(second), Batch(rows, weights))


@pytest.mark.parametrize("method", ["covariance", "svd"])
def test_merge_matches_names_and_leaves_the_other_alone(method):
    frame = pd.DataFrame(correlated(100, 3), columns=list("abc"))
    other = StreamingPCA(2, method=method).fit(frame[50:][list("cab")])
    before = other.components_
    merged = StreamingPCA(2, method=method).fit(frame[:50]).merge(other)
    assert_same(merged, StreamingPCA(2).fit(frame))
    assert_array_equal(other.refresh().components_, before)


@pytest.mark.parametrize(("width", "k"), [(120, 4), (450, 8), (450, 40)])
@pytest.mark.parametrize("scale", [1, 1e-30])
def test_top_k_solvers(width, k, scale):
    noise = np.random.default_rng(0).normal(size=(900, width))
    for rows in (correlated(900, width) * scale, noise * scale):
        assert_is_pca(StreamingPCA(k).fit(rows), Batch(rows))
