"""`streampca inspect`"""

from typing import TYPE_CHECKING

import click

from streampca.cli.help import Command
from streampca.cli.options import with_settings
from streampca.cli.summary import describe, describe_lanes, json_option
from streampca.core.errors import DataError, SettingError
from streampca.pipeline.settings import Settings

if TYPE_CHECKING:
    from streampca.pipeline.blueprint import Blueprint


@click.command(
    "inspect", cls=Command, short_help="Describe a saved model, or one published on Kafka."
)
@click.argument("place", metavar="MODEL")
@click.option(
    "--id",
    type=int,
    metavar="N",
    help="On Kafka, the model that an output names. Default: the latest.",
)
@click.option("--key", "chosen", metavar="KEY", help="In a fleet, the key to describe.")
@json_option
@with_settings("cluster")
def command(
    place: str, id: int | None, chosen: str | None, as_json: bool, settings: Settings
) -> None:
    """Describe MODEL: a file, or kafka://host:port/NAME for the workers of that --name."""
    from streampca.pipeline.blueprint import Blueprint

    if not place.startswith("kafka:"):
        if id is not None:
            raise SettingError("--id is for Kafka: a file holds one model")
        _describe_saved(Blueprint.of_file(place), chosen, as_json)
        return
    from streampca.kafka.address import Address
    from streampca.kafka.group import stored_fleet
    from streampca.kafka.properties import read_properties
    from streampca.kafka.published import ModelReader

    servers, topic = Address.parse(place)
    name = topic.removesuffix(".models")
    properties = read_properties(settings)
    if id is None and (fleet := stored_fleet(servers, name, settings.client, properties)):
        _describe_saved(fleet, chosen, as_json)
        return
    with ModelReader(servers, name, client=settings.client, properties=properties) as reader:
        model = reader.latest() if id is None else reader.get(id)
    describe(model.basis, model.features, model.arguments, as_json)


def _describe_saved(saved: "Blueprint", key: str | None, as_json: bool) -> None:
    from streampca.pipeline.engine import OTHERS, lane_name

    if key is not None and lane_name(key) not in saved.fleet:
        raise DataError(f"there is no key {key!r}: without --key, inspect lists them")
    names = list(saved.fleet) or [OTHERS] if key is None else [lane_name(key)]
    lanes = [saved.saved_lane(name) for name in names]
    describe_lanes(lanes, key is not None or not saved.fleet, as_json)
