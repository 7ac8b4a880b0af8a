"""Writes the marker that Kafka skipped, where the way that the transaction went can be proved.

The proof has three steps. The transaction is open on a partition. Then its coordinator says that
the last transaction of that id is complete, which it says only once it has no marker left to write.
Then the same transaction is still open. `transactions.py` sees to it that it is its id's last.

The marker goes straight to the partition's leader. That is one step, and leaves the coordinator's
record as it was, so the proof survives a crash midway. librdkafka has none of these requests, so
kafka-python makes them whichever client the worker uses.
"""

import logging
import re
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from kafka import TopicPartition
from kafka.admin import AbortTransactionSpec

from streampca.kafka.client import ClusterError, RetriableError
from streampca.kafka.job import Job
from streampca.kafka.kafkapython import Cluster, translated, understood

log = logging.getLogger("streampca")

ABORT = (
    "abort it with kafka-transactions.sh abort, which gives up its records, and start again "
    "with --accept-gaps"
)
UNFINISHED = ("Ongoing", "PrepareCommit", "PrepareAbort", "PrepareEpochFence")

Open = set[tuple[Any, Any]]  # a partition, and the state of a producer there


def end_hanging(servers: str, job: Job, topics: Sequence[str]) -> bool:
    """Ends the job's hanging transactions on these topics, and says whether there were any.

    It raises `ClusterError` for one that it may not end, and `RetriableError` if it cannot look.
    """
    try:
        cluster = Cluster(servers, understood(job.properties))
    except Exception as error:  # the properties may be for a way to log in that it lacks
        raise RetriableError(f"kafka-python cannot connect: {type(error).__name__}") from None
    with closing(cluster):
        before, refusal = _open(cluster, topics)
        try:
            outcomes = _outcomes(cluster, job, {state.producer_id for _, state in before})
        except ClusterError as error:  # no reason to stop yet, since they may all be live
            raise RetriableError(str(error)) from None
        after, _ = _open(cluster, topics)
        hanging = [pair for pair in sorted(before & after) if pair[1].producer_id in outcomes]
        for place, state in hanging:
            _end(cluster, place, state, outcomes[state.producer_id])
    if refusal and not hanging:
        raise RetriableError(refusal)
    return bool(hanging)


def _open(cluster: Cluster, topics: Sequence[str]) -> tuple[Open, str]:
    """Lists the open transactions, and gives the last refusal to show a topic's, if any."""
    found: Open = set()
    refusal = ""
    for topic in topics:
        try:
            places = [TopicPartition(topic, index) for index in range(cluster.partitions(topic))]
            with translated():
                described = cluster.admin.describe_producers(places)
        except ClusterError as error:
            refusal = f"{topic}: {error}"
            continue
        found |= {
            (place, state)
            for place, producers in described.items()
            for state in producers.active_producers
            if state.current_transaction_start_offset >= 0
        }
    return found, refusal


def _outcomes(cluster: Cluster, job: Job, producers: set[int]) -> dict[int, bool | None]:
    """Says, for the job's producers that have no transaction under way, whether the last committed.

    None stands for an outcome that cannot be proved.
    """
    if not producers:
        return {}
    with translated():
        listed = cluster.admin.list_transactions(producer_id_filters=producers)
        pattern = re.compile(rf"{re.escape(job.name)}\.[0-9a-f]{{16}}(\.\d+)?")
        ids = {each.transactional_id for some in listed.values() for each in some}
        ours = {id: match for id in ids if (match := pattern.fullmatch(id))}
        described = cluster.admin.describe_transactions(ours)
    outcomes: dict[int, bool | None] = {}
    for id, last in described.items():
        if last.state == "CompleteCommit":  # no worker uses a producer again after an abort
            outcomes[last.producer_id] = True
        elif last.state == "CompleteAbort" and ours[id][1]:
            outcomes[last.producer_id] = False
        elif last.state not in UNFINISHED:
            # The id was taken up again. Or it has no number, so its producer did not wait for
            # markers, and what is open may be an earlier transaction than the one that aborted.
            outcomes[last.producer_id] = None
    return outcomes


def _end(cluster: Cluster, place: Any, state: Any, committed: bool | None) -> None:
    offset = state.current_transaction_start_offset
    where = f"partition {place.partition} of {place.topic} at offset {offset}"
    if committed is None:
        raise ClusterError(
            f"a transaction hangs on {where}, and nothing proves which way it went. To go on, "
            f"{ABORT}. The tool takes --topic {place.topic} --partition {place.partition} "
            f"--start-offset {offset}"
        )
    outcome = "committed" if committed else "aborted"
    try:
        write_marker(cluster, place, state, committed)
    except ClusterError as error:
        raise ClusterError(
            f"a transaction that was {outcome} hangs on {where}, and may not be ended ({error}). "
            "Run one worker as a user who may alter the cluster and read the sink and "
            "__consumer_offsets: it will end it, and nothing is lost"
        ) from None
    log.warning(f"Kafka left a transaction open on {where}: it was {outcome}, and is now ended so")


def write_marker(cluster: Cluster, place: Any, state: Any, committed: bool) -> None:
    """The next epoch fences the producer, so that a second worker's marker can end nothing new."""
    admin = cluster.admin
    epoch = state.producer_epoch + 1
    spec = AbortTransactionSpec(place, state.producer_id, epoch, max(state.coordinator_epoch, 0))
    request = admin._abort_transaction_request(spec)  # its public call can only abort
    request.markers[0].transaction_result = committed

    async def send() -> None:
        (leader,) = await admin._async_get_leader_for_partitions([place])
        response = await admin._manager.send(request, node_id=leader)
        admin._abort_transaction_process_response(response, spec)

    with translated():
        admin._manager.run(send)
