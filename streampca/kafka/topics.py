"""Creates a job's topics so that what they hold is as safe as the source, and lasts as long."""

import time
from collections.abc import Sequence
from contextlib import suppress

from streampca.kafka.client import PATIENT_SECONDS, Cluster, ClusterError, Topic, Trouble
from streampca.kafka.job import Job

WEEK_MS = 7 * 86_400_000
FOREVER = "-1"
SMALL_SEGMENTS = {"segment.bytes": str(64 * 2**20)}  # only closed segments are ever cleaned
COMPACTED = {"cleanup.policy": "compact", **SMALL_SEGMENTS}
ANY_SIZE = {"cleanup.policy": "delete", "retention.bytes": FOREVER, **SMALL_SEGMENTS}


def create_for(job: Job, cluster: Cluster) -> None:
    """Those that are missing."""
    count = cluster.partitions(job.source)
    roles = {"rejected": (1, {}), "checkpoint": (1, COMPACTED)}
    if job.settings.per_key:
        roles["keys"] = count, COMPACTED
    else:  # the leader deletes deltas, behind a checkpoint; time must not
        roles["deltas"] = 1, ANY_SIZE | {"retention.ms": FOREVER}
    wanted = (Topic(job.topic(role), *shape) for role, shape in roles.items())
    missing = [topic for topic in wanted if not cluster.partitions(topic.name)]
    sink = None
    if not cluster.partitions(job.sink):
        # Outputs keep their inputs' timestamps, from which retention counts.
        sink = _outlasting(cluster.topic_config(job.source))
        missing.append(Topic(job.sink, count, sink))
    if not (job.settings.per_key or cluster.partitions(job.topic("models"))):
        models = _outlasting(sink or cluster.topic_config(job.sink))
        missing.append(Topic(job.topic("models"), 1, ANY_SIZE | models))
    replicas = cluster.replicas(job.source)  # Kafka's default is a single copy
    create(cluster, [topic._replace(replicas=replicas) for topic in missing])


def _outlasting(config: dict[str, str]) -> dict[str, str]:
    """Retention for a week longer than a topic with this config keeps a record."""
    kept = int(config["retention.ms"]) if "delete" in config["cleanup.policy"] else -1
    longer = FOREVER if kept < 0 else str(min(kept + WEEK_MS, 2**63 - 1))
    return {"cleanup.policy": "delete", "retention.ms": longer}


def create(cluster: Cluster, topics: Sequence[Topic]) -> None:
    """Returns once they can be used."""
    if not topics:
        return
    names = ", ".join(topic.name for topic in topics)
    try:
        cluster.create(topics)
    except ClusterError as error:
        raise ClusterError(f"cannot create {names}: {error}") from None
    deadline = time.monotonic() + PATIENT_SECONDS
    while not all(_is_served(cluster, topic.name) for topic in topics):
        if time.monotonic() > deadline:
            raise Trouble(f"created, and not there yet: {names}")
        time.sleep(0.01)


def _is_served(cluster: Cluster, topic: str) -> bool:
    """A new topic is listed a moment before its partitions answer."""
    with suppress(Trouble):
        count = cluster.partitions(topic)
        return bool(count and cluster.offsets(topic, range(count), "end"))
    return False
