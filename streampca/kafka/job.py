"""What the workers of one name have in common: their topics' names and their settings."""

import hashlib
import time
from dataclasses import dataclass

import msgspec

from streampca.core.errors import SettingError
from streampca.kafka.address import TOPIC
from streampca.monitor.stream import LocalStream
from streampca.pipeline import stored
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.gather import Clock
from streampca.pipeline.schema import Schema
from streampca.pipeline.settings import Settings, flag


class Identity(msgspec.Struct, kw_only=True):
    """All that a group's stored state depends on. Any other setting may change between runs.

    A setting that is added here needs a default, which is its value in the groups already running.
    """

    source: str
    sink: str
    model: str | None  # a digest of the one that the group began from
    n_components: int | float | None
    method: str
    solver: str
    standardize: bool
    whiten: bool
    ddof: int
    refresh_every: int | None
    warmup: int | None
    half_life: float | None
    window: int | None
    align: str
    gamma: float | None = None
    seed: int | None = None
    n_random_features: int | None = None
    features: tuple[str, ...]
    ignore: tuple[str, ...]
    missing_value: tuple[str, ...]
    format: str | None
    per_key: bool
    time: str | None = None
    time_format: str | None = None
    key: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    every: float | None = None


@dataclass(frozen=True)
class Job:
    """One worker's copy. Its timers all read `clock`."""

    source: str
    sink: str
    blueprint: Blueprint
    properties: dict[str, str]
    clock: Clock = time.monotonic

    def __post_init__(self) -> None:
        if not TOPIC.fullmatch(self.topic("checkpoint")):
            raise SettingError(
                "--name may have letters, digits, '.', '_' and '-', up to 238 of them"
            )
        if self.source == self.sink:
            raise SettingError("the sink is the source: the outputs would be read again")
        if self.blueprint.template.model.options.window and self.may_share_a_basis:
            raise SettingError(
                "--window cannot go with a shared basis, whose rows have no one order across "
                "partitions: use --half-life, --key or --per-key"
            )
        for name, role in (("rejects", "rejected"), ("episodes", "episodes")):
            if getattr(self.settings, name):
                raise SettingError(f"--{name} is for files: here they go to {self.topic(role)}")

    @property
    def settings(self) -> Settings:
        return self.blueprint.settings

    @property
    def name(self) -> str:
        return self.settings.name or f"streampca.{self.source}.{self.sink}"

    def topic(self, role: str) -> str:
        return f"{self.name}.{role}"

    def shares_a_basis(self, schema: Schema) -> bool:
        """Otherwise each key, or the one stream of assembled rows, has a model to itself."""
        return not (self.settings.per_key or schema.key or schema.series)

    def has_one_reader(self, schema: Schema) -> bool:
        """Whether a key's records may lie in any partition, so that one worker reads them all."""
        return not (self.settings.per_key or self.shares_a_basis(schema))

    @property
    def may_share_a_basis(self) -> bool:
        """As far as the settings tell. The first records may yet show keys or series."""
        return self.shares_a_basis(self.blueprint.selection().schema)

    def restored(self, state: stored.Lane) -> LocalStream:
        """A stored monitor, under this run's policy."""
        return LocalStream.restore(state, **self.blueprint.template.policy.state())

    def identity(self) -> Identity:
        template = self.blueprint.template
        values = vars(self.settings) | template.model.arguments()
        values |= {"source": self.source, "sink": self.sink, "model": self._digest()}
        return Identity(**{name: values[name] for name in Identity.__struct_fields__})

    def _digest(self) -> str | None:
        if not self.settings.model:
            return None
        content = b"".join(self.blueprint.fleet.values())
        if not content:
            basis = self.blueprint.template.model.learner.basis()
            content = (basis.mean.origin + basis.mean.offset).tobytes() + basis.var.tobytes()
        return hashlib.sha256(content).hexdigest()[:12]

    def check(self, stored: Identity) -> None:
        before = msgspec.structs.asdict(stored)
        if set(stored.ignore) <= set(self.settings.ignore):  # more fields may be ignored
            before["ignore"] = self.settings.ignore
        changes = [
            f"{name if name in ('source', 'sink') else flag(name)} was {_shown(before[name])} "
            f"and is now {_shown(value)}"
            for name, value in msgspec.structs.asdict(self.identity()).items()
            if repr(value) != repr(before[name])  # 1 component is not all of the variance, 1.0
        ]
        if changes:
            raise SettingError(
                f"{self.name} was started with other settings: {'; '.join(changes)}. Restore them, "
                "or start afresh with a new --name, which reads the source from its beginning"
            )


def _shown(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value
