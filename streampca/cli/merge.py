"""`streampca merge`"""

import click

from streampca.cli.options import with_settings
from streampca.cli.summary import describe, json_option
from streampca.core.errors import SettingError
from streampca.pipeline.settings import Settings


@click.command("merge", short_help="Join models of separate rows into the model of them all.")
@click.argument("paths", metavar="MODELS...", nargs=-1, required=True)
@json_option
@with_settings("--save")
def command(paths: tuple[str, ...], as_json: bool, settings: Settings) -> None:
    """Merge MODELS, as if one had learned all their rows. The first gives the options."""
    if not settings.save:
        raise SettingError("merge needs --save")
    from streampca.files.sinks import check_outputs
    from streampca.monitor.monitor import Monitor
    from streampca.pipeline.models import shown_names

    check_outputs(paths, [settings.save])
    merged = Monitor.load(paths[0])
    for path in paths[1:]:
        try:
            merged.merge(Monitor.load(path))
        except SettingError as error:
            raise SettingError(f"{path}: {error}") from None
    merged.refresh().save(settings.save)
    describe(merged.pca.basis, shown_names(merged.pca), merged.pca.arguments(), as_json)
