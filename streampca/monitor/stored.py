"""The keys and types of a monitor's stored state. `core.stored` says how to declare them."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, field

from streampca.core import stored as core
from streampca.core.rows import Array
from streampca.core.stored import Amount, Count, Name, Shape, Stored
from streampca.core.stored import check_width as check_width
from streampca.monitor.views import HARMONICS

FEW = {"two": 2, "three": 3, "four": 4, "seven": 7}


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
    noise: Annotated[Array | None, Shape("two", "d", least=0)] = None


class Bounds(Stored):
    centre: Annotated[Array, Shape("d", holes=True)]
    reach: core.Amounts


class View(Stored):
    weight: Amount
    matrix: Annotated[Array, Shape("parts", "d")]

    def lengths(self) -> core.Lengths:
        return {"parts": 4 + 2 * HARMONICS + self.matrix.shape[-1]}


class Views(Stored):
    daily: View | None
    change: View | None
    longest_gap: Amount | None
    undecided: bool


class ViewSums(Stored):
    summary: core.Covariance
    powers: Annotated[Array, Shape("three", "values", least=0)]

    def lengths(self) -> core.Lengths:
        width = self.powers.shape[-1]
        return {"d": width + 2 * HARMONICS, "values": width}


class SeriesSums(Stored):
    level: ViewSums
    change: ViewSums
    rows: Count
    log_gaps: Amount
    span: tuple[float, float] | None
    unsolved: Count = 0
    solved_weight: Amount = 0.0


class Series(Stored):
    sums: SeriesSums
    views: Views
    limits: tuple[list[Amount], list[Amount]]


class Late(Stored):
    early: core.Covariance
    masks: Annotated[Array, Shape("two", "d")]


class Former(Stored):
    model: core.Model
    trainer: "Trainer"
    sample: Annotated[Array, Shape(None, "d", holes=True)]
    accepted_at: Count


class Shifts(Stored):
    former: Former | None
    forgotten: Annotated[Array | None, Shape("shifts", None, "d", holes=True)]
    expiries: list[Count]


Sizes: TypeAlias = Annotated[Array | None, Shape("three", "d", least=0, holes=True)]
Labels: TypeAlias = Annotated[Array | None, Shape("two", "held", holes=True)]


class Trainer(Stored):
    limit: Annotated[Array, Shape(None, least=0)]
    imputed: core.Covariance | None
    origin: Annotated[Array | None, Shape(None, "d")] = field(name="reference")
    scorer: Scorer | None
    bounds: Bounds | None = None
    resolution: Sizes = None
    memory: Amount = 0.0
    late: Late | None = None
    due: Count | None = None
    offsets: Annotated[Array | None, Shape(None, "d")] = None
    fitted: Annotated[Array | None, Shape("two", None, least=0)] = None
    series: Series | None = None
    shifts: Shifts | None = None

    def lengths(self) -> core.Lengths:
        return FEW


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
    kind: Literal["anomaly", "stuck", "missing", "silent"] = "anomaly"
    readings: tuple[tuple[float | None, float | None], ...] = ()
    verdict: Literal["normal", "fault"] | None = None


class Episodes(Stored):
    recent: list[Episode]
    total: Count
    # Version 1 had these, for a run of alarms that was not yet an episode.
    brief: Episode | Literal[False] | None = None
    onset: Annotated[Array | None, Shape("inputs?")] = None


class Deviations(Stored):
    starts: list[int]  # of their episodes
    means: Annotated[Array, Shape(None, "d")]


class Evidence(Stored):
    brief: Episode | None
    start: Count | None
    sum: float
    row: Count
    anomaly: Amount
    patience: Annotated[int, Meta(gt=0)]
    previous: Count | None
    first_times: list[float]
    alarms_when_checked: Count
    suspects: list[tuple[Literal[0, 1, 2], Amount]]
    onset: Annotated[Array | None, Shape(None, "two", "d", holes=True)]
    worst: Count | None = None
    recurs: bool = False
    further_alarms: Count = 0
    left_out: tuple[Count, ...] = ()
    ratios: tuple[float, float] | None = None
    further: "Evidence | None" = None


class Clock(Stored):
    stamps: tuple[float, float, float] | None
    rows: Count
    pauses: tuple[Amount, Amount, float]


class Trail(Stored):
    clock: Clock
    time: float | None
    recent: Annotated[Array | None, Shape("four", "d", holes=True)]


class Block(Stored):
    counts: tuple[Count, Count, Count]
    highest: Annotated[Array, Shape("three", None)]


class Drift(Stored):
    table: Annotated[Array, Shape("four", "inputs")]
    count: Count
    since: float | None
    start: Count | None


class Sensors(Stored):
    rows: Annotated[Array, Shape(None, "inputs", holes=True)]
    since: float | None
    rests: Annotated[Array, Shape("two", "seven", "inputs", holes=True)]
    drift: Drift


class Probation(Stored):
    starts: list[Count]
    accepted_at: Count
    ends_at: Count
    alarms: Count
    former: Count | None
    trail: Trail
    level: Amount | None


class Tracker(Stored, kw_only=True):
    """Its arrays have no columns until it has judged a row after the warm-up."""

    seen: Count
    level: Amount | None
    episodes: Episodes
    block: Annotated[Array | None, Shape(None)] = None  # version 1 had every index of the block
    highest: Block | None = None
    run_rows: Annotated[Array | None, Shape("held", "d?", holes=True)]
    run_labels: Labels = None
    shadow_ends: Count = 0
    forgotten: tuple[Count, ...] = ()
    moved: Annotated[Array, Shape("d?")]
    jumps: Annotated[Array, Shape("d?")]
    evidence: Evidence | None = None
    deviations: Deviations | None = None
    trail: Trail | None = None
    sensors: Sensors | None = None
    probation: Probation | None = None

    def lengths(self) -> core.Lengths:
        return FEW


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
    shift: Annotated[Array | None, Shape("held", "d", holes=True)]
    shift_labels: Labels = None
    gone_back: bool = False
    orders: tuple[Literal["undo", "confirm", "disown"], ...] = ()
    offsets: Annotated[Array | None, Shape(None, "d")] = None
    view_quantiles: tuple[tuple[Literal[1, 2], Amount], ...] = ()
    resolution: Sizes = None
    series: SeriesSums | None = None
