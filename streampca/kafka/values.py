"""Avro, Protobuf and framed values become JSON text here, for the one decoder."""

from collections.abc import Mapping
from dataclasses import replace

from streampca.core.errors import DataError, SettingError
from streampca.kafka.framing import SCHEMA_HEADER, Headers, Reader, extra, header_frame, is_framed
from streampca.kafka.properties import REGISTRY_PREFIX
from streampca.pipeline.batch import Problems, Records
from streampca.pipeline.decode import RAW
from streampca.pipeline.settings import Settings

NEEDS_REGISTRY = "in a schema registry's wire format: give --schema-registry URL"
# This many first records, all framed, show a missing flag. Fewer could be strays.
FEWEST_FRAMED = 10


class ValueReader:
    """Holds a reader for framed values and one for bare values, where the settings give any."""

    def __init__(self, settings: Settings, properties: Mapping[str, str]) -> None:
        self._raw = settings.format in RAW
        self._framed: Reader | None = None
        self._bare: Reader | None = None
        if settings.proto_message and not settings.proto:
            raise SettingError("--proto-message needs --proto FILE")
        if settings.proto and self._raw:
            raise SettingError(f"--proto cannot go with --format {settings.format}")
        if settings.proto:
            with extra("protobuf", "--proto"):
                from streampca.kafka.protobuf import DescriptorSet
            described = DescriptorSet(settings.proto, settings.proto_message)
            self._framed = described.read_framed
            self._bare = described.read
        if not self._raw and (settings.schema_registry or f"{REGISTRY_PREFIX}url" in properties):
            with extra("avro", "--schema-registry"):
                from streampca.kafka.registry import Registry
            self._framed = Registry(settings.schema_registry, properties).read

    def as_json(
        self, values: list[bytes | None], headers: list[Headers], problems: Problems
    ) -> list[bytes | None]:
        """A value that cannot be read becomes None, and its reason is added to `problems`."""
        if not self._framed:
            return values
        texts = list(values)
        for place, (value, own) in enumerate(zip(values, headers, strict=True)):
            if value is None:
                continue
            try:
                if own and (frame := header_frame(own)):
                    if not is_framed(frame):
                        raise DataError(f"its header {SCHEMA_HEADER} holds no schema id")
                    texts[place] = self._framed(frame + value)
                elif is_framed(value):
                    texts[place] = self._framed(value)
                elif self._bare:
                    texts[place] = self._bare(value)
            except DataError as error:
                texts[place] = None
                problems[place] = str(error)
        return texts

    def lacks_registry(self, value: bytes | None, headers: Headers) -> bool:
        """Whether this value needs a registry, and none was given."""
        if self._framed or self._raw or not value or value.lstrip()[:1] in b"{[":
            return False
        # JSON in big-endian UTF-16 starts with one zero. A real schema id has at least two.
        return bool(header_frame(headers)) or (is_framed(value) and value.startswith(b"\0\0"))

    def check_first(self, records: Records) -> None:
        """Stops a run on a registry's topic before its records are set aside."""
        pairs = [pair for pair in zip(records.values, records.headers, strict=True) if pair[0]]
        if len(pairs) >= FEWEST_FRAMED and all(self.lacks_registry(*pair) for pair in pairs):
            raise SettingError(f"the records are {NEEDS_REGISTRY}")


def without_schema_header(records: Records) -> Records:
    """That header describes an input's value, so on an output it would mislead every reader."""
    if not any(records.headers):
        return records
    headers = [own and [h for h in own if h[0] != SCHEMA_HEADER] for own in records.headers]
    return replace(records, headers=headers)
