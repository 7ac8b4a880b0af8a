"""The demo's stream: real telemetry, with faults of our making."""

import threading
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import count
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

import click
import msgspec
import numpy as np
from river import datasets

from streampca.cli import jobs
from streampca.cli.summary import describe_model
from streampca.files.sources import json_lines, quietly
from streampca.observe.server import serve
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.driver import Driver
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats

NOTE = (
    "Real data: the normal rows of NASA's Shuttle telemetry, nine sensors, from the UCI "
    "Statlog set. "
    "Sensors f2, f4 and f6 have brief spikes of their own. "
    "Injected by this demo: now and then, one sensor reads too high for 240 rows."
)
OPENING_ROWS = 4800  # sent at once, so that the page opens on a warm model
FAULT_ROWS = 240
FAULTY = ("f3", "f5", "f1")
BIAS = 4  # deviations
ROWS_A_TICK, TICK_SECONDS = 12, 0.2


class Fault(NamedTuple):
    start: int
    sensor: str


def _chunks(faults: list[Fault], paced: bool, stop: threading.Event) -> Iterator[bytes]:
    records = [record for record, anomalous in datasets.Shuttle() if not anomalous]
    bias = {name: round(BIAS * float(np.std([r[name] for r in records]))) for name in FAULTY}
    first, period = (OPENING_ROWS + 300, 1500) if paced else (10_000, 12_000)
    chunk: list[dict[object, int]] = []
    for row in count() if paced else range(len(records)):
        record = dict[object, int](records[row % len(records)].items())
        number, phase = divmod(row - first, period)
        if number >= 0 and phase < FAULT_ROWS:
            sensor = FAULTY[number % len(FAULTY)]
            record[sensor] += bias[sensor]
            faults += [Fault(row, sensor)] * (phase == 0)
        chunk.append(record)
        if row >= OPENING_ROWS and len(chunk) >= (ROWS_A_TICK if paced else 2000):
            yield msgspec.json.Encoder().encode_lines(chunk)
            chunk = []
            if stop.wait(TICK_SECONDS * paced):
                return
    yield msgspec.json.Encoder().encode_lines(chunk)


def play(settings: Settings) -> None:
    stop = jobs.stop_on_signal()
    blueprint = Blueprint.of(settings)
    driver = Driver(blueprint, blueprint.selection(), Stats("demo", NOTE))
    faults: list[Fault] = []
    click.echo(NOTE.replace(". ", ".\n") + "\n")
    is_live = settings.port is not None
    with serve(driver.stats, settings.host, settings.port or 0) as url:
        with nullcontext() if is_live else quietly():  # or each spike has a line in the log
            driver.run(json_lines(_chunks(faults, is_live, stop), driver.selection), [])
        with build_opener(ProxyHandler({})).open(f"{url}/metrics") as answer:
            metrics = answer.read().decode().splitlines()
    click.echo()
    driver.refresh()
    (lane,) = driver.engine.lanes.values()
    describe_model(lane.model, as_json=False)
    click.echo("\nInjected faults")
    for fault in faults[-10:]:
        end = fault.start + FAULT_ROWS
        episodes = lane.stream.tracker.episodes.recent
        during = [e for e in episodes if e.start < end and e.last >= fault.start]
        verdict = "missed"
        if during:  # a spike's episode may already have been open
            own = min(during, key=lambda episode: abs(episode.start - fault.start))
            verdict = f"{own.alarms} alarms, blamed on {own.features[0]}"
        click.echo(f"  {fault.sensor} from row {fault.start:,}: {verdict}")
    click.echo("\nFrom /metrics")
    for line in metrics:
        if line.startswith(
            ("streampca_records", "streampca_alarms", "streampca_episodes", "streampca_expl")
        ):
            click.echo(f"  {line}")
    click.echo("\nTo watch it live: streampca demo --port 8000")
