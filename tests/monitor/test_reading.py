"""What a monitor refuses to score, and that reading it changes nothing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from streampca import DataError, Monitor, StreamingPCA
from streampca.core.estimator import model_of
from streampca.core.schedule import Phase
from tests.oracle import correlated

ROWS = correlated(400, 4)
STRANGER = {"A": 1e6, "B": 1e6}
READS = {
    "score": lambda monitor, path: monitor.score(ROWS[:3]),
    "explain": lambda monitor, path: monitor.explain(ROWS[0]),
    "save": lambda monitor, path: monitor.save(path),
    "attributes": lambda monitor, path: (monitor.episodes_, monitor.drift_, monitor.moved_),
}


@pytest.mark.parametrize("read", READS)
def test_reading_does_not_end_a_wrapped_models_warm_up(read, tmp_path):
    pca, twin = StreamingPCA(2), StreamingPCA(2)
    for model in (pca, twin):
        model.transform_then_learn(ROWS[:30])
    READS[read](Monitor(pca), tmp_path / "monitor.npz")
    assert model_of(pca).learner.phase is Phase.WARMING_UP
    assert_array_equal(pca.transform_then_learn(ROWS[30:]), twin.transform_then_learn(ROWS[30:]))


@pytest.fixture
def named():
    return Monitor().fit(pd.DataFrame(ROWS, columns=list("abcd")))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("verb", ["score", "score_then_learn"])
def test_a_record_with_none_of_the_features_is_refused(named, verb):
    with pytest.raises(DataError, match=r"row 1 has none of .*'a'.* its keys are 'A', 'B'"):
        getattr(named, verb)([{"a": 1.0, "other": 2.0}, STRANGER])
    assert named.pca.n_samples_seen_ == len(ROWS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_it_is_not_explained_either(named, kind):
    with pytest.raises(DataError, match="its keys are 'A', 'B'"):
        named.explain(kind(STRANGER))


def test_absent_keys_are_still_holes(named):
    assert np.isfinite(named.score([{"a": 1.0}, {}]).anomaly).all()


@pytest.mark.parametrize("learned", [0, 30, 100, 250])
def test_a_saved_monitor_goes_on_the_same(learned, tmp_path):
    rows = ROWS.copy()
    rows[240:260, 1] += 1e3 * rows[:, 1].std()
    monitor = Monitor(StreamingPCA(2, features=list("abcd")))
    monitor.score_then_learn(rows[:learned])
    monitor.save(tmp_path / "monitor.npz")
    loaded = Monitor.load(tmp_path / "monitor.npz")
    expected = monitor.score_then_learn(rows[learned:])
    assert_array_equal(loaded.score_then_learn(rows[learned:]).alarm, expected.alarm)
    assert [(e.start, e.end) for e in loaded.episodes_] == [(240, 260)]
