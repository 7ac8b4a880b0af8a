"""The monitor's options."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from streampca.core.errors import SettingError
from streampca.core.locks import cached_property
from streampca.core.options import one_of, positive, whole

if TYPE_CHECKING:  # --help imports this module, and must not wait for numpy
    from streampca.core.learner import Learner
    from streampca.core.storage import State

Limits: TypeAlias = Literal["calibrated", "theory"]
Learn: TypeAlias = Literal["normal", "all", "none"]
CHOICES = {"limits": get_args(Limits), "learn": get_args(Learn)}
SETS_THE_LIMIT = ("false_alarm_rate", "limits", "smoothing")
MIN_ACCEPT_ROWS = 10
MAX_HELD_BYTES = 2**31


@dataclass(frozen=True)
class Policy:
    """Checked options. `Monitor` documents each."""

    false_alarm_rate: float = 0.01
    limits: Limits = "calibrated"
    learn: Learn = "normal"
    smoothing: float | None = None
    accept_after: int = 300
    accept_minutes: float = 30.0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            one_of(name, getattr(self, name), choices)
        plain = {
            "false_alarm_rate": positive("false_alarm_rate", self.false_alarm_rate, 0.5),
            "accept_after": whole("accept_after", self.accept_after, MIN_ACCEPT_ROWS),
        }
        if self.smoothing is not None:
            plain["smoothing"] = positive("smoothing", self.smoothing, 1)
        minutes = self.accept_minutes
        plain["accept_minutes"] = 0.0 if minutes == 0 else positive("accept_minutes", minutes)
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    @cached_property
    def block_rows(self) -> int:
        """Enough rows for their quantile to rest on several scores."""
        return min(max(math.ceil(15 / self.false_alarm_rate), 200), 10_000_000)

    @cached_property
    def patience(self) -> int:
        """This many quiet rows close an episode. Chance alarms are too rare to keep it open."""
        return min(max(round(0.3 / self.false_alarm_rate), 2), 30)

    def held_rows(self, learner: "Learner") -> int:
        """The most rows that a monitor holds, during its warm-up or in an episode."""
        return max(learner.schedule.warmup, min(self.accept_after, 2000))

    def check(self, learner: "Learner") -> None:
        """Refuses a model that cannot be monitored with these options."""
        if self.limits == "theory" and not learner.options.is_exact(learner.width):
            raise SettingError(
                'limits="theory" cannot go with method="svd": the SPE limit needs the variances '
                "that the sketch leaves out"
            )
        if 8 * self.held_rows(learner) * learner.width > MAX_HELD_BYTES:
            raise SettingError(
                f"a monitor holds up to {self.held_rows(learner):,} rows, which at "
                f"{learner.width:,} features is past its limit of 2 GiB: lower warmup and "
                "accept_after"
            )

    def state(self) -> "State":
        return {
            "false_alarm_rate": self.false_alarm_rate,
            "limits": self.limits,
            "learn": self.learn,
            "smoothing": self.smoothing,
            "accept_after": self.accept_after,
            "accept_minutes": self.accept_minutes,
        }
