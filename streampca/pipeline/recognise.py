"""Tells from an input's first records whether it has a known shape, and what that implies."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Any

from msgspec.structs import replace

from streampca.core.errors import DataError
from streampca.pipeline import documents
from streampca.pipeline.gather import SAMPLE_RECORDS
from streampca.pipeline.schema import Schema, Shape, is_under
from streampca.pipeline.selection import as_set
from streampca.pipeline.settings import Settings
from streampca.pipeline.unwrap import Head, Unwrapper, is_line_protocol
from streampca.pipeline.wrappers import SERIES, WRAPPERS

VOTING_RECORDS = 15
# Until some key has sent this many metrics, another series may be yet to come.
FEWEST_REPEATS = 3


def recognise(values: Sequence[bytes], schema: Schema, settings: Settings) -> Schema:
    """The schema with the shape of these records. If they show nothing, it keeps its own."""
    voting = values[:: len(values) // VOTING_RECORDS + 1]
    parsed = [document for document in map(_parsed, voting) if document is not None]
    shape = schema.shape
    may_be_lines = not settings.format and 2 * len(parsed) <= len(voting)
    if settings.format == "influx" or (may_be_lines and is_line_protocol(voting)):
        shape = "influx"
    elif parsed:
        shape = Counter(map(_shape, parsed)).most_common(1)[0][0]
        if _is_read_by_full_paths(shape, parsed, schema, settings):
            shape = None
    if shape is None and schema.series == (SERIES,) and schema.shape:
        shape = schema.shape  # nothing else has that field, so these are strays
    schema = as_set(settings, replace(schema, shape=shape))
    return _with_series(values, schema, settings) if WRAPPERS[shape].host else schema


def has_known_shape(value: bytes) -> bool:
    return _shape(_parsed(value)) is not None


def _parsed(value: bytes) -> Any:
    try:
        return documents.parse(value)
    except DataError:
        return None


def _shape(document: Any) -> Shape | None:
    if isinstance(document, list):
        if document and _has(document[0], "values", "dsnames", "host", "plugin"):
            return "collectd"
        return "array" if len(document) == 1 and isinstance(document[0], dict) else None
    if _has(document, "schema", "payload") and len(document) == 2:
        return "connect-debezium" if _is_event(document["payload"]) else "connect"
    if _is_event(document):
        return "debezium"
    if _has(document, "metrics") and len(document) == 1 and isinstance(document["metrics"], list):
        document = next(iter(document["metrics"]), None)
    is_metric = (
        _has(document, "name", "fields")
        and document.keys() <= {"name", "fields", "tags", "timestamp"}
        and isinstance(document["name"], str)
        and isinstance(document["fields"], dict)
    )
    return "telegraf" if is_metric else None


def _has(document: Any, *keys: str) -> bool:
    return isinstance(document, dict) and all(key in document for key in keys)


def _is_event(document: Any) -> bool:
    """Readings that happen to be named `before` and `after` are numbers, and no rows."""
    if not (_has(document, "op") or _has(document, "before", "after", "source")):
        return False
    rows = [document[key] for key in ("before", "after") if key in document]
    return bool(rows) and all(isinstance(row, dict | str | None) for row in rows)


def _is_read_by_full_paths(
    shape: Shape | None, parsed: list[Any], schema: Schema, settings: Settings
) -> bool:
    """Whether `--features`, or a model saved from plain records, names paths in the wrapping."""
    root = WRAPPERS[shape].inner[:1]
    names = () if schema.shape else schema.fields or settings.features
    return any(is_under(name, root) for name in names) and any(_has(d, *root) for d in parsed)


def _with_series(values: Sequence[bytes], schema: Schema, settings: Settings) -> Schema:
    """Metrics are assembled into rows, unless each key has sent only one series."""
    if schema.fields and (schema.series or schema.only_series):
        return schema
    host = WRAPPERS[schema.shape].host
    assert host
    key = schema.key or (host,)
    trial = replace(schema, key=key, series=(SERIES,))
    heads = list(islice(Unwrapper(trial).heads(values), SAMPLE_RECORDS))
    if not heads:
        return schema
    only = _only_series(heads)
    if schema.fields:  # a model of plain records stays one
        return replace(schema, only_series=only)
    if not settings.features:
        ignored = dict.fromkeys(schema.ignored + WRAPPERS[schema.shape].trivia)
        schema = replace(schema, ignored=tuple(ignored))
    if not (schema.key or any(head.key != (None,) for head in heads)):
        key = ()
    repeats = max(Counter(head.key for head in heads).values())
    # With no key, a wide row must be a whole record, as the warm-up of a shared basis counts them.
    is_wide = only and repeats >= FEWEST_REPEATS and (key or len(heads) <= len(values))
    if schema.series or settings.every or not is_wide:
        return replace(schema, key=key, series=schema.series or (SERIES,), only_series=None)
    if schema.shape == "collectd" and len({head.key for head in heads}) == 1:
        key = schema.key  # it is then just an array that holds one object
    return replace(schema, key=key, only_series=only)


def _only_series(heads: list[Head]) -> str | None:
    """What the keys' series have in common, if each has one. A tag such as `rack` may differ."""
    pairs = {(head.key, head.series) for head in heads}
    if len(pairs) > len({key for key, _ in pairs}):
        return None
    parts = map(set, zip(*(series.split(".") for _, series in pairs), strict=False))
    return ".".join(part.pop() for part in takewhile(lambda part: len(part) == 1, parts)) or None
