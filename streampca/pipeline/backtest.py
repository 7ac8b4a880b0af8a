"""A replay's episodes, and how they compare with labelled incidents."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streampca.core.rows import Array
from streampca.pipeline.batch import Batch
from streampca.pipeline.events import Event
from streampca.pipeline.labels import Labels
from streampca.pipeline.outputs import Outputs
from streampca.pipeline.selection import MISSING, as_number

# Labels are rarely exact, so an episode and an incident this many rows apart still touch.
SLACK_ROWS = 10
# An episode is true if an incident lies within this many of its first rows.
ONSET_ROWS = 300
NORMAL_WORDS = {"false", "no", "normal", "ok", "good"}


def _label(value: Any) -> float:
    """1 in an incident, 0 outside one, and NaN where nobody has said."""
    text = "" if value is None else str(value).strip().lower()
    if text in MISSING - {"none"}:
        return np.nan
    number = as_number(text)
    return float(text not in NORMAL_WORDS | {"none"} if number is None else number != 0)


def _labels(values: Labels) -> Array:
    labels: Array = np.array(list(map(_label, values.values)))[values.codes]
    return labels


class Span(NamedTuple):
    """An episode's first row, the row at which it opened and the row after its last."""

    start: int
    opened: int
    end: int | None


class Incident(NamedTuple):
    """A run of labelled rows of one key, and how late the first episode over it opened."""

    key: str | None
    start: int
    end: int
    delay_rows: int | None  # None if it was missed
    delay_seconds: float | None
    times: tuple[float, float]  # of its first row and its last; NaN without times


@dataclass
class _History:
    """One key's rows, which count from the first of the replay."""

    count: int = 0
    offset: int = 0  # what turns a monitor's row number into one of these
    times: list[Array] = field(default_factory=list)
    labels: list[Array] = field(default_factory=list)
    record_labels: list[Array] = field(default_factory=list)  # of series: a time and a label
    spans: dict[str, Span] = field(default_factory=dict)  # by episode

    def columns(self) -> tuple[Array, Array]:
        """Each row's time and label. An assembled row has the highest of its records' labels."""
        times = np.concatenate([np.empty(0), *self.times])
        if not self.record_labels:
            return times, np.concatenate([np.empty(0), *self.labels])
        labels = np.full(self.count, np.nan)
        when, given = np.hstack(self.record_labels)
        rows: Array = np.maximum.accumulate(times).searchsorted(np.asarray(when), "right") - 1
        np.fmax.at(labels, rows[rows >= 0], given[rows >= 0])
        return times, labels


class Backtest:
    """A sink. It holds each episode as it last stood and, given a `label` field, every row's."""

    def __init__(self, label: str | None) -> None:
        self.label = label
        self.rows = 0
        self.episodes: dict[str, Event] = {}
        self._keys: dict[str | None, _History] = {}

    def read_labels(self, batch: Batch) -> None:
        """Takes the labels of records that are assembled, as their outputs carry no fields."""
        if self.label and batch.series and batch.times is not None:
            labels = _labels(batch.inputs.carried.labels([self.label], ""))[batch.places]
            for key, rows in _by_key(batch.keys, len(batch)):
                history = self._keys.setdefault(key, _History())
                history.record_labels.append(np.array([batch.times[rows], labels[rows]]))

    def write(self, outputs: Outputs) -> None:
        self.rows += len(outputs)
        if self.label and len(outputs):
            self._add_rows(outputs, self.label)
        for event in outputs.events:
            self.episodes[event.id] = event
            history = self._keys.setdefault(event.key, _History())
            episode = event.episode
            start = episode.start + history.offset
            span = history.spans.get(event.id, Span(start, episode.last + history.offset, None))
            end = None if episode.end is None else episode.end + history.offset
            history.spans[event.id] = span._replace(end=end)

    def _add_rows(self, outputs: Outputs, label: str) -> None:
        labels = _labels(outputs.carried.labels([label], ""))
        times = np.full(len(outputs), np.nan) if outputs.times is None else outputs.times
        for key, rows in _by_key(outputs.keys, len(outputs)):
            history = self._keys.setdefault(key, _History())
            history.count += len(rows)
            history.offset = history.count - 1 - int(outputs.numbers[rows[-1]])
            history.times.append(times[rows])
            history.labels.append(labels[rows])

    def incidents(self) -> list[Incident]:
        found = []
        for key, history in self._keys.items():
            times, labels = history.columns()
            edges = np.flatnonzero(np.diff(labels > 0, prepend=False, append=False)).tolist()
            for start, end in zip(edges[::2], edges[1::2], strict=True):
                openings = [
                    span.opened
                    for span in history.spans.values()
                    if span.start < end + SLACK_ROWS
                    and (history.count if span.end is None else span.end) > start - SLACK_ROWS
                ]
                delay = max(min(openings) - start, 0) if openings else None
                seconds = np.nan if delay is None else times[start + delay] - times[start]
                when = times.item(start), times.item(end - 1)
                found.append(Incident(key, start, end, delay, _known(seconds), when))
        return found

    def false_episodes(self) -> list[str]:
        """Those that opened among labelled rows, and whose onset touches no incident."""
        ids = []
        for history in self._keys.values():
            labels = history.columns()[1]
            for id, (start, opened, end) in history.spans.items():
                stop = min(history.count if end is None else end, start + ONSET_ROWS)
                onset = labels[max(start - SLACK_ROWS, 0) : stop + SLACK_ROWS]
                if 0 <= opened < len(labels) and labels[opened] == 0 and not (onset > 0).any():
                    ids.append(id)
        return ids

    def _labelled_days(self) -> float:
        """From the first labelled row to the last, but for a wild stamp at either end."""
        columns = (history.columns() for history in self._keys.values())
        times = np.sort(np.concatenate([[], *(t[~np.isnan(t + labels)] for t, labels in columns)]))
        return float(times[-2] - times[1]) / 86_400 if len(times) > 3 else 0.0

    def facts(self) -> dict[str, Any]:
        """What `backtest --json` prints."""
        episodes = [event.facts() for event in self.episodes.values()]
        episodes.sort(key=lambda facts: facts["start"] or "")
        if not self.label:
            return {"rows": self.rows, "episodes": episodes}
        incidents = self.incidents()
        delays = [i.delay_rows for i in incidents if i.delay_rows is not None]
        seconds = [i.delay_seconds for i in incidents if i.delay_seconds is not None]
        false = set(self.false_episodes())
        days = self._labelled_days()
        return {
            "rows": self.rows,
            "episodes": [facts | {"false": facts["episode"] in false} for facts in episodes],
            "incidents": len(incidents),
            "found": len(delays),
            "false_episodes": len(false),
            "false_episodes_per_day": len(false) / days if days else None,
            "delay_rows": float(np.median(delays)) if delays else None,
            "delay_seconds": float(np.median(seconds)) if seconds else None,
        }


def _known(seconds: float) -> float | None:
    return None if np.isnan(seconds) else float(seconds)


def _by_key(keys: Labels | None, count: int) -> list[tuple[str | None, Array]]:
    # The keys of outputs repeat among their values, one for each piece that was scored.
    return list(keys.mapped(lambda key: key).groups()) if keys else [(None, np.arange(count))]
