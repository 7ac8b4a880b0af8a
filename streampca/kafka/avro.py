"""Avro values, read by their writer's schema as leniently as Confluent's Java deserializer does."""

import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS

from streampca.core.errors import DataError
from streampca.kafka.framing import Reader, after_id, to_json

LENIENT = "streampca-"


def _lenient(convert: Callable[..., Any]) -> Callable[..., Any]:
    """A value that its logical type cannot hold, such as a year past 9999, stays as it was."""

    def read(value: Any, *schemas: Any) -> Any:
        try:
            return convert(value, *schemas)
        except (ValueError, OverflowError):
            return value

    return read


# These have names of their own, so other users of fastavro in the process are not affected.
LOGICAL_READERS.update(
    {key.replace("-", f"-{LENIENT}", 1): _lenient(read) for key, read in LOGICAL_READERS.items()}
)


def _relaxed(part: dict[str, Any]) -> dict[str, Any]:
    """A writer's defaults are never used in reading, and a registry accepts invalid ones."""
    part.pop("default", None)
    if "logicalType" in part:
        part["logicalType"] = f"{LENIENT}{part['logicalType']}"
    return part


def reader(text: str, references: Sequence[tuple[str, str]]) -> Reader:
    """`references` has the name and text of each schema that it needs, in order of need."""
    named: dict[str, Any] = {}
    for _, referenced in references:
        fastavro.parse_schema(json.loads(referenced, object_hook=_relaxed), named)
    schema = json.loads(text, object_hook=_relaxed)
    # Only a record keeps the named schemas, and a record of one field has that field's bytes.
    wrapped = not (isinstance(schema, dict) and schema["type"] == "record")
    if wrapped:
        schema = {"type": "record", "name": "_Value", "fields": [{"name": "value", "type": schema}]}
    parsed = fastavro.parse_schema(schema, named)

    def read(value: bytes) -> bytes | None:
        try:
            record: Any = fastavro.schemaless_reader(io.BytesIO(after_id(value)), parsed, None)
            if wrapped:
                record = record["value"]
            return None if record is None else to_json(record, value)
        except Exception as error:  # fastavro fails in many ways on bytes that are not Avro
            raise DataError(f"it does not match its Avro schema: {error!r:.200}") from None

    return read
