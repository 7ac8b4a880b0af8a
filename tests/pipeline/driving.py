"""Runs JSON records through the engine in this process, cut into batches as a test likes."""

import json
from itertools import pairwise

import numpy as np

from streampca.core import storage
from streampca.files.sources import json_lines
from streampca.pipeline import encode
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.driver import Driver
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats

START = 1_700_000_040  # on a minute


def readings(count, seed=0, step=60, **constant):
    """Two sensors that move together, and one that is on its own."""
    z, *noise = np.random.default_rng(seed).normal(size=(4, count))
    columns = zip(z + noise[0] / 10, z + noise[1] / 10, noise[2], strict=True)
    return [
        {"ts": START + step * row, "a": a, "b": b, "c": c, **constant}
        for row, (a, b, c) in enumerate(columns)
    ]


def interleaved(*streams):
    return sorted((record for stream in streams for record in stream), key=lambda r: r["ts"])


class Run:
    """Holds the outputs and rejects of `records`, which are cut before each row in `cuts`."""

    def __init__(self, records, cuts=(), **settings):
        blueprint = Blueprint.of(Settings(**settings))
        self.driver = Driver(blueprint, blueprint.selection(), Stats())
        self.outputs = []
        self.rejects = []
        self.events = []
        lines = [json.dumps(record).encode() + b"\n" for record in records]
        edges = pairwise(sorted({0, *cuts, len(lines)}))
        chunks = (b"".join(lines[start:stop]) for start, stop in edges)
        self.driver.run(json_lines(chunks, self.driver.selection), [self])

    def write(self, outputs):
        self.outputs += map(json.loads, encode.json_lines(outputs).splitlines())
        self.events += outputs.events
        self.rejects += [reject.reason for reject in outputs.rejects]

    def column(self, name, key=None):
        return np.array([o[name] for o in self.outputs if key is None or o["key"] == key])

    def lane(self, key=None):
        (lane,) = (lane for lane in self.driver.engine.lanes.values() if lane.key == key)
        return lane

    def save(self, path):
        storage.save(self.driver.state(), path)
        return str(path)
