"""What the workers of one name have in common: their topics' names and their settings."""

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Any

from streampca.core.errors import SettingError
from streampca.core.storage import State
from streampca.kafka.address import TOPIC
from streampca.monitor.monitor import Monitor
from streampca.pipeline.settings import Settings, flag

# These may change between runs. The state is the same whatever they are.
FREE = ("accept_after", "accept_minutes")


@dataclass(frozen=True)
class Job:
    source: str
    sink: str
    settings: Settings
    template: Monitor  # new, or from --model; only ever copied
    properties: dict[str, str]

    def __post_init__(self) -> None:
        if not TOPIC.fullmatch(self.topic("checkpoint")):
            raise SettingError(
                "--name may have letters, digits, '.', '_' and '-', up to 238 of them"
            )
        if self.source == self.sink:
            raise SettingError("the sink is the source: the outputs would be read again")
        if self.template.pca.options.window and not self.settings.per_key:
            raise SettingError(
                "--window cannot go with a shared basis, whose rows have no one order across "
                "partitions: use --half-life, or --per-key"
            )
        if self.settings.per_key and self.settings.save:
            raise SettingError("--save cannot go with --per-key: there is no one model to save")
        if self.settings.rejects:
            raise SettingError(f"--rejects is for files: here they go to {self.topic('rejected')}")

    @property
    def name(self) -> str:
        return self.settings.name or f"streampca.{self.source}.{self.sink}"

    def topic(self, role: str) -> str:
        return f"{self.name}.{role}"

    def restore_monitor(self, state: State) -> Monitor:
        """A stored monitor, with this run's values of the settings that are free to change."""
        free = {name: getattr(self.template.policy, name) for name in FREE}
        return Monitor.restore(state, **free)

    def identity(self) -> dict[str, Any]:
        """All that the stored state depends on, as it reads back from JSON."""
        settings, pca = self.settings, self.template.pca
        policy = {k: v for k, v in asdict(self.template.policy).items() if k not in FREE}
        named = ("features", "ignore", "missing_value", "format", "per_key")
        own = {"source": self.source, "sink": self.sink, "model": None}
        if settings.model:
            own["model"] = hashlib.sha256(pca.mean_.tobytes() + pca.var_.tobytes()).hexdigest()[:12]
        whole = pca.arguments() | policy | own | {name: getattr(settings, name) for name in named}
        plain: dict[str, Any] = json.loads(json.dumps(whole))
        return plain

    def check(self, stored: dict[str, Any]) -> None:
        mine = self.identity()
        if different := [k for k in stored | mine if repr(mine.get(k)) != repr(stored.get(k))]:
            changes = "; ".join(
                f"{name if name in ('source', 'sink') else flag(name)} was {stored.get(name)} "
                f"and is now {mine.get(name)}"
                for name in different
            )
            raise SettingError(
                f"{self.name} was started with other settings: {changes}. Restore them, or start "
                "afresh with a new --name, which reads the source from its beginning"
            )
