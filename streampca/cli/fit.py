"""`streampca fit`"""

import click

from streampca.cli.help import Command
from streampca.cli.options import with_settings
from streampca.cli.summary import describe_lanes, json_option
from streampca.core.errors import SettingError
from streampca.pipeline.settings import Settings


@click.command("fit", cls=Command, short_help="PCA of whole files, of any size.")
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--scores", metavar="OUT", help="Write each row's scores: .csv, .jsonl, .parquet or .npy."
)
@click.option("--report", metavar="OUT.html", help="Write a report that works offline.")
@click.option("--color", metavar="COLUMN", help="Colour the report's scores by this column.")
@json_option
@with_settings("--save", "input", "model", "limit")
def command(
    files: tuple[str, ...],
    scores: str | None,
    report: str | None,
    color: str | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """Learn every row of FILES: CSV, TSV, JSON lines, Parquet, .xlsx or .npy; - is standard input.

    \b
      streampca fit data.csv --scores out.csv --report out.html --save model.npz
    """
    if color and not report:
        raise SettingError("--color needs --report")
    if as_json and scores == "-":
        raise SettingError("--json and --scores - cannot share standard output")
    from streampca.cli.fitting import Fitting, passed_over

    with Fitting(files, settings, scores, report, color) as fitting:
        driver = fitting.run()
    counts = {"holes": driver.stats.holes, "rejected": driver.stats.outcomes["rejected"]}
    if scores == "-":
        return
    lanes = list(driver.engine.lanes.values())
    describe_lanes(
        lanes, bool(driver.only_lane), as_json, passed_over=passed_over(driver), **counts
    )
    if not as_json:
        click.echo(f"\n{counts['holes']:,} missing values, {counts['rejected']:,} rejected rows")
