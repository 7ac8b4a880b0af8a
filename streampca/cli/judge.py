"""`streampca judge`"""

import logging
from typing import TYPE_CHECKING

import click

from streampca.cli.help import Command
from streampca.cli.options import with_settings
from streampca.pipeline.settings import Settings

if TYPE_CHECKING:
    from streampca.monitor.episodes import Verdict

log = logging.getLogger("streampca")


@click.command("judge", cls=Command, short_help="Say whether an episode was normal, or a fault.")
@click.argument("target")
@click.argument("episode")
@click.argument("verdict", type=click.Choice(["normal", "fault"]))
@with_settings("cluster")
def command(target: str, episode: str, verdict: "Verdict", settings: Settings) -> None:
    """Give a verdict on EPISODE, an id such as pump-13/5000.

    TARGET is a saved model, or kafka://host:port/NAME for the workers of that --name. "normal"
    learns the episode now and for good. "fault" never accepts it, or undoes its acceptance.
    """
    if target.startswith("kafka:"):
        from streampca.kafka.address import Address
        from streampca.kafka.properties import read_properties
        from streampca.kafka.verdicts import send

        send(Address.parse(target), settings.client, read_properties(settings), episode, verdict)
        log.info(f"the verdict is stored, and the worker that has {episode} will follow it")
    else:
        from streampca.pipeline.verdicts import judge_file

        judge_file(target, episode, verdict)
        log.info(f"{target} now has the verdict on {episode}")
