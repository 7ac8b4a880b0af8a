"""`inspect` gives the episodes that `judge` takes."""

import json
import re

from tests.commands import streampca
from tests.pipeline.driving import Run, interleaved, readings
from tests.pipeline.test_counters import EVENT, with_traffic


def test_inspect_lists_episodes_by_their_ids(tmp_path):
    busy = with_traffic(factor=5, host="busy")[: EVENT + 20]
    healthy = readings(EVENT + 20, 1, host="a")
    gone = readings(EVENT - 100, 2, host="gone")
    fleet = tmp_path / "fleet"
    Run(interleaved(busy, healthy, gone), key=("host",)).save(fleet)
    listed = json.loads(streampca("inspect", fleet, "--json").stdout)["keys"]
    states = [(facts["key"], facts["state"]) for facts in listed]
    assert states == [("busy", "alarm"), ("gone", "silent"), ("a", "live")]
    story = rf"(busy/{EVENT})  Alarm from .* UTC, open\n    bytes_recv read \d+ a second, expected"
    id = re.search(story, streampca("inspect", fleet).stdout)[1]
    streampca("judge", fleet, id, "fault")
    assert "open, judged fault" in streampca("inspect", fleet, "--key", "busy").stdout
    facts = json.loads(streampca("inspect", fleet, "--key", "busy", "--json").stdout)
    assert facts["episodes"][-1]["episode"] == id
