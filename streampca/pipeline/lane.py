"""One key's way through the engine: its stages, and then its monitor.

records -> assembler -> rates -> the model's columns -> tracker -> trainer
               `-> roster and trends -> changes to those columns
"""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, starmap
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from streampca.core.errors import SettingError
from streampca.core.features import Features
from streampca.core.model import Model
from streampca.core.options import MAX_SKETCHED_SHARE
from streampca.core.rows import empty_rows
from streampca.core.storage import State
from streampca.monitor.episodes import Episode, Stamps
from streampca.monitor.scores import Scores
from streampca.monitor.stream import LocalStream
from streampca.pipeline.batch import Batch, Inputs
from streampca.pipeline.changes import Change, News
from streampca.pipeline.columnar import carried_on, pick
from streampca.pipeline.counters import Rates, Trends
from streampca.pipeline.events import Event, Ruling, episode_id
from streampca.pipeline.outputs import Scored
from streampca.pipeline.roster import Roster
from streampca.pipeline.schema import Schema, is_meant, is_under
from streampca.pipeline.screen import NO_FEATURE
from streampca.pipeline.series import Assembler
from streampca.pipeline.settings import Settings

if TYPE_CHECKING:
    from streampca.pipeline import stored

log = logging.getLogger("streampca")


class Lane:
    """Holds one key's stages and its stream."""

    def __init__(self, stream: Any, schema: Schema, settings: Settings, news: News) -> None:
        self.stream: LocalStream = stream  # or, in a subclass, any stream that it can change
        self._news = news
        self.key: str | None = None
        self.owner = ""  # what the ids of its episodes begin with
        self.seen_at = math.nan  # the stream time of its latest record
        self.counters: frozenset[str] = frozenset()
        self._schema = schema
        self._settings = settings
        self._time = math.nan  # of its latest row
        self._assembler = Assembler(schema.every, schema.bare) if schema.series else None
        self._rates = Rates()
        policy = stream.tracker.policy
        can_change = policy.learn != "none" and not stream.trainer.model.kernel
        self._trends = Trends() if can_change else None
        self._roster = None
        if can_change and (schema.series or not schema.pinned):
            self._roster = Roster(self._vouched(), self._retiring_seconds())

    @property
    def model(self) -> Model:
        return self.stream.trainer.model

    @property
    def features(self) -> tuple[str, ...]:
        return cast("tuple[str, ...]", self.model.names)  # once `start` has named them

    @property
    def absent_features(self) -> set[str]:
        return self._roster.absent if self._roster else set()

    def _vouched(self) -> int:
        """The first records of an input with keys or series say nothing of one key's features."""
        schema = self._schema
        return 0 if schema.key or schema.series or self._settings.per_key else schema.records

    def _retiring_seconds(self) -> float:
        return 60 * self.stream.tracker.policy.accept_minutes

    def step(self, batch: Batch) -> list[Scored]:
        return self._take(self._assembler.step(batch) if self._assembler else batch)

    # While the key sends nothing

    @property
    def patience(self) -> float:
        """The seconds of silence after which `wait` has something to do."""
        patience = self.stream.tracker.patience
        return min(patience, self._assembler.patience) if self._assembler else patience

    def wait(self, seconds: float, inputs: Inputs) -> list[Scored]:
        parts = self._take(self._assembler.wait(seconds, inputs)) if self._assembler else []
        self.stream.tracker.wait(seconds)
        return parts + self.events(inputs)

    def events(self, inputs: Inputs) -> list[Scored]:
        """What has happened to its episodes other than by a row."""
        events = self._take_events()
        return [Scored(Batch.empty(inputs), events=events)] if events else []

    def _take_events(self) -> tuple[Event, ...]:
        return tuple(starmap(self._event, self.stream.tracker.take_events()))

    def _event(self, event: str, episode: Episode) -> Event:
        id = episode_id(self.owner, episode.start)
        return Event(id, event, self.key, episode, self.counters)

    def ongoing(self) -> list[Event]:
        return [self._event("opened", episode) for episode in self.stream.tracker.episodes.ongoing]

    def judge(self, ruling: Ruling) -> bool:
        """Follows a verdict, and says whether that changed anything."""
        for episode in self.stream.tracker.episodes.recent:
            is_news = episode.verdict != ruling.verdict
            if is_news and ruling == Ruling.on(self.owner, episode, ruling.verdict):
                try:
                    self.stream.judge(episode.start, ruling.verdict)
                except SettingError as error:
                    log.warning(f"the verdict on {ruling.episode} is not followed: {error}")
                    return False
                log.info(f"episode {ruling.episode} is judged: {ruling.verdict}")
                return True
        return False

    def settle(self, inputs: Inputs) -> list[Scored]:
        """The source has nothing more for now."""
        return self._take(self._assembler.settle(inputs)) if self._assembler else []

    def finish(self, inputs: Inputs) -> list[Scored]:
        """The source, or the key, has ended."""
        return self._take(self._assembler.finish(inputs)) if self._assembler else []

    # Rows

    def _take(self, batch: Batch) -> list[Scored]:
        parts = []
        if batch.rejects or batch.skipped:
            unused = replace(batch.take(slice(0)), rejects=batch.rejects, skipped=batch.skipped)
            parts.append(Scored(unused))
        batch = self._timed(self._kept(batch))
        if not len(batch):
            return parts
        self._prepare(batch)
        start = 0
        for row, changes in groupby(self._changes(batch), key=lambda change: change.row):
            if row > start:
                parts.append(self._run(batch.take(slice(start, row))))
            self.apply(changes)
            start = row
        parts.append(self._run(batch.take(slice(start, None)) if start or parts else batch))
        return parts

    def _kept(self, batch: Batch) -> Batch:
        """Assembled rows without the series that the settings leave out, if any value is left."""
        if not self._assembler:
            return batch
        if self._schema.ignored or self._schema.wanted:
            batch = _with_columns(batch, tuple(filter(self._schema.keeps, batch.names)))
        if batch.complete and batch.names:
            return batch
        return batch.take(np.flatnonzero(~empty_rows(batch.rows)))

    def _timed(self, batch: Batch) -> Batch:
        """A record that lacks its time takes that of the one before."""
        times = batch.times
        if times is None or not len(times):
            return batch
        if math.isnan(times.sum()):
            times = carried_on(times[:, None], ~np.isnan(times[:, None]), np.array([self._time]))
            batch = replace(batch, times=times[1:, 0])
        self._time = times.item(-1)
        return batch

    def start(self, names: tuple[str, ...]) -> None:
        """Gives a new model its first features, and names those of one that has only numbers."""
        features = Features(len(names), names)
        if self.model.started:
            if not isinstance(self.features[0], str):
                self.model.rename(features)
            return
        # From so little, the features are not all known yet, so k may exceed them.
        growing = bool(self._roster and (self._assembler or self._schema.records < 3))
        self.model.start(features, growing)
        if self._assembler:
            self._news.tell({"start": list(names)}, self.stream.tracker)

    def _prepare(self, batch: Batch) -> None:
        if self.model.started and isinstance(self.features[0], str):
            return
        present = np.array(batch.names, object)[~np.isnan(batch.rows[0])]
        self.start(tuple(present) if self._assembler else self._schema.fields)

    def _changes(self, batch: Batch) -> list[Change]:
        names = self.features
        changes = []
        if self._roster:
            changes += self._roster.scan(batch, names)
            names = self._roster.names
        if given := self._settings.counter + self._settings.gauge:
            changes += self._as_set(names)
            names = tuple(name for name in names if not is_meant(name, given))
        if self._trends:
            changes += self._trends.scan(batch, names, self.counters)
        return sorted(changes, key=lambda change: change.row)

    def drop_ignored(self) -> None:
        """Retires the features that this run ignores, and an earlier one did not."""
        schema = self._schema
        ignored = (n for n in self.features if is_under(n, schema.ignored))
        if schema.series:
            ignored = (name for name in self.features if not schema.keeps(name))
        self.apply([Change(0, name, "retire") for name in ignored])

    def _as_set(self, names: tuple[str, ...]) -> Iterator[Change]:
        """The changes that --counter and --gauge ask for."""
        for name in names:
            is_counter = name in self.counters
            if is_meant(name, self._settings.gauge if is_counter else self._settings.counter):
                if not self._trends:
                    raise SettingError(f"this model cannot change how it reads {name!r}")
                yield Change(0, name, "gauge" if is_counter else "counter")

    def apply(self, changes: Iterable[Change]) -> None:
        """Changes the model's columns. A column that is read another way starts again."""
        before = self.features
        features = dict.fromkeys(before)
        counters = set(self.counters)
        for _, name, kind in changes:
            if kind == "join":
                features[name] = None
            elif kind == "retire" and len(features) > 1:
                features.pop(name, None)
            elif kind != "retire":
                (counters.add if kind == "counter" else counters.discard)(name)
        turned = self.counters ^ counters
        news = {
            "join": [name for name in features if name not in before],
            "retire": [name for name in before if name not in features],
            "counter": sorted(turned & counters),
            "gauge": sorted(turned - counters),
        }
        self._news.tell(news, self.stream.tracker)
        known = set(self._roster.names if self._roster else ()).union(features)
        self.counters = frozenset(counters & known)
        renewed = [name for name in before if name in turned and name in features]
        if renewed or news["join"] or news["retire"]:
            self.stream.change_columns(tuple(features), renewed)

    def _run(self, batch: Batch) -> Scored:
        features = self.features
        if batch.names != features:
            batch = _with_columns(batch, features)
            if batch.places is not None and not batch.complete:
                empty = batch.places[empty_rows(batch.rows)]
                batch = batch.without(dict.fromkeys(empty.tolist(), NO_FEATURE))
        if not len(batch):
            return Scored(batch)
        batch = self._rates.step(batch, self.counters)
        times = batch.times
        stamps = Stamps(
            None if times is None or math.isnan(times[0]) else times,
            None if batch.places is None else batch.inputs.positions[batch.places],
            batch.inputs.unit,
        )
        by_share = self.key is not None and not isinstance(self.model.options.n_components, int)
        most_scores = min(len(features), MAX_SKETCHED_SHARE) if by_share else 0
        first_row = self.stream.tracker.seen
        scores = self._score(batch, stamps)
        events = self._take_events()
        return Scored(batch, scores, self.key, self.owner, first_row, events, most_scores)

    def _score(self, batch: Batch, stamps: Stamps) -> Scores | None:
        return self.stream.run(batch.rows, stamps)

    def state(self) -> State:
        return self.stream.state() | {"stages": self._stages()}

    def _stages(self) -> State:
        return {
            "key": self.key,
            "counters": sorted(self.counters),
            "times": np.array([self.seen_at, self._time]),
            "assembler": self._assembler and self._assembler.state(),
            "rates": self._rates.figures.state(),
            "trends": self._trends and self._trends.state(),
            "roster": self._roster and self._roster.state(),
        }

    def restore(self, state: "stored.Stages", same_input: bool) -> None:
        """Unless it goes on with the `same_input`, the latest readings and open rows are left."""
        self.key = state.key
        self.counters = frozenset(state.counters)
        if self._trends and state.trends:
            self._trends.restore(state.trends, same_input)
        if self._roster and state.roster:
            self._roster.restore(state.roster)
        if same_input:
            self.seen_at, self._time = state.times.tolist()
            self._rates.figures.restore(state.rates)
        if self._assembler and state.assembler:
            if same_input:
                self._assembler.restore(state.assembler)
            else:
                clock = state.assembler.clock
                every = self._schema.every or (clock.every if clock else None)
                self._assembler = Assembler(every, self._schema.bare)


def _with_columns(batch: Batch, names: tuple[str, ...]) -> Batch:
    rows = pick(batch.rows, batch.names, names)
    read_at = None if batch.read_at is None else pick(batch.read_at, batch.names, names)
    complete = not np.isnan(rows).any()
    return replace(batch, rows=rows, names=names, read_at=read_at, complete=complete)


class FittingLane(Lane):
    """Learns every row, and scores none. It may look ahead, so a change holds for a whole batch."""

    def _retiring_seconds(self) -> float:
        return math.inf

    def _changes(self, batch: Batch) -> list[Change]:
        return [change._replace(row=0) for change in super()._changes(batch)]

    def _score(self, batch: Batch, stamps: Stamps) -> None:
        self.stream.fit_more(batch.rows, stamps)


class ProjectingLane(Lane):
    """Gives the scores alone, since the anomaly figures cost d x d a row."""

    def _score(self, batch: Batch, stamps: Stamps) -> Scores:
        return Scores.bare(self.model.project(batch.rows))
