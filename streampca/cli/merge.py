"""`streampca merge`"""

from typing import TYPE_CHECKING

import click

from streampca.cli.help import Command
from streampca.cli.options import with_settings
from streampca.cli.summary import describe_model, json_option
from streampca.core.errors import SettingError
from streampca.pipeline.settings import Settings

if TYPE_CHECKING:
    from streampca.pipeline.blueprint import Blueprint


@click.command(
    "merge", cls=Command, short_help="Join models of separate rows into the model of them all."
)
@click.argument("paths", metavar="MODELS...", nargs=-1, required=True)
@json_option
@with_settings("--save")
def command(paths: tuple[str, ...], as_json: bool, settings: Settings) -> None:
    """Merge MODELS, as if one had learned all their rows. The first gives the options."""
    if not settings.save:
        raise SettingError("merge needs --save")
    from streampca.core import storage
    from streampca.files.sinks import check_outputs
    from streampca.monitor.monitor import Monitor, stream_of
    from streampca.pipeline.blueprint import Blueprint

    check_outputs(paths, [settings.save])
    merged = Monitor.load(paths[0])
    first = Blueprint.of_file(paths[0])
    for path in paths[1:]:
        try:
            if differing := _counters(first) ^ _counters(Blueprint.of_file(path)):
                raise SettingError(f"only one model learned {min(differing)!r} as a rate")
            merged.merge(Monitor.load(path))
        except SettingError as error:
            raise SettingError(f"{path}: {error}") from None
    storage.save(first.state_of(stream_of(merged.refresh())), settings.save)
    describe_model(stream_of(merged).model, as_json)


def _counters(saved: "Blueprint") -> set[str]:
    return set(saved.stages.counters if saved.stages else ())
