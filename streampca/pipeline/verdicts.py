"""A person's verdict on an episode of a stored monitor."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streampca.core import storage
from streampca.core.errors import SettingError
from streampca.core.storage import State
from streampca.monitor.episodes import Verdict
from streampca.monitor.stream import LocalStream, Stream
from streampca.pipeline import stored
from streampca.pipeline.engine import lane_name
from streampca.pipeline.events import Ruling, owner_of


def judge(streams: Iterable[Stream[Any]], owner: str, id: str, verdict: Verdict) -> Ruling:
    """Gives the verdict to the one that has the episode. Their ids begin with `owner`."""
    known = []
    for stream in streams:
        for episode in stream.tracker.episodes.recent:
            ruling = Ruling.on(owner, episode, verdict)
            if ruling.episode == id:
                stream.judge(episode.start, verdict)
                return ruling
            known.append(ruling.episode)
    latest = f"the latest are {', '.join(known[-5:])}" if known else "check its key and its row"
    raise SettingError(f"there is no recent episode {id}: {latest}")


def judge_file(path: str, id: str, verdict: Verdict) -> None:
    """Replaces the monitor that has the episode, and leaves the rest of the file as it is."""
    state = storage.tree(path)
    if fleet := state.get("fleet"):
        name = lane_name(owner_of(id) or None)
        if name not in fleet:
            raise SettingError(f"{path} has no key {owner_of(id)!r}: inspect lists its keys")
        lane = _judged(storage.tree(path, fleet[name].tobytes()), path, id, verdict)
        fleet[name] = np.frombuffer(storage.dumps(lane), np.uint8)
    else:
        state = _judged(state, path, id, verdict)
    storage.save(state, path)


def _judged(lane: State, path: str, id: str, verdict: Verdict) -> State:
    with storage.checking(path):
        saved = storage.typed(lane, stored.File)
        stream = LocalStream.restore(saved)
    judge([stream], (saved.stages and saved.stages.key) or "", id, verdict)
    return lane | stream.state()
