"""`streampca inspect`"""

import click

from streampca.cli.options import with_settings
from streampca.cli.summary import describe, json_option
from streampca.core.errors import SettingError
from streampca.pipeline.settings import Settings


@click.command("inspect", short_help="Describe a saved model, or one published on Kafka.")
@click.argument("place", metavar="MODEL")
@click.option(
    "--id",
    type=int,
    metavar="N",
    help="On Kafka, the model that an output names. Default: the latest.",
)
@json_option
@with_settings("cluster")
def command(place: str, id: int | None, as_json: bool, settings: Settings) -> None:
    """Describe MODEL: a file, or kafka://host:port/NAME for the workers of that --name."""
    if place.startswith("kafka:"):
        from streampca.kafka.address import Address, read_properties
        from streampca.kafka.published import ModelReader

        servers, name = Address.parse(place)
        with ModelReader(
            servers,
            name.removesuffix(".models"),
            client=settings.client,
            properties=read_properties(settings),
        ) as reader:
            model = reader.latest() if id is None else reader.get(id)
        describe(model.basis, model.features, model.arguments, as_json)
        return
    if id is not None:
        raise SettingError("--id is for Kafka: a file holds one model")
    from streampca.core.estimator import StreamingPCA
    from streampca.pipeline.models import shown_names

    pca = StreamingPCA.load(place)
    describe(pca.basis, shown_names(pca), pca.arguments(), as_json)
