"""`streampca run`"""

import errno
import logging
import os
from contextlib import ExitStack

import click

from streampca.cli.help import Command
from streampca.cli.options import with_settings
from streampca.core.errors import SettingError
from streampca.pipeline.settings import Settings

log = logging.getLogger("streampca")


@click.command("run", cls=Command, short_help="Score a stream, and learn from it as it goes.")
@click.argument("source")
@click.argument("sink", default="-")
@with_settings("input", "model", "limit", "stream", "serve", "cluster", "kafka")
def command(source: str, sink: str, settings: Settings) -> None:
    """Score each record of SOURCE, write its output to SINK, and learn from it.

    Each is a file, - or kafka://host:port/topic. SINK defaults to JSON lines on standard output.
    From topic to topic, delivery is exactly once, and workers of one --name share the work.

    \b
      streampca run sensors.csv scores.jsonl --save model.npz
      streampca run kafka://localhost:9092/sensors kafka://localhost:9092/scores --port 8000
    """
    from streampca.cli import jobs
    from streampca.core import storage
    from streampca.files.sinks import check_outputs, rejects_path
    from streampca.pipeline.blueprint import Blueprint
    from streampca.pipeline.driver import Driver
    from streampca.pipeline.stats import Stats

    stop = jobs.stop_on_signal()
    blueprint = Blueprint.of(settings)
    inputs = [] if jobs.is_kafka(source) else [source]
    output = None if jobs.is_kafka(sink) else sink
    outputs = [output, rejects_path(output, settings.rejects), settings.episodes]
    # Only --save may replace the model that the run began from.
    check_outputs([*inputs, settings.model], outputs)
    check_outputs(inputs, [*outputs, settings.save])
    stats = Stats(" \u2192 ".join(place.rpartition("/")[2] for place in (source, sink)))
    with ExitStack() as stack:
        if settings.port is not None:
            from streampca.observe.server import serve

            stack.enter_context(serve(stats, settings.host, settings.port))
        if not inputs and not output:
            from streampca.kafka.worker import run_between

            run_between(source, sink, blueprint, stats, stop)
        elif settings.per_key and inputs:
            raise SettingError("--per-key needs a Kafka topic: for a file, give --key FIELD")
        else:
            # Outputs are kept as they come if a second run could not simply make them again.
            growing = bool(settings.save) or not (os.path.isfile(source) or os.path.isdir(source))
            driver = Driver(blueprint, blueprint.selection(), stats)
            try:
                jobs.stream([source], sink, driver, stop, growing)
            except OSError as error:
                hung_up = error.errno == errno.EIO and stop.is_set()  # the terminal has gone
                if not (settings.save and (hung_up or isinstance(error, BrokenPipeError))):
                    raise
                log.warning("the output was closed early")
            if settings.save:
                driver.refresh()
                storage.save(driver.state(), settings.save)
    saved = f"; the model is in {settings.save}" if settings.save else ""
    log.info(f"{'stopped' if stop.is_set() else 'done'}: {stats.totals()}{saved}")
