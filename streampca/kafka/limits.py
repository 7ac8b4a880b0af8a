"""What a topic's settings let a producer write to it."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from streampca.kafka.client import BATCH_BYTES, Cluster, ClusterError

BATCH_OVERHEAD_BYTES = 200
# What is copied from a record, however large a message may be. A client sends no more than 1 MB.
MAX_CARRIED_BYTES = 900_000
# A timestamp is judged by the broker's clock, some time after it is judged here.
CLOCK_MARGIN_MS = 10 * 60_000


def config_of(cluster: Cluster, topic: str) -> dict[str, str]:
    """Reads a topic's settings. There are none for a user who may not describe them."""
    try:
        return cluster.topic_config(topic)
    except ClusterError:
        return {}


class Limits(NamedTuple):
    """One topic's limits. The defaults are Kafka's own."""

    message_bytes: int = 1_048_588
    needs_key: bool = False
    behind_ms: int = 2**63 - 1
    ahead_ms: int = 3_600_000

    @classmethod
    def of(cls, cluster: Cluster, topic: str) -> "Limits":
        return cls.under(config_of(cluster, topic))

    @classmethod
    def under(cls, config: Mapping[str, str]) -> "Limits":
        usual = DEFAULT_LIMITS

        def allowed_ms(side: str, default: int) -> int:
            # Before Kafka 3.6, one setting stood for both sides.
            names = (f"message.timestamp.{name}.max.ms" for name in (side, "difference"))
            return min(int(config.get(name) or default) for name in names)

        return cls(
            message_bytes=int(config.get("max.message.bytes") or usual.message_bytes),
            needs_key="compact" in config.get("cleanup.policy", ""),
            behind_ms=allowed_ms("before", usual.behind_ms),
            ahead_ms=allowed_ms("after", usual.ahead_ms),
        )

    @property
    def batch_bytes(self) -> int:
        return min(self.message_bytes - BATCH_OVERHEAD_BYTES, BATCH_BYTES)

    def carried_bytes(self, added: int) -> int:
        """Says how much of a record can be copied into a message that adds at most `added`."""
        return min(self.batch_bytes - min(added, self.batch_bytes // 2), MAX_CARRIED_BYTES)

    def timestamps(self, stamps: list[int]) -> list[int]:
        """Replaces each timestamp that the topic would refuse with 0, which stands for now."""
        now = int(1000 * time.time())
        earliest = max(now - max(self.behind_ms - CLOCK_MARGIN_MS, 0), 0)
        latest = now + max(self.ahead_ms - CLOCK_MARGIN_MS, 0)
        if earliest <= min(stamps) and max(stamps) <= latest:
            return stamps
        return [stamp if earliest <= stamp <= latest else 0 for stamp in stamps]


DEFAULT_LIMITS = Limits()
