"""Gives a saved model a person's verdict on one of its episodes."""

from typing import Any

import numpy as np

from streampca.core import storage
from streampca.core.errors import DataError
from streampca.core.storage import State
from streampca.monitor.episodes import Verdict
from streampca.monitor.stream import LocalStream
from streampca.pipeline import stored
from streampca.pipeline.engine import lane_name
from streampca.pipeline.events import episode_id, owner_of


def judge_file(path: str, episode: str, verdict: Verdict) -> None:
    """Replaces the monitor that has the episode, and leaves the rest of the file as it is."""
    state = storage.tree(path)
    if fleet := state.get("fleet"):
        name = lane_name(owner_of(episode) or None)
        if name not in fleet:
            raise DataError(f"{path} has no key {owner_of(episode)!r}: inspect lists its keys")
        lane = _judged(storage.tree(path, fleet[name].tobytes()), path, episode, verdict)
        fleet[name] = np.frombuffer(storage.dumps(lane), np.uint8)
    else:
        state = _judged(state, path, episode, verdict)
    storage.save(state, path)


def _judged(lane: dict[str, Any], path: str, episode: str, verdict: Verdict) -> State:
    with storage.checking(path):
        saved = storage.typed(lane, stored.File)
        stream = LocalStream.restore(saved)
    owner = (saved.stages and saved.stages.key) or ""
    starts = {episode_id(owner, each.start): each.start for each in stream.tracker.episodes.recent}
    if episode not in starts:
        latest = f"its latest are {', '.join(list(starts)[-5:])}" if starts else "it has none"
        raise DataError(f"{path} has no episode {episode}: {latest}")
    stream.judge(starts[episode], verdict)
    return lane | stream.state()
