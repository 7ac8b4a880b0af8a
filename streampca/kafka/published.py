"""Published bases: what a downstream consumer needs to turn scores back into rows.

Each value in `<name>.models` is named by its model's id, and ids rise along the topic.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

from streampca.core import storage
from streampca.core.basis import Basis
from streampca.core.features import Features
from streampca.core.fourier import inputs_of
from streampca.core.learned import Learned
from streampca.core.model import Model
from streampca.core.rows import Array
from streampca.kafka import stored
from streampca.kafka.address import Address, reach_group
from streampca.kafka.chunks import StateTopicReader
from streampca.kafka.client import ClusterError


def dumps(model: Model) -> bytes:
    slim = replace(model.learner.basis(), covariance=None)
    return storage.dumps(
        {"features": model.names, "arguments": model.arguments(), "basis": slim.state()}
    )


class Published(Learned):
    """One basis, with the learned values of `StreamingPCA`."""

    def __init__(self, state: stored.Published) -> None:
        self._basis = Basis.restore(state.basis)
        self.features: list[str] = list(state.features)
        self.arguments: dict[str, Any] = dict(state.arguments)

    @property
    def basis(self) -> Basis:
        return self._basis

    def inverse_transform(self, scores: Any) -> Array:
        """(n, d) rows, in the order of `features`, from (n, k) scores."""
        rows = self.basis.reconstruct(Features(self.n_components_, None).rows(scores))
        if "gamma" in self.arguments:
            return inputs_of(rows, len(self.features), self.arguments["gamma"])
        return rows


class ModelReader:
    """Fetches the models of the group `name` by the id that each output carries.

    `properties` are Kafka client properties. The latest 128 models asked for are kept.
    """

    def __init__(
        self,
        servers: str,
        name: str,
        *,
        client: str = "confluent-kafka",
        properties: Mapping[str, str] | None = None,
    ) -> None:
        self.topic = f"{name}.models"
        self._cluster = reach_group(Address(servers, name), "models", client, properties or {})
        self._log = StateTopicReader(self._cluster, self.topic, None)
        self.get = lru_cache(128)(self._find)

    def latest(self) -> Published:
        return self._find(None)

    def _find(self, id: int | None) -> Published:
        """By bisection over offsets, since the topic may hold weeks of models."""
        start = low = self._cluster.offsets(self.topic, [0], "start")[0]
        high, found = self._cluster.offsets(self.topic, [0], "end")[0], None
        while low < high:
            middle = (low + high) // 2
            self._log.seek(middle)
            name, value, _ = next(self._log.read_to_end(), ("", b"", 0))
            if name and (id is None or int(name) <= id):
                low, found = middle + 1, (int(name), value)
                if int(name) == id:
                    break
            else:
                high = middle
        if not found or id not in (None, found[0]):
            expired = ", or it has expired" if start else ""
            raise ClusterError(
                f"{self.topic} has no model{'' if id is None else f' {id}'}{expired}"
            )
        return storage.loads(found[1], self.topic, stored.Published, Published)

    def close(self) -> None:
        self._log.close()
        self._cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
