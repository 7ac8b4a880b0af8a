"""Two positions for each partition.

E, how far outputs have been emitted, is the committed offset. L, how far what was learned has been
stored, rides in that commit's metadata. State is stored less often than outputs, so L usually lags.
A new owner reads from the smaller, learns from L and emits from E.
"""

import logging
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from streampca.kafka.client import Cluster, ClusterError, Commit, Consumer, RetriableError
from streampca.kafka.job import Job
from streampca.kafka.state import Checkpoint

log = logging.getLogger("streampca")

LABEL = "streampca/1 learned="


@dataclass
class Position:
    emitted: int
    learned: int
    read: int

    def pieces(self, offsets: list[int], horizon: int) -> Iterator[tuple[slice, bool, bool]]:
        """Cuts the next records at both positions: each span, whether to emit, whether to learn."""
        inner = (edge for edge in (self.emitted, self.learned) if self.read < edge < horizon)
        for start, stop in pairwise(sorted({self.read, *inner, max(horizon, self.read)})):
            span = slice(bisect_left(offsets, start), bisect_left(offsets, stop))
            if span.start < span.stop:
                yield span, start >= self.emitted, start >= self.learned

    def advance(self, offset: int) -> None:
        self.read = max(self.read, offset)
        self.emitted = max(self.emitted, self.read)

    def commit(self, source_id: str) -> Commit:
        return Commit(self.emitted, f"{LABEL}{self.learned} topic={source_id}")


def learned_in(commit: Commit) -> int | None:
    """None for an offset that something else committed."""
    found = re.match(rf"{LABEL}(\d+)", commit.metadata)  # a NUL may follow
    return int(found[1]) if found else None


def committed(consumer: Consumer, partitions: Iterable[int], source_id: str) -> dict[int, Commit]:
    """Reads the group's offsets, less any that belong to an earlier topic of the source's name."""
    try:
        commits = consumer.committed(partitions)
    except RetriableError as error:
        raise RetriableError(f"the group's offsets cannot be read ({error})") from None
    return {
        partition: commit
        for partition, commit in commits.items()
        if re.findall(r" topic=(\w+)", commit.metadata) in ([], [source_id])
    }


def lost(job: Job, problem: str, remedy: str) -> None:
    if not job.settings.accept_gaps:
        raise ClusterError(
            f"{problem}. Give --accept-gaps to {remedy}, or start afresh with a new --name"
        )
    log.warning(f"{problem}: will {remedy}")


def first_offsets(job: Job, cluster: Cluster, consumer: Consumer, source_id: str) -> dict[int, int]:
    """Where a group with no state begins: at any offsets set for it, or else the earliest."""
    partitions = range(cluster.partitions(job.source))
    if not partitions:
        raise RetriableError(f"{job.source} was deleted")
    commits = committed(consumer, partitions, source_id)
    if any(learned_in(commit) is not None for commit in commits.values()):
        problem = f"{job.name} has offsets, and its state topics are empty"
        lost(job, problem, "learn anew from those offsets")
    given = {partition: commit.offset for partition, commit in commits.items()}
    return cluster.offsets(job.source, partitions, "start") | given


def restore(
    job: Job, cluster: Cluster, checkpoint: Checkpoint, commits: dict[int, Commit], owned: list[int]
) -> dict[int, Position]:
    firsts, ends = (cluster.offsets(job.source, owned, edge) for edge in ("start", "end"))
    positions = {}
    for partition in owned:
        commit, place = commits.get(partition), f"partition {partition} of {job.source}"
        start = checkpoint.starts.get(partition, firsts[partition])
        sampled = checkpoint.sampled.get(partition, start)
        covered = checkpoint.covered.get(partition, start)
        emitted, learned = commit.offset if commit else start, commit and learned_in(commit)
        if learned is None and (covered > sampled or partition == 0 or emitted != start):
            # A stored checkpoint was committed with partition 0's offset, and a delta with its own.
            fate = "were moved" if commit else "have expired or were deleted"
            emitted = emitted if commit else covered
            lost(job, f"the offsets of {job.name} on {place} {fate}", f"emit from offset {emitted}")
            learned = max(emitted, covered)
        learned = max(learned or 0, sampled)
        if min(emitted, learned) < firsts[partition] or max(emitted, learned) > ends[partition]:
            span = f"offsets {firsts[partition]} to {ends[partition]}"
            problem = f"{place} holds {span}, and the work stands at {min(emitted, learned)}"
            lost(job, problem, "go on with what is there")
            emitted, learned = (
                offset if firsts[partition] <= offset <= ends[partition] else firsts[partition]
                for offset in (emitted, learned)
            )
        positions[partition] = Position(emitted, learned, min(emitted, learned))
    return positions
