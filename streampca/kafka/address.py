"""`kafka://host:port/topic`, the client's properties, and a first connection."""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from streampca.core.errors import SettingError
from streampca.kafka.client import DEFAULTS, Cluster, ClusterError, Trouble
from streampca.pipeline.settings import Settings

TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
MODULES = {"confluent-kafka": "confluent", "kafka-python": "kafkapython"}
REGISTRY_PREFIX = "schema.registry."
# Exactly-once delivery rests on these.
FIXED = {"group.id", "group.protocol", "transactional.id", "enable.auto.commit", "isolation.level"}
FIXED |= {"auto.offset.reset", "partition.assignment.strategy", "enable.idempotence", "acks"}
FIXED |= {"group.instance.id", "enable.partition.eof", "allow.auto.create.topics"}


class Address(NamedTuple):
    servers: str
    topic: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        servers, _, topic = url.removeprefix("kafka://").partition("/")
        if "@" in url:
            raise SettingError("a Kafka address takes no password: put it in a --kafka-config file")
        if not (url.startswith("kafka://") and servers and TOPIC.fullmatch(topic)):
            raise SettingError(f"{url} is not of the form kafka://host:port/topic")
        return cls(servers, topic)


def read_properties(settings: Settings) -> dict[str, str]:
    lines = list(settings.kafka_property)
    if settings.kafka_config:
        lines = Path(settings.kafka_config).read_text("utf-8-sig").splitlines() + lines
    properties = {}
    for line in map(str.strip, lines):
        if line and not line.startswith("#"):
            name, equals, value = (part.strip() for part in line.partition("="))
            if not equals:  # not echoed: it may be a secret
                raise SettingError("each Kafka property must be of the form key=value")
            if name.replace("_", ".") in FIXED:
                raise SettingError(f"the Kafka property {name} cannot be set: delivery rests on it")
            properties[name] = value
    return properties


def connect(servers: str, client: str, properties: Mapping[str, str]) -> Cluster:
    if client not in MODULES:
        raise SettingError(f"client must be one of {', '.join(MODULES)}, not {client!r}")
    own = {
        name: value for name, value in properties.items() if not name.startswith(REGISTRY_PREFIX)
    }
    cluster: Cluster = import_module(f"streampca.kafka.{MODULES[client]}").Cluster(
        servers, DEFAULTS | own
    )
    return cluster


def reach(
    address: Address, client: str, properties: Mapping[str, str], must_exist: bool
) -> Cluster:
    """A first connection. Unlike a later one, it is not tried again."""
    try:
        cluster = connect(address.servers, client, properties)
        found = cluster.partitions(address.topic)
    except (Trouble, ClusterError) as error:
        raise ClusterError(
            f"cannot reach {address.topic} on Kafka at {address.servers}: {error}"
        ) from None
    if must_exist and not found:
        cluster.close()
        raise ClusterError(f"there is no topic {address.topic} on Kafka at {address.servers}")
    return cluster
