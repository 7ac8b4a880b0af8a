"""`--help`, with a command's options grouped by what they are for."""

from collections.abc import Iterator
from dataclasses import fields

import click

from streampca.pipeline.settings import Settings

# Each heading covers the settings from the one named here up to the next heading's.
HEADINGS = {
    "features": "Choosing the features",
    "time": "Times, keys and series",
    "format": "Reading and writing",
    "n_components": "The model",
    "gamma": "Kernel PCA",
    "false_alarm_rate": "Alarms and episodes",
    "model": "Saved models",
    "port": "The live page and metrics",
    "client": "Connecting to Kafka",
    "name": "Working on a topic",
    "schema_registry": "Avro and Protobuf",
}


def _heading_of_each() -> Iterator[tuple[str, str]]:
    heading = ""
    for entry in fields(Settings):
        heading = HEADINGS.get(entry.name, heading)
        yield entry.name, heading


class Command(click.Command):
    """Lists the command's own options first, and then its settings under their headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        headings = dict(_heading_of_each())
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                heading = headings.get(str(option.name), "Options")
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)
