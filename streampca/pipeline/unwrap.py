"""Takes records out of their wrapping, as plain JSON objects for the one decoder.

The record inside is not parsed here. Its text is joined to that of the wrapper's own fields.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from line_protocol_parser import LineFormatError, parse_line
from msgspec import Raw

from streampca.core.errors import DataError
from streampca.pipeline import documents
from streampca.pipeline.batch import Problems
from streampca.pipeline.schema import Schema, is_under
from streampca.pipeline.wrappers import COLLECTD_SERIES, SERIES, WRAPPERS

# The heads of this many series are kept ready, of those that are no longer than this.
CACHED_HEADS = 2**16
CACHED_BYTES = 1000
FEW_LINES = 20
NULL = Raw(b"null")

T = TypeVar("T")
Text = bytes | Raw


class _Telegraf(msgspec.Struct, gc=False):
    name: str
    fields: Raw
    tags: Raw = Raw(b"{}")
    timestamp: Raw = NULL


class _TelegrafBatch(msgspec.Struct, gc=False):
    metrics: list[Raw]


class _Collectd(msgspec.Struct, gc=False):
    values: list[Raw]
    dsnames: list[str]
    host: str
    plugin: str
    plugin_instance: str = ""
    type: str = ""
    type_instance: str = ""
    time: Raw = NULL
    interval: Raw = NULL


class _Connect(msgspec.Struct, gc=False):
    payload: Raw


_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_as_object = msgspec.json.Decoder(dict[str, Raw]).decode
_as_array = msgspec.json.Decoder(list[Raw]).decode
_as_text = msgspec.json.Decoder(str).decode
_as_tags = msgspec.json.Decoder(dict[str, str | int | float | bool | None] | None).decode
_as_telegraf = msgspec.json.Decoder(_Telegraf).decode
_as_batch = msgspec.json.Decoder(_TelegrafBatch).decode
_as_collectd = msgspec.json.Decoder(_Collectd).decode
_as_connect = msgspec.json.Decoder(_Connect).decode


class Head(NamedTuple):
    """What the metrics of one series of one key have in common."""

    members: bytes  # the wrapper's own fields, as the inside of a JSON object
    key: tuple[Any, ...]
    series: str


Metric = tuple[Head, bytes, bytes]  # with its time as an object's member, and its fields' object


class Unwrapped(NamedTuple):
    """An entry for each input, which is a record, or one metric of a record that has several."""

    values: list[bytes | None]
    originals: list[Text | None]  # as they came
    owners: list[int]  # the place of each one's record
    problems: Problems


class Unwrapper:
    """Opens the records of one schema's shape."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._wrapper = WRAPPERS[schema.shape]
        own = "|".join(self._wrapper.own).encode()
        self._may_clash = re.compile(rb'"(?:%s)[".]' % own).search
        self._cached_head = lru_cache(CACHED_HEADS)(self._telegraf_head)
        self._split = {"telegraf": _batched, "influx": _lines, "collectd": _items}.get(
            schema.shape or "", _whole
        )
        self._metric = {"influx": self._line, "collectd": self._collectd}.get(
            schema.shape or "", self._telegraf
        )
        self._open = {
            "connect": _payload,
            "debezium": self._event,
            "connect-debezium": self._enveloped_event,
            "array": _only_item,
        }.get(schema.shape or "", self._flat_metric)

    def unwrap(self, values: Sequence[bytes | None], problems: Problems) -> Unwrapped:
        """A delete, like a tombstone, becomes None."""
        found = Unwrapped([], [], [], {})
        for owner, value in enumerate(values):
            if owner in problems:
                found.problems[len(found.owners)] = problems[owner]
            parts: Sequence[Text | None] = [] if value is None else self._split(value)
            for part in parts or [None]:
                try:
                    found.values.append(None if part is None else _read(self._open, part))
                except DataError as error:
                    found.problems.setdefault(len(found.owners), str(error))
                    found.values.append(None)
                found.originals.append(part if len(parts) > 1 else value)
                found.owners.append(owner)
        return found

    def heads(self, values: Sequence[bytes]) -> Iterator[Head]:
        """Those of the metrics that can be read."""
        for value in values:
            for part in self._split(value):
                try:
                    yield _read(self._metric, part)[0]
                except DataError:
                    continue

    def _joined(self, members: bytes, inner: bytes) -> bytes:
        """One object, of the wrapper's own `members` and the fields of the `inner` object."""
        if self._may_clash(inner):
            rename = self._wrapper.inner_name
            inner = _encode({rename(name): item for name, item in _as_object(inner).items()})
        rest = inner[1:].lstrip()
        return b"{%s%s%s" % (members, b"," if members and rest != b"}" else b"", rest)

    # Change events

    def _enveloped_event(self, value: Text) -> bytes | None:
        payload = _payload(value)
        return payload and self._event(payload)

    def _event(self, value: Text) -> bytes | None:
        event: dict[str, Any] = _as_object(value)
        if "after" not in event and "op" not in event:
            raise DataError("it does not have the input's shape: it has no after and no op")
        row = bytes(event.pop("after", NULL))
        if row == b"null":
            return None
        if row.startswith(b'"'):  # MongoDB's connector writes the document as text
            row = _encode(_as_object(_as_text(row)))
        if unlisted := event.keys() - self._wrapper.own:
            event["event"] = {name: event.pop(name) for name in sorted(unlisted)}
        return self._joined(_encode(event)[1:-1], _object(row, "after"))

    # Metrics

    def _flat_metric(self, part: Text) -> bytes | None:
        head, time, fields = self._metric(part)
        only = self._schema.only_series
        if only and not is_under(head.series, [only]):  # its readings must not join the others'
            fields = b"{%s:%s}" % (_encode(head.series), fields)
        return self._joined(head.members + time, fields)

    def _head(self, own: dict[str, Any], naming: Sequence[str]) -> Head:
        """`naming` are the fields that say what is measured, unless they are part of the key."""
        key = self._schema.key
        parts = (own.get(name) for name in naming if name not in key)
        series = ".".join(str(part) for part in parts if part not in (None, ""))
        return Head(_encode(own | {SERIES: series})[1:-1], tuple(map(own.get, key)), series)

    def _telegraf_head(self, name: str, tags: bytes) -> Head:
        found = sorted((_as_tags(tags) or {}).items())
        own = {"name": name} | {f"tags.{tag}": value for tag, value in found}
        return self._head(own, list(own))

    def _tagged(self, name: str, tags: bytes, stamp: bytes, fields: bytes) -> Metric:
        head = self._cached_head if len(name) + len(tags) < CACHED_BYTES else self._telegraf_head
        # Telegraf can also count tenths or hundredths of a unit, which are filled out here.
        if len(stamp) > 10 and len(stamp) % 3 != 1 and stamp.isdigit():
            stamp += b"0" * ((1 - len(stamp)) % 3)
        return head(name, tags), b',"timestamp":' + stamp, fields

    def _telegraf(self, part: Text) -> Metric:
        metric = _as_telegraf(part)
        fields = _object(bytes(metric.fields), "fields")
        return self._tagged(metric.name, bytes(metric.tags), bytes(metric.timestamp), fields)

    def _line(self, part: Text) -> Metric:
        point = _point(part)
        tags, stamp, fields = map(_encode_sorted, (point["tags"], point["time"], point["fields"]))
        return self._tagged(point["measurement"], tags, stamp, fields)

    def _collectd(self, part: Text) -> Metric:
        metric = _as_collectd(part)
        if len(metric.dsnames) != len(metric.values):
            raise DataError(f"it has {len(metric.values)} values for {len(metric.dsnames)} dsnames")
        own = {name: getattr(metric, name) for name in ("host", *COLLECTD_SERIES, "interval")}
        is_wide = not self._schema.series
        head = self._head(own, COLLECTD_SERIES if is_wide else (*COLLECTD_SERIES, "host"))
        named = dict(zip(metric.dsnames, metric.values, strict=True))
        fields = _encode({"values": metric.values} if is_wide else named)
        return head, b',"time":' + bytes(metric.time), fields


def _read(read: Callable[[Text], T], part: Text) -> T:
    try:
        try:
            return read(part)
        except (msgspec.DecodeError, RecursionError):  # such as NaN, or no JSON at all
            return read(_encode(documents.parse(bytes(part))))
    except UnicodeError:
        raise DataError("its text is not valid Unicode") from None
    except LineFormatError as error:
        raise DataError(f"not line protocol: {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(f"it does not have the input's shape: {error}") from None


def _point(line: Text) -> dict[str, Any]:
    # The parser is given text, since bytes that are not UTF-8 crash it.
    point: dict[str, Any] | None = parse_line(bytes(line).decode())
    if point is None:
        raise DataError("it is a comment")
    return point


def is_line_protocol(values: Sequence[bytes]) -> bool:
    """Whether most of the lines in these values are."""
    lines = [line for value in values for line in _lines(value)[:FEW_LINES]]
    points = 0
    for line in lines:
        with suppress(DataError):
            points += bool(_read(_point, line))
    return 2 * points >= max(len(lines), 1)


def _object(text: bytes, name: str) -> bytes:
    if not text.startswith(b"{"):
        raise DataError(f"its {name} is not an object")
    return text


def _payload(value: Text) -> bytes | None:
    payload = bytes(_as_connect(value).payload)
    return None if payload == b"null" else payload


def _only_item(value: Text) -> bytes | None:
    items = _as_array(value)
    if len(items) != 1:
        raise DataError(f"it holds {len(items)} items, and the first records held one object each")
    return _object(bytes(items[0]), "item")


def _whole(value: bytes) -> Sequence[Text]:
    return [value]


def _lines(value: bytes) -> Sequence[Text]:
    """Without the blank ones and the comments."""
    return [line for line in value.split(b"\n") if line.lstrip()[:1] not in (b"", b"#")]


def _batched(value: bytes) -> Sequence[Text]:
    """A value that cannot be split is read whole, which gives the reason."""
    if b'"metrics"' in value:
        with suppress(DataError):
            return _read(_as_batch, value).metrics
    return [value]


def _items(value: bytes) -> Sequence[Text]:
    with suppress(DataError):
        return _read(_as_array, value)
    return [value]
