"""`streampca demo`"""

import click

from streampca.cli.help import Command
from streampca.cli.options import with_settings
from streampca.pipeline.settings import Settings


@click.command("demo", cls=Command, short_help="See it work on real telemetry; needs no broker.")
@with_settings("serve")
def command(settings: Settings) -> None:
    """Stream NASA's Shuttle telemetry through the pipeline, with sensor faults injected.

    With --port it runs at a watchable pace, and serves the live page until stopped.
    """
    from streampca.cli import shuttle

    shuttle.play(settings)
