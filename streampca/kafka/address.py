"""`kafka://host:port/topic`, and a first connection to it."""

import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import NamedTuple

from streampca.core.errors import SettingError
from streampca.kafka.client import DEFAULTS, Cluster, ClusterError, RetriableError
from streampca.kafka.properties import Properties, canonical, is_for_registry, masked, place_of

TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
MODULES = {"confluent-kafka": "confluent", "kafka-python": "kafkapython"}
BOOTSTRAP = {"bootstrap.servers", "metadata.broker.list"}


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


def _brokers(servers: str) -> set[str]:
    """Each as host:port, however the list spells it."""
    names = (name.rpartition("://")[2] for name in servers.lower().replace(",", " ").split())
    return {name if re.search(r":\d+$", name) else f"{name}:9092" for name in names}


def connect(servers: str, client: str, properties: Mapping[str, str]) -> Cluster:
    if client not in MODULES:
        raise SettingError(f"client must be one of {', '.join(MODULES)}, not {client!r}")
    own = {
        name: value
        for name, value in properties.items()
        if not is_for_registry(name) and canonical(name) not in BOOTSTRAP
    }
    cluster: Cluster = import_module(f"streampca.kafka.{MODULES[client]}").Cluster(
        servers, DEFAULTS | own
    )
    return cluster


def reach_group(address: Address, role: str, client: str, properties: Mapping[str, str]) -> Cluster:
    """As `reach`, for the topic with this role of the group that `address` names."""
    advice = "give the group's --name, which is streampca.SOURCE.SINK by default"
    topic = Address(address.servers, f"{address.topic}.{role}")
    return reach(topic, client, properties, must_exist=True, advice=advice)


def reach(
    address: Address, client: str, properties: Mapping[str, str], must_exist: bool, advice: str = ""
) -> Cluster:
    """A first connection. Unlike a later one, it is not tried again.

    `advice` is added to the error for a topic that is missing.
    """
    for name, value in properties.items():
        if canonical(name) in BOOTSTRAP and _brokers(value).isdisjoint(_brokers(address.servers)):
            raise SettingError(
                f"{canonical(name)} ({place_of(name, properties)}) does not list "
                f"{address.servers}, which the address names: remove it, or make them agree"
            )
    with ExitStack() as on_failure:
        try:
            cluster = connect(address.servers, client, properties)
            on_failure.callback(cluster.close)
            found = cluster.partitions(address.topic)
            if properties and client == "kafka-python":  # each part checks only its own properties
                with suppress(RetriableError, ClusterError):
                    cluster.consumer(address.topic, "streampca").close()
                    cluster.producer(None).close()
        except (RetriableError, ClusterError) as error:
            raise ClusterError(
                f"cannot reach {address.topic} on Kafka at {address.servers}: "
                f"{masked(error, properties)}"
            ) from None
        except SettingError as error:
            raise SettingError(masked(error, properties)) from None
        except Exception as error:  # a client refuses a value with any kind of exception
            if not properties:
                raise
            raise SettingError(
                f"{client} refuses a property: {masked(error, properties)}"
            ) from None
        if must_exist and not found:
            missing = f"there is no topic {address.topic} on Kafka at {address.servers}"
            raise ClusterError(f"{missing}: {advice}" if advice else missing)
        on_failure.pop_all()
    if must_exist and isinstance(properties, Properties):
        properties.reads_from(address.topic)
    return cluster
