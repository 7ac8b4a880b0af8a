"""The keys and types of a lane's stored state. `core.stored` says how to declare them."""

from typing import Annotated

from streampca.core.rows import Array
from streampca.core.stored import Count, Shape, Stored
from streampca.monitor import stored as monitor
from streampca.pipeline.schema import Schema
from streampca.pipeline.series import AssemblerState


class Figures(Stored):
    names: tuple[str, ...]
    table: Annotated[Array, Shape(None, None, holes=True)]


class Trends(Stored):
    gauges: list[str]
    figures: Figures


class Roster(Stored):
    vouched: Count
    seen: Count
    figures: Figures


class Clock(Stored):
    key: str | None
    run: Count
    steps: Annotated[Array, Shape(None, None)]
    times: Annotated[Array, Shape(None, holes=True)]


class Stages(Stored):
    key: str | None
    counters: list[str]
    times: Annotated[Array, Shape(None, holes=True)]
    assembler: AssemblerState | None
    rates: Figures
    trends: Trends | None
    roster: Roster | None


class Lane(monitor.Saved, kw_only=True):
    """A monitor with the stages before it. One from the library has none."""

    stages: Stages | None = None


class File(Lane, kw_only=True):
    """A command's model file. In a fleet, the lane at the top is what a new key starts from."""

    schema: Schema | None = None
    fleet: dict[str, Array] | None = None  # by its name, the bytes of each stored `Lane`
