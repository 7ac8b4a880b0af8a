"""What a person's verdict on an episode does to a stream's tracker and its trainer."""

from streampca.core.errors import SettingError
from streampca.core.options import one_of
from streampca.monitor.allowances import departure
from streampca.monitor.episodes import Episode
from streampca.monitor.policy import MIN_ACCEPT_ROWS
from streampca.monitor.tracker import Tracker
from streampca.monitor.training import Trainer


def apply(tracker: Tracker, trainer: Trainer, start: int, verdict: str) -> None:
    """Nothing changes if the verdict is refused."""
    one_of("verdict", verdict, ("normal", "fault"))
    episode = tracker.episodes.find(start)
    if not episode:
        known = ", ".join(str(other.start) for other in tracker.episodes.recent[-5:]) or "none"
        raise SettingError(f"no recent episode starts at row {start} (the latest: {known})")
    if episode.verdict == "normal" and verdict == "fault":
        raise SettingError(f"episode {start} was judged normal, which is for good")
    if verdict == "fault":
        _fault(tracker, trainer, episode)
    elif episode.verdict != "normal":
        episode.verdict = "normal"
        _normal(tracker, trainer, episode)
    tracker.settle()


def _is_provisional(tracker: Tracker, trainer: Trainer, episode: Episode) -> bool:
    probation = tracker.shifts.probation
    return bool(probation and trainer.reference().former and episode.start in probation.starts)


def _fault(tracker: Tracker, trainer: Trainer, episode: Episode) -> None:
    provisional = _is_provisional(tracker, trainer, episode)
    if episode.accepted and not provisional and episode.start not in tracker.shifts.forgotten:
        raise SettingError(
            f"the acceptance of episode {episode.start} cannot be undone, as the baseline from "
            "before it is no longer kept: fit the model again on healthy rows"
        )
    episode.verdict = "fault"
    if provisional:
        trainer.revert(remember=False)
        tracker.reopen(episode)
    elif episode.accepted:  # it has gone already, and is now no step toward an operating mode
        trainer.disown()


def _normal(tracker: Tracker, trainer: Trainer, episode: Episode) -> None:
    sensors = tracker.sensors
    if episode.kind == "silent":
        tracker.excuse_silence(episode)
    elif sensors and episode.kind in ("stuck", "missing"):
        (sensors.stuck if episode.kind == "stuck" else sensors.missing).excuse(
            episode, tracker.seen
        )
    elif sensors and episode is sensors.drift.episode:
        sensors.drift.end(tracker.seen, accepted=True)
    elif episode.alarms:
        blamed = departure(episode, tracker.names, trainer.model.learner.width)
        for offset in [blamed, *tracker.deviations.of(episode)]:
            trainer.allow(offset)
        if episode.end is None:
            _accept_now(tracker, trainer, episode)
        elif _is_provisional(tracker, trainer, episode):
            trainer.confirm()
            tracker.shifts.probation = None


def _accept_now(tracker: Tracker, trainer: Trainer, episode: Episode) -> None:
    """Ends an open episode. Its rows are learned only if they hold no other episode's fault."""
    nested = tracker.evidence.nested
    evidence = next(evidence for evidence in nested if evidence.run is episode)
    evidence.end_further(tracker.seen - 1)
    if evidence is not tracker.evidence:
        evidence.end(tracker.seen - 1, accepted=True)
        return
    held = tracker.shifts.held
    if len(nested) == 1 and held and held.withheld.sum() >= MIN_ACCEPT_ROWS:
        trainer.accept(held, for_good=True)
    tracker.accept(provisionally=False)
