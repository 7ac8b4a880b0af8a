"""Creates a job's topics so that what they hold is as safe as the source, and lasts as long."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

from streampca.kafka.chunks import CHUNK_BYTES
from streampca.kafka.client import PATIENT_SECONDS, Cluster, ClusterError, RetriableError, Topic
from streampca.kafka.job import Job
from streampca.kafka.limits import DEFAULT_LIMITS, Limits, config_of

log = logging.getLogger("streampca")

WEEK_MS = 7 * 86_400_000
FOREVER = "-1"
COMPACTED = {"cleanup.policy": "compact"}
UNBOUNDED = {"cleanup.policy": "delete", "retention.ms": FOREVER, "retention.bytes": FOREVER}
# By role, the settings under which no state is lost. A topic is created with the first.
# The leader deletes deltas, behind a checkpoint; nothing else may.
SAFE = {"checkpoint": [COMPACTED, UNBOUNDED], "keys": [COMPACTED, UNBOUNDED], "deltas": [UNBOUNDED]}
SMALL_SEGMENTS = {"segment.bytes": str(64 * 2**20)}  # only closed segments are ever cleaned
LARGE_MESSAGES = {"max.message.bytes": str(DEFAULT_LIMITS.message_bytes)}
COPIED = "min.insync.replicas"


class Wish(NamedTuple):
    """A topic with the settings that it needs, and others that it can do without."""

    topic: Topic
    optional: Mapping[str, str]

    def granted(self, names: Iterable[str]) -> Topic:
        config = {name: self.optional[name] for name in names}
        return self.topic._replace(config={**config, **self.topic.config})


def roles(job: Job) -> list[str]:
    """Lists the roles of the topics that bear the job's name."""
    return [
        "rejected",
        "episodes",
        "checkpoint",
        "keys",
        *(["deltas", "models"] * job.may_share_a_basis),
    ]


def written(job: Job) -> list[str]:
    return [job.sink, *map(job.topic, roles(job))]


def prepare(job: Job, cluster: Cluster) -> None:
    """Creates the topics that are missing, and refuses any that would lose what it is given."""
    _create_missing(job, cluster)
    for role in roles(job):
        topic = job.topic(role)
        if config := config_of(cluster, topic):
            _check(topic, role, config)
        elif role in SAFE:
            log.warning(f"the retention of {topic} is unchecked: that takes DescribeConfigs on it")


def _check(topic: str, role: str, config: dict[str, str]) -> None:
    limits = Limits.under(config)
    safe = SAFE.get(role, [{}])
    if role == "rejected":
        wanted = {"cleanup.policy": "delete"} if limits.needs_key else {}
    elif limits.batch_bytes < CHUNK_BYTES + 1024:
        wanted = LARGE_MESSAGES
    elif any(all(config.get(k, v) == v for k, v in each.items()) for each in safe):
        wanted = {}
    else:
        wanted = {name: value for name, value in safe[0].items() if config.get(name) != value}
    if wanted:
        found = {name: config.get(name, "") for name in wanted}
        raise ClusterError(
            f"{topic} has {_listed(found)}, under which records would be lost or refused: "
            f"set {_listed(wanted)} on it"
        )


def _listed(config: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.items())


def _create_missing(job: Job, cluster: Cluster) -> None:
    missing = [role for role in roles(job) if not cluster.partitions(job.topic(role))]
    has_sink = cluster.partitions(job.sink)
    if has_sink and not missing:
        return
    count = cluster.partitions(job.source)
    replicas = cluster.replicas(job.source)  # Kafka's default is a single copy
    source = config_of(cluster, job.source)
    durable = {COPIED: source[COPIED]} if COPIED in source else {}
    # Outputs keep their inputs' timestamps, from which retention counts.
    sink = config_of(cluster, job.sink) if has_sink else _outlasting(source)
    wishes = [] if has_sink else [Wish(Topic(job.sink, count, {}, replicas), durable | sink)]
    for role in missing:
        optional = durable | LARGE_MESSAGES
        if role == "rejected":
            optional |= {"cleanup.policy": "delete"}
        else:
            optional |= SMALL_SEGMENTS
        if role == "models":
            optional |= UNBOUNDED | _outlasting(sink)
        needed = SAFE.get(role, [{}])[0]
        topic = Topic(job.topic(role), count if role == "keys" else 1, needed, replicas)
        wishes.append(Wish(topic, optional))
    create(cluster, wishes)


def _outlasting(config: dict[str, str]) -> dict[str, str]:
    """Retention for a week longer than a topic with this config keeps a record."""
    expires = "delete" in config.get("cleanup.policy", "")
    kept = int(config.get("retention.ms", FOREVER)) if expires else -1
    longer = FOREVER if kept < 0 else str(min(kept + WEEK_MS, 2**63 - 1))
    return {"cleanup.policy": "delete", "retention.ms": longer}


def create(cluster: Cluster, wishes: Sequence[Wish]) -> None:
    """Returns once the topics can be used."""
    topics = [wish.granted(wish.optional) for wish in wishes]
    try:
        cluster.create(topics)
    except ClusterError:
        for wish in wishes:
            _create_as_allowed(cluster, wish)
    names = ", ".join(topic.name for topic in topics)
    deadline = time.monotonic() + PATIENT_SECONDS
    while not all(_is_served(cluster, topic.name) for topic in topics):
        if time.monotonic() > deadline:
            raise RetriableError(f"created, and not there yet: {names}")
        time.sleep(0.01)


def _create_as_allowed(cluster: Cluster, wish: Wish) -> None:
    """Managed clusters refuse some settings. This keeps as many as the broker takes."""
    name = wish.topic.name
    for size in range(len(wish.optional), -1, -1):
        for kept in combinations(wish.optional, size):
            try:
                cluster.create([wish.granted(kept)])
            except ClusterError as error:
                refusal = error
                continue
            if dropped := {k: v for k, v in wish.optional.items() if k not in kept}:
                log.warning(f"{name} is created without {_listed(dropped)}: the broker refuses")
            return
    needs = f", which needs {_listed(wish.topic.config)}" if wish.topic.config else ""
    raise ClusterError(f"cannot create {name}{needs}: {refusal}")


def _is_served(cluster: Cluster, topic: str) -> bool:
    """A new topic is listed a moment before its partitions answer."""
    with suppress(RetriableError):
        count = cluster.partitions(topic)
        return bool(count and cluster.offsets(topic, range(count), "end"))
    return False
