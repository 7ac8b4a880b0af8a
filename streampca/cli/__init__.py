"""The commands. Each loads numpy and the rest only when it runs, so `--help` is instant."""

import gc
import logging
import sys
import threading
import time
import warnings
from typing import Any

from streampca.core.errors import MissingPackageError, SettingError, StreamPCAError
from streampca.core.packages import named_if_missing

try:
    with named_if_missing("the command"):
        import click

        from streampca.cli import backtest, demo, fit, inspect, judge, merge, run, transform
        from streampca.cli.summary import printable
except MissingPackageError as missing:
    sys.exit(f"streampca: {missing}")

log = logging.getLogger("streampca")

COLLECT_SECONDS = 10


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        return f"streampca: {level}{printable(record.getMessage())}"


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with named_if_missing("the command"):
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # the reader has left, which click ends on quietly
        except OSError as error:
            log.error(
                f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
            )
        except StreamPCAError as error:
            log.error(error)
            sys.exit(2 if isinstance(error, SettingError) else 1)
        except MemoryError:
            log.error("out of memory: for wide rows, use --method svd with a count as -k")
        sys.exit(1)


def _collect_by_the_clock() -> None:
    """On a slow stream the count of objects is long in coming, and a cycle may hold megabytes."""
    while True:
        time.sleep(COLLECT_SECONDS)
        gc.collect()


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="streampca")
def main() -> None:
    """Exact streaming PCA, with anomaly alarms, for files and Kafka.

    Every option can also be a STREAMPCA_* variable, or a key in --config FILE.toml.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    for client in ("kafka", "librdkafka"):  # their failures reach the user once, through ours
        logging.getLogger(client).addHandler(logging.NullHandler())
    warnings.showwarning = lambda message, *_, **__: log.warning(message)
    # A batch is thousands of short-lived objects with no cycles; collecting among them is waste.
    gc.set_threshold(200_000)
    threading.Thread(target=_collect_by_the_clock, daemon=True).start()


for module in (demo, run, backtest, judge, fit, transform, inspect, merge):
    main.add_command(module.command)
