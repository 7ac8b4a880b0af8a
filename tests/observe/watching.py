"""A stream in this process that the live page watches, on a clock that a test moves."""

import json
import math

from streampca.files.sources import json_lines
from streampca.observe.history import History
from streampca.observe.live import Choice, live_view
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.driver import Driver
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats

NOW = 1_800_000_000  # 2027-01-15 08:00:00 UTC


def shifted(records, **offsets):
    return [
        record | {name: record[name] + by for name, by in offsets.items()} for record in records
    ]


class Watched:
    def __init__(self, **settings):
        blueprint = Blueprint.of(Settings(**settings))
        self.stats = Stats("in")
        self.driver = Driver(blueprint, blueprint.selection(), self.stats)
        self.now = NOW
        self.stats.ready = True
        self.stats.beat = math.inf  # no pause of a test makes it stuck
        self.stats.pulse = lambda: None
        self.stats.viewer = History(self.stats, lambda: self.now)
        self._chunks = []
        self._batches = json_lines(iter(self._chunks.pop, None), self.driver.selection)

    def keep_time(self):
        """Puts the history of a server that has just started on the test's clock."""
        self.stats.viewer.clock = lambda: self.now
        self.stats.viewer.started_at = self.now

    def send(self, records, after=1):
        self.now += after
        self._chunks.append("".join(f"{json.dumps(record)}\n" for record in records).encode())
        self.driver.run([next(self._batches)], [])

    def view(self, **choice):
        return live_view(self.stats, self.stats.viewer, Choice(**choice))

    @property
    def states(self):
        return [finding["state"] for finding in self.view()["findings"]]

    @property
    def said(self):
        return " ".join(f"{f['headline']} {f['detail']}" for f in self.view()["findings"])
