"""What a notebook shows of a monitor and its results."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from streampca import Monitor, StreamingKernelPCA, StreamingPCA
from tests.oracle import correlated

FRAME = pd.DataFrame(correlated(620, 5), columns=list("abcde"))
LIVE = FRAME[600:].assign(c=FRAME["c"] + 50 * (FRAME.index >= 610))


@pytest.fixture
def monitor():
    return Monitor(StreamingPCA(2)).fit(FRAME[:600])


def test_records_are_json_and_name_the_blame(monitor):
    result = monitor.score_then_learn(LIVE)
    records = json.loads(json.dumps(pickle.loads(pickle.dumps(result)).to_records()))
    for name in ("scores", "t2", "spe", "anomaly", "alarm", "model", "warming_up"):
        assert_array_equal([record[name] for record in records], getattr(result, name))
    assert (records[0]["blame"], records[0]["episode"]) == ([], None)
    assert (records[-1]["blame"][0], records[-1]["episode"]) == ("c", monitor.episodes_[0].start)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame(monitor, library):
    result = monitor.score(LIVE)
    frame = result.to_frame(library)
    assert type(frame).__module__.startswith(library)
    assert_array_equal(frame[["pca0", "pca1"]], result.scores)
    assert frame["blame"].to_list()[-1][0] == "c"
    assert len(monitor.score(LIVE[:0]).to_frame(library)) == 0


def test_a_pandas_frame_keeps_its_index(monitor):
    assert monitor.score(LIVE).to_frame().index.equals(LIVE.index)


def test_a_kernel_models_blame_names_its_inputs():
    monitor = Monitor(StreamingKernelPCA(5, n_random_features=64)).fit(FRAME[:600])
    records = monitor.score(LIVE).to_records()
    assert records[-1]["alarm"]
    assert {name for record in records for name in record["blame"]} <= set("abcde")


def test_the_repr_tells_the_state_and_changes_nothing(monitor):
    assert repr(Monitor(learn="all")) == (
        "<Monitor(StreamingPCA(standardize=True), learn='all'): no rows yet>"
    )
    young = Monitor()
    young.score_then_learn(np.eye(3))
    assert repr(young).endswith("3 rows learned, 3 features, warming up>")
    assert repr(monitor).endswith("600 rows learned, 5 features, 0 episodes>")
    monitor.score_then_learn(LIVE)
    before = pickle.dumps(monitor)
    assert repr(monitor).endswith("1 episode, in one now>")
    assert pickle.dumps(monitor) == before
