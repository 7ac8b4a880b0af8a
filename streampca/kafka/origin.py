"""Tells the source from an earlier topic of the same name, whose offsets mean nothing in it."""

import time
from contextlib import closing

from streampca.kafka.client import Cluster, ClusterError, RetriableError
from streampca.kafka.job import Job
from streampca.kafka.leader import follow_deltas
from streampca.kafka.positions import lost
from streampca.kafka.state import Checkpoint

CHECK_SECONDS = 2


def existing_id(cluster: Cluster, topic: str) -> str:
    id = cluster.topic_id(topic)
    if id is None:
        raise ClusterError(f"there is no topic {topic} any more: it was deleted")
    return id


class Origin:
    """The source's topic id, as it was when a session began."""

    def __init__(self, job: Job, cluster: Cluster) -> None:
        self.job = job
        self.cluster = cluster
        self.id = existing_id(cluster, job.source)
        self._checked = time.monotonic()

    def check(self) -> None:
        """Proves that all that has been read so far came from this topic."""
        if self.cluster.topic_id(self.job.source) != self.id:
            raise RetriableError(f"{self.job.source} was deleted")
        self._checked = time.monotonic()

    def check_now_and_then(self) -> None:
        if time.monotonic() - self._checked > CHECK_SECONDS:
            self.check()

    def matches(self, checkpoint: Checkpoint) -> bool:
        """Says whether the checkpoint is of this topic. If it is not, that must be accepted."""
        if checkpoint.source_id in (None, self.id):
            return True
        problem = f"{self.job.source} was deleted and made anew"
        lost(self.job, problem, "read the new topic from its beginning")
        return False

    def claim(self, checkpoint: Checkpoint) -> bool:
        """Marks the leader's checkpoint as of this topic, and says whether it had to be rewound.

        A rewound checkpoint keeps all that was learned from the earlier topic.
        """
        job = self.job
        earlier = checkpoint.source_id
        checkpoint.source_id = self.id
        if earlier in (None, self.id):
            return False
        if checkpoint.lane:
            with closing(follow_deltas(job, self.cluster, checkpoint)) as deltas:
                for value in deltas.read_to_end():
                    checkpoint.fold(value, job)
                checkpoint.resume = deltas.resume
        partitions = range(self.cluster.partitions(job.source))
        checkpoint.starts = self.cluster.offsets(job.source, partitions, "start")
        checkpoint.sampled = dict(checkpoint.starts)
        checkpoint.covered = dict(checkpoint.starts)
        return True
