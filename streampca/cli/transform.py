"""`streampca transform`"""

import logging
from dataclasses import replace

import click

from streampca.cli.help import Command
from streampca.cli.options import with_settings
from streampca.core.errors import SettingError
from streampca.pipeline.settings import Settings


@click.command("transform", cls=Command, short_help="Score files on a saved model.")
@click.argument("files", nargs=-1, required=True)
@click.option(
    "-o", "--output", default="-", metavar="OUT", help="Default: JSON lines on standard output."
)
@with_settings("input", "limit", "--model", "--episodes")
def command(files: tuple[str, ...], output: str, settings: Settings) -> None:
    """Score each row of FILES on a saved model, which does not change.

    \b
      streampca transform today.csv --model model.npz -o scores.parquet
    """
    if not settings.model:
        raise SettingError("transform needs --model")
    from streampca.cli import jobs
    from streampca.files.sinks import check_outputs, output_format, rejects_path
    from streampca.pipeline.blueprint import Blueprint
    from streampca.pipeline.driver import Driver
    from streampca.pipeline.lane import Lane, ProjectingLane
    from streampca.pipeline.stats import Stats

    settings = replace(settings, learn="none")
    stats = Stats()
    jobs.check_files([*files, output])
    check_outputs(
        [*files, settings.model],
        [output, rejects_path(output, settings.rejects), settings.episodes],
    )
    blueprint = Blueprint.of(settings)
    kind = ProjectingLane if output_format(output, settings) == "npy" else Lane
    driver = Driver(blueprint, blueprint.selection(), stats, kind)
    jobs.stream(files, output, driver, jobs.abort_on_signal())
    logging.getLogger("streampca").info(f"done: {stats.totals()}")
