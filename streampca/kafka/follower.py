"""Follows a group's episodes topic for the live page. It only reads, and joins no group."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from streampca.kafka.address import connect
from streampca.kafka.client import Cluster, ClusterError, RetriableError
from streampca.kafka.job import Job
from streampca.pipeline.stats import Viewer

log = logging.getLogger("streampca")

POLL_SECONDS = 0.1
REST_SECONDS = 0.5
RETRY_SECONDS = 5
LEAVE_SECONDS = 3
MOST_RECORDS = 1000


@contextmanager
def following(servers: str, job: Job, viewer: Viewer | None) -> Iterator[None]:
    """Follows on a thread, with clients of its own. Without a viewer it does nothing."""
    if not viewer:
        yield
        return
    done = threading.Event()
    viewer.set_group("reading")
    thread = threading.Thread(target=_persist, args=[servers, job, viewer, done], daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(LEAVE_SECONDS)


def _persist(servers: str, job: Job, viewer: Viewer, done: threading.Event) -> None:
    """No failure here stops the worker. The page says that the group's episodes are not known."""
    topic = job.topic("episodes")
    told = False
    while not done.is_set():
        try:
            with closing(connect(servers, job.settings.client, job.properties)) as cluster:
                _follow(cluster, topic, viewer, done)
        except (RetriableError, ClusterError) as error:
            if isinstance(error, ClusterError) and not told:
                log.warning(f"the live page cannot read {topic}: {error}")
                told = True
        finally:
            viewer.set_group("unreadable")
        done.wait(RETRY_SECONDS)


def _follow(cluster: Cluster, topic: str, viewer: Viewer, done: threading.Event) -> None:
    while not (partitions := range(cluster.partitions(topic))):  # the worker is yet to create it
        if done.wait(REST_SECONDS):
            return
    starts = cluster.offsets(topic, partitions, "start")
    ends = cluster.offsets(topic, partitions, "stable")
    with closing(cluster.consumer(topic, None)) as consumer:
        consumer.seek(starts)
        while not done.is_set():
            records = consumer.poll(POLL_SECONDS, MOST_RECORDS)
            for value, seconds in zip(records.values, records.seconds().tolist(), strict=True):
                viewer.hear(value or b"", seconds)
            reached = starts | consumer.positions()
            if all(reached[partition] >= end for partition, end in ends.items()):
                viewer.set_group("known")
                done.wait(0 if records else REST_SECONDS)
