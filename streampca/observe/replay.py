"""What a backtest adds to the report: its episodes and labelled incidents, on the time line."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streampca.observe import wording
from streampca.observe.chapter import time_line
from streampca.observe.ledger import Told
from streampca.observe.sample import Sample
from streampca.pipeline.backtest import Backtest

MOST_SPANS = 1000


class _Ruler:
    """Places one key's rows along its time line."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        axis, along = time_line(sample.rows)
        self._is_timed = axis == "time"
        self._numbers = np.array([row.number for row in sample.rows])
        self._shifts = np.array(along) - self._numbers  # by a header, and by rejects

    def span(self, rows: tuple[int, int], times: tuple[float | None, ...]) -> dict[str, Any]:
        ends = times if self._is_timed else rows + np.interp(rows, self._numbers, self._shifts)
        return {"from": ends[0] and float(ends[0]), "to": ends[1] and float(ends[1])}


def replay(
    backtest: Backtest, samples: Mapping[str | None, Sample]
) -> tuple[list[wording.Tile], dict[str, Any]]:
    """The tiles, and the spans with a note on them."""
    facts = backtest.facts()
    rulers = {key: _Ruler(sample) for key, sample in samples.items()}
    events = [backtest.episodes[told["episode"]] for told in facts["episodes"]]
    false = {told["episode"] for told in facts["episodes"] if told.get("false")}
    episodes = []
    for event in [event for event in events if event.key in rulers][:MOST_SPANS]:
        ruler = rulers[event.key]
        episode = event.episode
        start = episode.start - ruler.sample.first_row
        last = episode.last - ruler.sample.first_row
        last_time = episode.last_time
        if episode.end is None:
            last = ruler.sample.seen - 1
            last_time = max(last_time or 0, ruler.sample.last_time)
        line = wording.episode(Told.of(event), "still open at the end")
        line["fate"] += "; no labelled incident" * (event.id in false)
        episodes.append(line | ruler.span((start, last), (episode.start_time, last_time)))
    incidents = [
        {"key": each.key} | rulers[each.key].span((each.start, each.end - 1), each.times)
        for each in backtest.incidents()
        if each.key in rulers
    ]
    note = f"{wording.counted(len(events), 'episode')}, earliest first." if events else "None."
    if max(len(events), len(incidents)) > MOST_SPANS:
        note += f" Only the first {MOST_SPANS:,} episodes and incidents are shown."
    labelled = incidents[:MOST_SPANS] if backtest.label else None
    return _tiles(facts), {"episodes": episodes, "incidents": labelled, "note": note}


def _tiles(facts: Mapping[str, Any]) -> list[wording.Tile]:
    count = f"{len(facts['episodes']):,}"
    if "incidents" not in facts:
        return [("Episodes", count, "as run would have raised")]
    rate = facts["false_episodes_per_day"]
    false = f"{facts['false_episodes']:,} false" + (f", {rate:.2g} a day" if rate else "")
    late = "" if facts["delay_rows"] is None else f"typically {facts['delay_rows']:g} rows late"
    found = f"{facts['found']:,} of {facts['incidents']:,}"
    return [("Episodes", count, false), ("Incidents found", found, late)]
