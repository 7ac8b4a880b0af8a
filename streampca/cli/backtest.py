"""`streampca backtest`"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from streampca.cli.help import Command
from streampca.cli.options import with_settings
from streampca.cli.summary import json_option, printable
from streampca.core.errors import DataError
from streampca.pipeline.settings import Settings, spelled

if TYPE_CHECKING:
    from streampca.pipeline.backtest import Backtest
    from streampca.pipeline.batch import Batch
    from streampca.pipeline.selection import Selection

SHOWN_EPISODES = 200


@click.command(
    "backtest", cls=Command, short_help="Replay history, and list the episodes that it would raise."
)
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--label", metavar="COLUMN", help="A column that marks known incidents, such as 0 and 1."
)
@click.option("--report", metavar="OUT.html", help="Write a report that works offline.")
@json_option
@with_settings("input", "model", "limit", "stream")
def command(
    files: tuple[str, ...], label: str | None, report: str | None, as_json: bool, settings: Settings
) -> None:
    """Replay FILES in time order as run would, and list the episodes.

    With --save, run --model can then go on from where the history ends.

    \b
      streampca backtest january.csv --label incident --save model.npz
    """
    from streampca.cli import fitting, jobs
    from streampca.core import storage
    from streampca.files import sinks, sources
    from streampca.pipeline.backtest import Backtest
    from streampca.pipeline.blueprint import Blueprint
    from streampca.pipeline.driver import Driver
    from streampca.pipeline.stats import Stats

    jobs.check_files(files)
    sinks.check_outputs(files, [settings.rejects, settings.episodes, settings.save, report])
    blueprint = Blueprint.of(replace(settings, ignore=(*settings.ignore, *filter(None, [label]))))
    driver = Driver(blueprint, blueprint.selection(), Stats())
    backtest = Backtest(label)
    reporters = fitting.reporters(report, driver)
    with (
        jobs.progress("replaying", files) as advance,
        sinks.Rejects(settings.rejects) as rejects,
        sinks.open_episodes(settings.episodes) as episodes,
    ):
        stop = jobs.abort_on_signal()
        batches = sources.read(files, driver.selection, stop, advance, replay=True, label=label)
        outputs = [rejects, *episodes, backtest, *reporters]
        driver.run(_labelled(batches, driver.selection, backtest), outputs)
    if not backtest.rows:
        raise DataError(f"{fitting.title_of(files)}: there are no rows")
    if settings.save or report:
        driver.refresh()
    if settings.save:
        storage.save(driver.state(), settings.save)
    for reporter in reporters:
        passed = fitting.passed_over(driver) | ({label: "the label"} if label else {})
        lanes = driver.engine.lanes.values()
        reporter.of_lanes(fitting.title_of(files), lanes, passed, backtest).save(str(report))
    facts = backtest.facts()
    click.echo(json.dumps(facts) if as_json else "\n".join(_lines(facts)))


def _labelled(
    batches: Iterable["Batch | None"], selection: "Selection", backtest: "Backtest"
) -> Iterator["Batch | None"]:
    for batch in batches:
        if batch:
            backtest.read_labels(batch)
        yield batch
    selection.require(backtest.label, "--label")


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    episodes = facts["episodes"]
    width = max((len(episode["episode"]) for episode in episodes), default=0)
    for episode in episodes[-SHOWN_EPISODES:]:
        length = "open" if episode["end_row"] is None else episode["end_row"] - episode["row"]
        marks = [episode["event"]] * (episode["event"] == "accepted")
        marks += ["false"] * episode.get("false", False)
        yield printable(
            f"{episode['episode']:{width}}  {episode['start'] or episode['place'] or ''}  "
            f"{episode['kind']:8}{length:>6}{'' if length == 'open' else ' rows'}  "
            f"{'; '.join(map(_reading, episode['features']))}"
            f"{''.join(f'  [{mark}]' for mark in marks)}"
        )
    shown = f" (the last {SHOWN_EPISODES} are shown)" if len(episodes) > SHOWN_EPISODES else ""
    noun = "episode" if len(episodes) == 1 else "episodes"
    yield f"\n{len(episodes):,} {noun} in {facts['rows']:,} rows{shown}"
    if "incidents" not in facts:
        return
    late = "" if facts["delay_rows"] is None else f", typically {facts['delay_rows']:g} rows late"
    late += f" ({spelled(facts['delay_seconds'])})" if facts["delay_seconds"] else ""
    yield f"{facts['found']:,} of {facts['incidents']:,} incidents found{late}"
    rate = facts["false_episodes_per_day"]
    yield f"{facts['false_episodes']:,} false episodes" + (f", {rate:.2g} a day" if rate else "")


def _reading(reading: dict[str, Any]) -> str:
    value = "is missing" if reading["value"] is None else f"{reading['value']:.4g}"
    unit = f" {reading['unit']}" if "unit" in reading and reading["value"] is not None else ""
    expected = "" if reading["expected"] is None else f", expected {reading['expected']:.4g}"
    return f"{reading['name']} {value}{unit}{expected}"
