"""Avro and JSON Schema records in the Confluent wire format, turned into plain JSON."""

import io
import json
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

import fastavro
import msgspec
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from streampca.core.errors import DataError, SettingError
from streampca.kafka.client import TIMEOUT_SECONDS, ClusterError, Trouble
from streampca.kafka.properties import REGISTRY_PREFIX
from streampca.pipeline.batch import Problems

SCHEMA_NOT_FOUND = 40403
MAX_SCHEMAS = 1000
# Asking again about an unknown id for every record would swamp the registry.
UNKNOWN_SECONDS = 10

# The last bytes of an infinite float or double. msgspec would write it as null, which is a hole.
MAYBE_INFINITE = re.compile(rb"\0\0[\x80\xf0][\x7f\xff]")

Reader = Callable[[bytes], bytes]


class Registry:
    """A record is rejected only if the registry says that its schema does not exist.

    Any other failure to ask is `Trouble`: nothing is committed, and the records are read again.
    """

    def __init__(self, url: str, properties: Mapping[str, str]) -> None:
        own = {
            k.removeprefix(REGISTRY_PREFIX): v
            for k, v in properties.items()
            if k.startswith(REGISTRY_PREFIX)
        }
        try:
            self.client = SchemaRegistryClient(
                {"url": url, "timeout": TIMEOUT_SECONDS, "max.retries": 0, **own}
            )
        except (ValueError, TypeError):  # its message may hold a password
            raise SettingError(
                "--schema-registry or a schema.registry. property is not valid"
            ) from None
        self.readers: dict[int, Reader] = {}
        self.unknown: dict[int, float] = {}

    def as_json(self, values: list[bytes | None], problems: Problems) -> list[bytes | None]:
        plain = list(values)
        for place, value in enumerate(values):
            if value and value[0] == 0:  # no JSON text starts so
                try:
                    plain[place] = self._reader(value)(value[5:])
                except DataError as error:
                    plain[place], problems[place] = None, str(error)
        return plain

    def _reader(self, value: bytes) -> Reader:
        id = int.from_bytes(value[1:5])
        if len(value) < 5:
            raise DataError("it is too short for the Confluent wire format")
        if id not in self.readers and self.unknown.get(id, 0) < time.monotonic():
            if len(self.readers) + len(self.unknown) > MAX_SCHEMAS:
                self.readers, self.unknown = {}, {}
            self._fetch(id)
        if id not in self.readers:
            raise DataError(f"the registry has no schema {id}")
        return self.readers[id]

    def _fetch(self, id: int) -> None:
        try:
            self.readers[id] = self._compile(self.client.get_schema(id))
        except SchemaRegistryError as error:
            if error.error_code == SCHEMA_NOT_FOUND:
                self.unknown[id] = time.monotonic() + UNKNOWN_SECONDS
                return
            kind = ClusterError if error.http_status_code in (401, 403) else Trouble
            raise kind(f"the schema registry answers HTTP {error.http_status_code}") from None
        except Exception as error:  # of whichever HTTP library the client uses; may hold a password
            raise Trouble(f"the schema registry cannot be read ({type(error).__name__})") from None

    def _compile(self, schema: Any) -> Reader:
        if schema.schema_type == "JSON":
            return bytes
        parsed = self._parse(schema, {}) if schema.schema_type in (None, "AVRO") else None

        def read(body: bytes) -> bytes:
            if parsed is None:
                raise DataError(f"its schema is {schema.schema_type}, not Avro or JSON Schema")
            try:
                record = fastavro.schemaless_reader(io.BytesIO(body), parsed, None)
                text = msgspec.json.encode(record)
                if b"null" in text and MAYBE_INFINITE.search(body):
                    return json.dumps(msgspec.to_builtins(record)).encode()
                return text
            except Exception as error:  # fastavro fails in many ways on bytes that are not Avro
                raise DataError(f"it does not match its Avro schema: {error!r:.200}") from None

        return read

    def _parse(self, schema: Any, named: dict[str, Any]) -> Any:
        for reference in schema.references or ():
            if reference.name not in named:
                self._parse(
                    self.client.get_version(reference.subject, reference.version).schema, named
                )
        return fastavro.parse_schema(msgspec.json.decode(schema.schema_str), named)
