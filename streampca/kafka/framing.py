"""Confluent's wire format, and what the readers of binary values have in common.

A framed value starts with a 0 and a schema id of 4 bytes, or with a 1 and a GUID of 16. Protobuf's
message indexes come next. A producer may put these same bytes in a header instead.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from streampca.core.errors import SettingError

SCHEMA_HEADER = "__value_schema_id"
# By a frame's first byte. Neither JSON text nor a Protobuf message starts with one of these.
ID_LENGTHS = {0: 5, 1: 17}
# The last bytes of an infinite float or double. msgspec would write it as null, which is a hole.
MAYBE_INFINITE = re.compile(rb"\0\0[\x80\xf0][\x7f\xff]")

Headers = list[tuple[str, bytes | None]] | None
# Turns a value, with its frame, into JSON text or a tombstone. It raises DataError for a bad one.
Reader = Callable[[bytes], bytes | None]


@contextmanager
def extra(name: str, user: str) -> Iterator[None]:
    """Names the extra to install if an import fails."""
    try:
        yield
    except ImportError:
        raise SettingError(
            f"{user} needs the {name} extra: pip install 'streampca[{name}]'"
        ) from None


def header_frame(headers: Headers) -> bytes:
    """The frame that these headers hold, or no bytes."""
    return dict(headers or ()).get(SCHEMA_HEADER) or b""


def is_framed(value: bytes) -> bool:
    return bool(value) and len(value) >= ID_LENGTHS.get(value[0], len(value) + 1)


def after_id(value: bytes) -> bytes:
    return value[ID_LENGTHS[value[0]] :]


def to_json(record: Any, source: bytes) -> bytes:
    """The JSON text of a record that was read from `source`, with any infinity kept."""
    text = msgspec.json.encode(record)
    if b"null" in text and MAYBE_INFINITE.search(source):
        return json.dumps(msgspec.to_builtins(record)).encode()
    return text
