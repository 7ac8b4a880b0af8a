"""Known and ambiguous shapes, from topic to topic."""

import json

import numpy as np

from tests.telemetry import START, enveloped, event, readings


def test_a_group_keeps_debezium_s_shape(app):
    events = [event(row, place) for place, row in enumerate(readings(1200))]
    events[20] |= {"after": None, "op": "d"}
    values = [json.dumps(enveloped(each)) for each in events]
    app.create(1).send(values[:800])
    assert "3 features, standardized: a, b, c" in app.drain().stderr
    app.send(values[800:])
    app.drain()
    outputs = app.outputs()
    assert [output["offset"] for output in outputs] == [*range(20), *range(21, 1200)]
    assert np.mean([output["alarm"] for output in outputs]) < 0.03
    assert not app.rejects()


def test_an_ambiguous_topic_stops_and_then_takes_the_flag(app):
    app.create(1).send(
        json.dumps({"tag": tag, "value": value, "ts": START + place})
        for place, row in enumerate(readings(100))
        for tag, value in row.items()
    )
    assert "--series tag" in app.drain(status=2).stderr
    app.drain("--series", "tag")
    assert len(app.outputs()) == 100
