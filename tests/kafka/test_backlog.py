"""A backlog of a slow sensor's records is judged much as it would have been live."""

import json
import time

import numpy as np
import pandas as pd

from streampca.kafka.staleness import Staleness
from tests.kafka.rig import record
from tests.oracle import correlated


def send_as_history(app, values):
    """A record a minute, up to now."""
    producer = app.create(1, retention_ms=-1).broker.producer()
    first = time.time() - 60 * len(values)
    for index, value in enumerate(values):
        producer.produce(app.source, value, timestamp=int(1000 * (first + 60 * index)))
    assert producer.flush(60) == 0


def test_the_model_keeps_up_and_a_shift_goes_quiet(either):
    rows = correlated(9000, 5)
    rows[5000:, 1] += 30
    send_as_history(either, [record(row) for row in rows])
    assert "of partition 0: see 'f1'" in either.drain().stderr
    either.assert_exactly_once()
    outputs = either.outputs()
    alarms = np.array([output["alarm"] for output in outputs])
    assert len({output["model"] for output in outputs}) >= 12
    assert alarms[5000:5250].all()
    assert alarms[6000:].mean() < 0.03


def test_a_real_server(app, public):
    frame = pd.read_csv(public / "smd/machine-1-6.csv.gz")
    normal = frame.pop("incident") == 0
    send_as_history(app, [json.dumps(row) for row in frame.to_dict("records")])
    app.drain()
    assert np.array([output["alarm"] for output in app.outputs()])[normal].mean() < 0.025


def test_a_fast_topic_never_waits_however_disordered_its_times():
    staleness, random = Staleness(most_seconds=60), np.random.default_rng(0)
    staleness.reset(500)
    for second in range(200):
        for partition in range(8):
            staleness.see(partition, second + random.uniform(-3600, 0, 5000))
        assert second < 20 or not staleness.stale
        staleness.reset(500)
    assert staleness.room > 40_000


def test_a_fleet_that_reports_on_the_minute_is_not_taken_for_a_fast_topic():
    staleness, times, start = Staleness(most_seconds=60), np.arange(0, 6000, 60).repeat(2000), 0
    staleness.reset(500)
    while start < len(times):
        room = staleness.room
        assert room <= 10_000
        staleness.see(0, times[start : start + room])
        start += room
        if staleness.stale:
            staleness.reset(500)
