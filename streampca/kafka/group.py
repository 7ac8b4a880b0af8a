"""A group's stored models, read without joining it. Nothing is written to Kafka."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from streampca.core import storage
from streampca.core.errors import DataError
from streampca.core.storage import State
from streampca.kafka import stored
from streampca.kafka.address import Address, reach
from streampca.kafka.chunks import StateTopicReader, latest
from streampca.kafka.client import Cluster
from streampca.kafka.engines import CLOCK, stored_values
from streampca.kafka.job import Job
from streampca.kafka.leader import follow_deltas
from streampca.kafka.state import Checkpoint
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.engine import OTHERS
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats


def _checkpoint(cluster: Cluster, name: str) -> bytes | None:
    with closing(StateTopicReader(cluster, f"{name}.checkpoint", None)) as reader:
        return latest(reader.read_to_end()).get("checkpoint")


def stored_checkpoint(cluster: Cluster, name: str) -> stored.Checkpoint | None:
    """For a command that does not have the group's settings."""
    topic = f"{name}.checkpoint"
    data = cluster.partitions(topic) and _checkpoint(cluster, name)
    return storage.loads(data, topic, stored.Checkpoint, lambda state: state) if data else None


def _lanes(cluster: Cluster, name: str) -> dict[str, bytes]:
    topic = f"{name}.keys"
    values = stored_values(cluster, topic, range(cluster.partitions(topic)))
    return {name: value for (_, name), value in values.items() if name != CLOCK}


def model_file(job: Job, cluster: Cluster, stats: Stats) -> State:
    """The whole group's model, or its fleet. Deltas after the checkpoint are folded here."""
    data = _checkpoint(cluster, job.name)
    checkpoint = Checkpoint.loads(data, job) if data else None
    if not (checkpoint and checkpoint.schema):
        raise DataError("no record has been learned, so there is no model to save")
    lane = checkpoint.lane
    if lane:
        with closing(follow_deltas(job, cluster, checkpoint)) as deltas:
            for value in deltas.read_to_end():
                checkpoint.fold(value, job)
                stats.pulse()
    else:
        fleet = replace(job.blueprint, fleet={**job.blueprint.fleet, **_lanes(cluster, job.name)})
        if list(fleet.fleet) != [OTHERS]:
            return fleet.state({}, checkpoint.schema)
        lane = replace(fleet, schema=checkpoint.schema).saved_lane(OTHERS)
    if lane.model.n_samples:
        lane.stream.trainer.refresh()
    return job.blueprint.state({OTHERS: lane}, checkpoint.schema)


def stored_fleet(
    servers: str, name: str, client: str, properties: Mapping[str, str]
) -> Blueprint | None:
    """The lanes of a group in which each key has its own model. None for any other group."""
    models = Address(servers, f"{name}.models")
    with closing(reach(models, client, properties, must_exist=False)) as cluster:
        if cluster.partitions(models.topic) and cluster.offsets(models.topic, [0], "end")[0]:
            return None
        state = stored_checkpoint(cluster, name)
        schema = state and state.reading
        if not (state and schema and (state.settings.per_key or schema.key or schema.series)):
            return None
        lanes = _lanes(cluster, name)
    if not lanes:
        raise DataError(f"{name} has stored no key yet")
    return replace(Blueprint.of(Settings()), schema=schema, fleet=lanes)
