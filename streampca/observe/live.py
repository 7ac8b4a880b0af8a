"""The live page's data, which it asks for about once a second."""

import heapq
import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streampca.core.model import Model
from streampca.core.rows import Array
from streampca.core.schedule import Phase
from streampca.observe import status, wording
from streampca.observe.history import Beat, History, Mark
from streampca.observe.ledger import Entry, Told, seconds
from streampca.observe.traces import ANOMALY, NUMBER, READINGS, SCORES, TIME, Recent
from streampca.observe.views import model_view
from streampca.pipeline.lane import Lane
from streampca.pipeline.schema import EMPTY
from streampca.pipeline.stats import Stats

SHOWN_EPISODES = 100
SHOWN_KEYS = 50
SHOWN_POINTS = 600
LOADED_COMPONENTS = 8
RATE_SECONDS = 5
# Rejects are counted over this long, and over at least this many records.
LATELY_SECONDS = 60
LATELY_RECORDS = 20
ABSENT_ROWS = 10
# The page asks so seldom that its answers take this share of the time, within these bounds.
COST_SHARE = 0.005
PAUSES = (1, 10)
NO_COLUMNS = np.zeros(0, int)


class Choice(NamedTuple):
    """What the reader has chosen or typed."""

    key: str | None = None
    episode: str | None = None
    search: str = ""


def live_view(stats: Stats, history: History, choice: Choice) -> dict[str, Any]:
    start = time.thread_time()
    lanes = stats.lanes()
    with history.lock:
        beats = list(history.beats)
        recent = dict(history.recent)
    at = situation(stats, history, lanes)
    found = status.findings(at)
    lane = next((lane for lane in lanes if lane.owner == choice.key), None) if at.is_fleet else None
    model = lane.model if lane else stats.trainer.model if stats.trainer else None
    charted = list(recent.values())
    if at.is_fleet:
        charted = [recent[choice.key]] if choice.key in recent else []
    line = partial(_line, recent, at.now)
    lines = [line(entry) for entry in at.episodes[:SHOWN_EPISODES]]
    chosen = next((entry for entry in at.episodes if entry.told.episode == choice.episode), None)
    view = {
        "title": stats.title,
        "tab": status.tab_title(found, stats.title),
        "note": stats.note,
        "findings": [finding._asdict() for finding in found],
        "tiles": _tiles(stats, at),
        "beats": dict(zip(Beat._fields, zip(*beats, strict=True), strict=False)),
        "drifts": bool(stats.trainer),
        "episodes": lines,
        "episodes_note": _episodes_note(at.episodes),
        "episode": chosen and line(chosen) | _traces(history, chosen.told),
        "keys": _keys(at, lanes, recent, choice.search) if at.is_fleet else None,
        "rows": _rows(history, charted),
        "model": _model(model),
    }
    return view | {"pause": np.clip((time.thread_time() - start) / COST_SHARE, *PAUSES).item()}


def situation(stats: Stats, history: History, lanes: Sequence[Lane]) -> status.Situation:
    now = history.clock()
    is_fleet = any(lane.key is not None for lane in lanes)
    with history.lock:
        marks = list(history.marks)
        beats = list(history.beats)
        entries = history.ledger.entries()
        features, absent = (0, []) if is_fleet else _absent(history)
    emitted = stats.outcomes["emitted"]
    rejected = stats.outcomes["rejected"]
    since = _lately(marks, emitted + rejected)
    # The longest gap may have been an outage, unless it is the only one.
    gaps = np.sort(np.diff([mark.time for mark in marks]))[-2:]
    moved = set() if is_fleet else {n for t in stats.trackers() for n in t.moved_names()}
    return status.Situation(
        now=now,
        started_at=history.started_at,
        last_row_at=history.last_row_at,
        usual_gap=float(gaps[0]) if len(gaps) else 0.0,
        stuck=stats.stuck,
        ready=stats.ready,
        rows=stats.tally.rows,
        rate=_rate(beats, stats.tally.rows, now),
        lag=stats.lag,
        records=emitted + rejected - since.emitted - since.rejected,
        rejected=rejected - since.rejected,
        reasons=stats.reasons.commonest(),
        features=features,
        absent=absent,
        moved=sorted(map(str, moved)),
        is_fleet=is_fleet,
        monitors=len(lanes),
        warm_monitors=sum(map(_is_warm, lanes)),
        group=history.group,
        episodes=_episodes(stats, history, entries),
    )


def _is_warm(lane: Lane) -> bool:
    return lane.model.started and lane.stream.trainer.phase is Phase.LIVE


def _lately(marks: Sequence[Mark], records: int) -> Mark:
    """The counts from before the latest records."""
    for mark in reversed(marks):
        enough = records - mark.emitted - mark.rejected >= LATELY_RECORDS
        if enough and marks[-1].time - mark.time >= LATELY_SECONDS:
            return mark
    return Mark(0, 0, 0)


def _rate(beats: Sequence[Beat], rows: int, now: float) -> float:
    """Over the last few seconds, or since the beat before the last if that is longer."""
    first = next((b for b in reversed(beats[:-1]) if now - b.time >= RATE_SECONDS), None)
    first = first or (beats[0] if beats else None)
    return (rows - first.rows) / (now - first.time) if first and now > first.time else 0.0


def _absent(history: History) -> tuple[int, list[str]]:
    """The number of sensors, and those with no value lately. One that never had any counts."""
    schema = history.schema
    empty = [name for name, reason in schema.passed_over.items() if reason == EMPTY]
    names = dict.fromkeys(() if schema.series else [*schema.fields, *empty], False)
    latest = max(history.recent.values(), key=lambda recent: recent.arrived_at, default=None)
    if not latest:
        return 0, []
    table = latest.table(np.arange(len(latest.names)), ABSENT_ROWS)
    present = np.count_nonzero(~np.isnan(table[:, READINGS:]), axis=0)
    names |= zip(latest.names, map(bool, present), strict=True)
    return len(names), [name for name, present in names.items() if not present]


def _episodes(stats: Stats, history: History, entries: list[Entry]) -> list[Entry]:
    """The board says which open episodes are this worker's, also after a restart or a rebalance."""
    own = {n.latest.id: n.latest for n in stats.board.notices() if n.ended_at is None}
    known = {}
    for entry in entries:
        id = entry.told.episode
        if entry.is_own or history.group != "reading":  # its end may be yet to be read
            known[id] = entry._replace(is_own=id in own) if entry.told.is_open else entry
    for id, event in own.items():
        if not (id in known and known[id].told.is_open):
            known[id] = Entry(Told.of(event), None, history.started_at, is_own=True)

    def urgency(entry: Entry) -> tuple[bool, bool, float]:
        told = entry.told
        if told.is_open:
            return True, told.kind == "anomaly", told.peak or 0
        return False, False, entry.changed_at

    return sorted(known.values(), key=urgency)[::-1]


def _episodes_note(entries: Sequence[Entry]) -> str:
    if not entries:
        return "None so far."
    note = "Those that are open, then the latest. Choose one to see its sensors."
    if len(entries) > SHOWN_EPISODES:
        note += f" These are the first {SHOWN_EPISODES} of {len(entries):,}."
    return note


def _line(recent: dict[str, Recent], now: float, entry: Entry) -> dict[str, Any]:
    rows = recent.get(entry.told.owner)
    fate = status.while_open(entry, now - rows.arrived_at if rows else None)
    return wording.episode(entry.told, fate, entry.opened_at, entry.changed_at)


def _along(table: Array) -> dict[str, Any]:
    is_timed = not np.isnan(table[:, TIME]).all()
    return {
        "axis": "time" if is_timed else "row, counted from 0",
        "x": table[:, TIME if is_timed else NUMBER].tolist(),
        "anomaly": table[:, ANOMALY].round(4).tolist(),
    }


def _traces(history: History, told: Told) -> dict[str, Any]:
    """The blamed readings around an episode, or failing that the latest of an open one."""
    with history.lock:
        excerpt = history.excerpts.get(told.episode)
        recent = history.recent.get(told.owner)
        if excerpt and len(excerpt.table):
            names, table = excerpt.names, excerpt.table
            note = "The episode is shaded."
            if excerpt.stretch > 1:
                note += f" Past its first rows, the worst of each {excerpt.stretch:,} is drawn."
        elif recent and told.is_open:
            names = tuple(r.name for r in told.features if r.name in recent.names)
            table = recent.table(recent.columns(names))
            note = "This worker has not kept its beginning, so these are the latest rows."
        else:
            return {"note": "This worker did not read its rows, or no longer keeps them."}
    view = _along(table)
    ends: list[float | None] = [told.row, told.end_row and told.end_row - 1]
    if view["axis"] == "time":
        ends = [seconds(told.start), seconds(told.end)]
    traces = dict(zip(names, table[:, READINGS:].T.tolist(), strict=True))
    return view | {"note": note, "from": ends[0], "to": ends[1], "traces": list(traces.items())}


def _rows(history: History, charted: Sequence[Recent]) -> dict[str, Any] | None:
    """The latest rows of the chosen key, or of an input that has no keys."""
    if not charted:
        return None
    with history.lock:
        tables = [each.table(NO_COLUMNS, SHOWN_POINTS // len(charted) or 1) for each in charted]
    table = np.concatenate(tables)
    # Rows from before the model had its present number of components are left out.
    counts = np.count_nonzero(~np.isnan(table[:, SCORES:READINGS]), axis=1)
    alike = table[counts >= counts[-1]]
    scores = alike[:, SCORES : SCORES + counts[-1]].T.tolist()
    return _along(table) | {"scores": scores, "alarms": (alike[:, ANOMALY] > 1).tolist()}


def _model(model: Model | None) -> dict[str, Any] | None:
    basis = model.learner.last_basis if model and model.started else None
    return model_view(model, basis, basis, LOADED_COMPONENTS) if model and basis else None


def _keys(
    at: status.Situation, lanes: Sequence[Lane], recent: dict[str, Recent], search: str
) -> dict[str, Any]:
    """This worker's keys, and any other's that is in an episode."""
    worst: dict[str, Entry] = {}
    for entry in at.episodes:
        if entry.told.is_open:
            worst.setdefault(entry.told.owner, entry)
    ranks = {owner: rank for rank, owner in enumerate(worst)}
    own = {lane.owner: lane for lane in lanes}
    wanted = search.strip().casefold()
    matching = [owner for owner in {**own, **worst} if wanted in owner.casefold()]

    def order(owner: str) -> tuple[float, float, str]:
        return ranks.get(owner, math.inf), -recent[owner].anomaly if owner in recent else 0, owner

    def line(owner: str) -> dict[str, Any]:
        rows = recent.get(owner)
        state = wording.title(worst[owner].told) if owner in worst else "Normal"
        if owner not in worst and not _is_warm(own[owner]):
            state = "Warming up"
        last = "none yet" if owner in own else "on another worker"
        return {
            "key": owner,
            "state": state,
            "open": owner in worst,
            "anomaly": f"{rows.anomaly:.2f}" if rows else "",
            "last": f"{wording.duration(at.now - rows.arrived_at)} ago" if rows else last,
        }

    note = f"{len(worst):,} in alarm, worst first."
    if wanted:
        note += f" {len(matching):,} match."
    if len(matching) > SHOWN_KEYS:
        note += f" These are the first {SHOWN_KEYS} of {len(matching):,}: search for any other."
    return {"note": note, "lines": list(map(line, heapq.nsmallest(SHOWN_KEYS, matching, order)))}


def _tiles(stats: Stats, at: status.Situation) -> list[wording.Tile]:
    outcomes = stats.outcomes
    alarms = stats.tally.alarms
    rate = f"{at.rate:,.0f}" if at.rate >= 10 else f"{at.rate:.2g}"
    tiles = [
        ("Rows a second", rate, f"{outcomes['emitted']:,} emitted"),
        ("Rejected", f"{outcomes['rejected']:,}", f"{outcomes['skipped']:,} skipped"),
        ("Alarms", f"{alarms:,}", f"{alarms / (at.rows or 1):.1%} of rows"),
    ]
    if at.lag is not None:
        tiles.insert(1, ("Lag", f"{at.lag:,}", "records waiting"))
    model = stats.trainer.model if stats.trainer else None
    if at.is_fleet:
        troubled = len({entry.told.owner for entry in at.episodes if entry.told.is_open})
        ready = f"{at.warm_monitors:,} of this worker's {at.monitors:,} are ready"
        tiles.append(("Keys in alarm", f"{troubled:,}", ready))
    elif model and model.started and (basis := model.learner.last_basis):
        shape = f"{len(basis.variances)} components, {len(model.names):,} features"
        tiles.append(("Explained", f"{basis.variance_ratios.sum():.1%}", shape))
        solved = model.learner.solved_at
        age = f"solved {wording.duration(at.now - solved)} ago" if solved else ""
        tiles.append(("Model", f"#{basis.id}", age))
    started = f"since {wording.moment(at.started_at)}"
    return [*tiles, ("Running", wording.duration(at.now - at.started_at), started)]
