"""A parsed Protobuf message as plain values, by the field names of its schema.

Protobuf's own JSON mapping is not used. It writes 64-bit integers and durations as text, fails on a
time that is out of range, and is several times slower.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from google.protobuf import json_format  # type: ignore[import-untyped]

Convert = Callable[[Any], Any]


def _seconds(message: Any) -> Any:
    return message.seconds + message.nanos / 1e9


def _timestamp(message: Any) -> Any:
    try:
        return message.ToJsonString()
    except ValueError:  # outside the years 1 to 9999
        return _seconds(message)


def _decimal(message: Any) -> float:
    digits = int.from_bytes(message.value, signed=True)
    return float(f"{digits}e{-message.scale}")


WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
WELL_KNOWN: dict[str, Convert] = {
    "google.protobuf.Timestamp": _timestamp,
    "google.protobuf.Duration": _seconds,
    "google.protobuf.Struct": json_format.MessageToDict,
    "google.protobuf.ListValue": json_format.MessageToDict,
    "google.protobuf.Value": json_format.MessageToDict,
    "confluent.type.Decimal": _decimal,
    **{f"google.protobuf.{kind}Value": attrgetter("value") for kind in WRAPPED},
}


def converter(descriptor: Any, known: dict[str, Convert] | None = None) -> Convert:
    """`known` has the converters that were made already, since a message may contain itself."""
    known = dict(WELL_KNOWN) if known is None else known
    if descriptor.full_name in known:
        return known[descriptor.full_name]
    fields: list[tuple[str, bool, Convert | None]] = []

    def convert(message: Any) -> dict[str, Any]:
        record = {}
        for name, has_presence, change in fields:
            # A field without presence is not sent when it is 0, so that 0 is a reading.
            if not has_presence or message.HasField(name):
                value = getattr(message, name)
                record[name] = change(value) if change else value
        return record

    known[descriptor.full_name] = convert
    fields += [(f.name, f.has_presence, _field_converter(f, known)) for f in descriptor.fields]
    return convert


def _field_converter(field: Any, known: dict[str, Convert]) -> Convert | None:
    """None where the value is plain already. An empty list is null, as a missing vector is."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = _field_converter(field.message_type.fields_by_name["value"], known)
        # A map's order varies between processes, and the features' order must not.
        return lambda held: {str(k): entry(held[k]) if entry else held[k] for k in sorted(held)}
    item: Convert | None = None
    if field.message_type:
        item = converter(field.message_type, known)
    elif field.enum_type:
        item = _enum_converter(field.enum_type)
    if field.is_repeated:
        return lambda held: list(map(item, held) if item else held) or None
    return item


def _enum_converter(enum: Any) -> Convert:
    """Always text, even for a value that is newer than the schema, so it is never a feature."""
    names = {value.number: value.name for value in reversed(enum.values)}
    return lambda number: names.get(number) or f"{enum.name}({number})"
