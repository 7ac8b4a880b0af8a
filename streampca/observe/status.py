"""What the live page says at a glance. Every state and its wording is decided here.

Each rule gives a finding or none. The first finding is the headline, and the others stand under it.
"Normal" is said only when no rule has anything to say.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from streampca.observe import wording
from streampca.observe.ledger import Entry
from streampca.observe.wording import counted, duration, listed, moment
from streampca.pipeline.stats import GroupState

# A shorter pause is not worth a word, and one of up to a minute is no silence.
PAUSE_SECONDS = 10
SILENT_SECONDS = 60
SILENT_GAPS = 2.5
BEHIND_SECONDS = 30
REJECTED_SHARE = 0.1
READY_SHARE = 0.9
NEWS_SECONDS = 3600  # for which an episode that has ended is still mentioned


class Finding(NamedTuple):
    """One thing that is so."""

    state: str
    tone: Literal["good", "neutral", "warning", "bad"]
    headline: str
    detail: str


@dataclass(frozen=True)
class Situation:
    """The facts that the status follows from. Times are in seconds, by this machine's clock."""

    now: float
    started_at: float
    last_row_at: float | None
    usual_gap: float = 0.0  # between arrivals of records
    stuck: bool = False
    ready: bool = True
    rows: int = 0
    rate: float = 0.0  # of rows a second
    lag: int | None = None
    records: int = 0  # lately
    rejected: int = 0  # of those
    reasons: Sequence[tuple[str, int]] = ()
    features: int = 0
    absent: Sequence[str] = ()  # the features with no value in the latest rows
    moved: Sequence[str] = ()
    is_fleet: bool = False
    monitors: int = 1
    warm_monitors: int = 1
    group: GroupState = "none"
    episodes: Sequence[Entry] = ()  # the open ones first, worst first; then the latest to end

    @property
    def quiet(self) -> float:
        return self.now - (self.last_row_at or self.started_at)

    @property
    def is_silent(self) -> bool:
        return self.quiet > max(SILENT_SECONDS, SILENT_GAPS * self.usual_gap)

    def ongoing(self, alarms: bool) -> list[Entry]:
        opened = (entry for entry in self.episodes if entry.told.is_open)
        return [entry for entry in opened if (entry.told.kind == "anomaly") == alarms]

    def news(self, event: str) -> list[Entry]:
        lately = (entry for entry in self.episodes if self.now - entry.changed_at < NEWS_SECONDS)
        return [entry for entry in lately if entry.told.event == event]


def _stuck(at: Situation) -> Finding | None:
    return (
        Finding("stuck", "bad", "Stuck.", "The worker has stopped turning.") if at.stuck else None
    )


def _unready(at: Situation) -> Finding | None:
    if at.ready:
        return None
    return Finding("unready", "warning", "Not connected to its source.", "The worker keeps trying.")


def _silent(at: Situation) -> Finding | None:
    if at.last_row_at is None or not at.is_silent:
        return None
    detail = f"The last reached this worker at {moment(at.last_row_at)}."
    return Finding("silent", "warning", f"No row for {duration(at.quiet)}.", detail)


def _episodes(at: Situation, entries: list[Entry]) -> tuple[str, str]:
    """A headline for the worst of some open episodes, and a detail that counts the others."""
    worst = entries[0]
    told = worst.told
    owners = list(dict.fromkeys(entry.told.owner for entry in entries))
    place = f" in {told.owner}" if told.owner else ""
    names = listed([reading.name for reading in told.features])
    look = f": {'look at ' * (told.kind == 'anomaly')}{names}" if names else ""
    detail = f"Since {wording.began(told, worst.opened_at)}."
    if worst.is_own and at.is_silent:
        detail += " It was open when the rows stopped."
    if worst.opened_at is None or worst.opened_at < at.started_at:
        detail += f" It began before this worker started, at {moment(at.started_at)}."
    if len(owners) > 1:
        detail += f" Also in {listed(owners[1:], 5)}: {len(owners):,} in all."
    return f"{wording.title(told)}{place}{look}.", detail


def _alarm(at: Situation) -> Finding | None:
    entries = at.ongoing(alarms=True)
    return Finding("alarm", "bad", *_episodes(at, entries)) if entries else None


def _faulty(at: Situation) -> Finding | None:
    entries = at.ongoing(alarms=False)
    return Finding(entries[0].told.kind, "warning", *_episodes(at, entries)) if entries else None


def _rejecting(at: Situation) -> Finding | None:
    if not at.rejected or at.rejected < REJECTED_SHARE * at.records:
        return None
    headline = f"{at.rejected:,} of the last {counted(at.records, 'record')} rejected."
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in at.reasons)
    detail = f"The commonest reasons since the start: {reasons}."
    return Finding("rejecting", "warning", headline, detail)


def _blind(at: Situation) -> Finding | None:
    if not at.absent or 2 * len(at.absent) < at.features:
        return None
    headline = f"No readings from {len(at.absent):,} of {counted(at.features, 'sensor')}."
    return Finding("blind", "warning", headline, f"They are {listed(at.absent)}.")


def _unknown_group(at: Situation) -> Finding | None:
    detail = {
        "reading": "Their topic is still being read.",
        "unreadable": "Their topic cannot be read, so another worker may be in alarm.",
    }.get(at.group)
    headline = "The group's episodes are not known."
    return Finding("alone", "warning", headline, detail) if detail else None


def _accepted(at: Situation) -> Finding | None:
    entries = at.news("accepted")
    if not entries:
        return None
    told = entries[0].told
    place = f" in {told.owner}" if told.owner else ""
    what = "The absence of" if told.kind in ("missing", "silent") else "A change in"
    names = listed([reading.name for reading in told.features]) or "the readings"
    when = wording.ended(told, entries[0].changed_at)
    others = f" {len(entries):,} were accepted in the last hour." * (len(entries) > 1)
    headline = f"{what} {names}{place} was accepted as normal {when}."
    return Finding("accepted", "warning", headline, f"It alarms no more.{others}")


def _waiting(at: Situation) -> Finding | None:
    if at.last_row_at is not None:
        return None
    detail = f"None has reached this worker since it started, at {moment(at.started_at)}."
    return Finding("waiting", "neutral", "Waiting for the first rows.", detail)


def _readiness(at: Situation) -> str:
    return f"{at.warm_monitors:,} of {counted(at.monitors, 'key')} ready."


def _warming(at: Situation) -> Finding | None:
    if at.last_row_at is None or at.warm_monitors >= READY_SHARE * at.monitors:
        return None
    detail = _readiness(at) if at.is_fleet else f"{counted(at.rows, 'row')} so far."
    return Finding(
        "warming", "warning", "Warming up.", f"{detail} Only a wild value can alarm yet."
    )


def _behind(at: Situation) -> Finding | None:
    """A few records may wait at any rate, as a transaction's marker counts as one."""
    if not at.lag or at.lag <= max(BEHIND_SECONDS * at.rate, 100):
        return None
    return Finding("behind", "warning", "Behind.", f"{counted(at.lag, 'record')} waiting.")


def _normal(at: Situation) -> Finding:
    remarks = ["No episode is open."]
    if closed := at.news("closed"):
        remarks.append(f"The last ended {wording.ended(closed[0].told, closed[0].changed_at)}.")
    if at.warm_monitors < at.monitors:
        remarks.append(_readiness(at))
    if at.moved:
        remarks.append(f"Constant until now, and moving: {listed(at.moved, 5)}.")
    return Finding("normal", "good", "Normal.", " ".join(remarks))


RULES = (
    *(_stuck, _unready, _silent, _alarm, _faulty, _rejecting, _blind),
    *(_accepted, _waiting, _warming, _behind, _unknown_group),
)


def findings(at: Situation) -> list[Finding]:
    first, *rest = [finding for rule in RULES if (finding := rule(at))] or [_normal(at)]
    if at.last_row_at is not None and at.quiet > PAUSE_SECONDS and not at.is_silent:
        first = first._replace(detail=f"{first.detail} The last row came {duration(at.quiet)} ago.")
    if any(finding.tone == "bad" for finding in rest):
        first = first._replace(tone="bad")
    return [first, *rest]


def tab_title(found: Sequence[Finding], title: str) -> str:
    """An alarm shows whatever else is so."""
    shown = next((finding for finding in found if finding.state == "alarm"), found[0])
    mark = {"bad": "\N{LARGE RED CIRCLE} ", "warning": "\N{WARNING SIGN} "}.get(shown.tone, "")
    return f"{mark}{shown.headline.removesuffix('.')} \N{MIDDLE DOT} {title or 'streampca'}"


def while_open(entry: Entry, quiet: float | None) -> str:
    """`quiet` is how long ago this worker last had a row of the episode's key, if ever."""
    if not entry.is_own:
        return "open, on another worker"
    if quiet is None:
        return "open; no row since this worker took it up"
    return f"open; no row for {duration(quiet)}" if quiet > PAUSE_SECONDS else "going on"
