"""The keys and types of a monitor's stored state. `core.stored` says how to declare them."""

from typing import Annotated, Literal

from msgspec import field

from streampca.core import stored as core
from streampca.core.rows import Array
from streampca.core.stored import Amount, Count, Name, Shape, Stored
from streampca.core.stored import check_width as check_width


class Policy(Stored):
    """The live `Policy` checks the values."""

    false_alarm_rate: float
    limits: str
    learn: str
    smoothing: float | None
    accept_after: int
    accept_minutes: float


class Estimate(Stored):
    mean: core.Mean
    covariance: core.Square


class Scorer(Stored):
    basis: core.Basis | None  # None where it is the learner's
    kind: Literal["mahalanobis", "combined", "theory"]
    rate: Amount
    estimate: Estimate | None


class Bounds(Stored):
    centre: Annotated[Array, Shape("d", holes=True)]
    reach: core.Amounts


class Trainer(Stored):
    limit: Annotated[Array, Shape(None, least=0)]
    imputed: core.Covariance | None
    origin: Annotated[Array | None, Shape(None, "d")] = field(name="reference")
    scorer: Scorer | None
    bounds: Bounds | None = None


class Episode(Stored):
    start: Count
    last: Count
    start_time: float | None
    last_time: float | None
    alarms: Count
    peak: float
    columns: tuple[Count, ...]
    features: tuple[Name, ...]
    end: Count | None
    accepted: bool
    place: str = ""


class Episodes(Stored):
    recent: list[Episode]
    brief: Episode | Literal[False] | None  # version 1 has false while an episode is open
    total: Count
    onset: Annotated[Array, Shape("inputs?")]


class Tracker(Stored):
    """Its arrays have no columns until it has judged a row after the warm-up."""

    seen: Count
    level: Amount | None
    episodes: Episodes
    block: Annotated[Array, Shape(None)]
    run_rows: Annotated[Array, Shape(None, "d?", holes=True)]
    moved: Annotated[Array, Shape("d?")]
    jumps: Annotated[Array, Shape("d?")]


class Monitor(Stored):
    policy: Policy
    trainer: Trainer | None = field(default=None, name="baseline")
    tracker: Tracker | None = field(default=None, name="watch")
    held: Annotated[Array | None, Shape(None, "d", holes=True)] = None


class Saved(core.Saved, kw_only=True):
    """A monitor's file, or a plain model's."""

    monitor: Monitor | None = None


class Sums(Stored, kw_only=True):
    rows: Count
    summary: core.Summary | None
    imputed: core.Covariance | None
    quantiles: Annotated[Array, Shape(None, least=0)]
    shift: Annotated[Array | None, Shape(None, "d", holes=True)]
