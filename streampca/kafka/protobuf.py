"""Protobuf values, by a registry's schema or a descriptor set."""

import base64
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry.common.serde import SchemaId
from confluent_kafka.serialization import SerializationError
from google.protobuf import (  # type: ignore[import-untyped]
    descriptor_pb2,
    descriptor_pool,
    message_factory,
)
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from streampca.core.errors import DataError, SettingError
from streampca.core.features import listed
from streampca.kafka.framing import Reader, after_id, to_json
from streampca.kafka.protofields import converter

# A schema may import these files without bringing them. The libraries have them, compiled.
BUILT_IN = re.compile(r"(google/protobuf|google/type|confluent|confluent/types?)/\w+\.proto")
MAX_FRAME_BYTES = 256


def _built_in(name: str) -> Any:
    if BUILT_IN.fullmatch(name):
        package = "confluent_kafka.schema_registry." if name.startswith("confluent") else ""
        with suppress(ImportError):
            module = import_module(f"{package}{name.removesuffix('.proto').replace('/', '.')}_pb2")
            return descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    raise ValueError(f"it imports {name}, which it does not include")


def _pool(files: Mapping[str, Any]) -> Any:
    """A pool of its own, since two versions of a schema declare the same names."""
    pool = descriptor_pool.DescriptorPool()
    added = set()

    def add(name: str) -> None:
        if name not in added:
            added.add(name)
            file = files.get(name) or _built_in(name)
            file.name = name
            for needed in file.dependency:
                add(needed)
            pool.Add(file)

    for name in files:
        add(name)
    return pool


def _messages(
    declared: Iterable[Any], scope: str, indexes: tuple[int, ...] = ()
) -> dict[tuple[int, ...], str]:
    """The full names of these messages and of those nested in them, by message indexes."""
    names = {}
    for index, message in enumerate(declared):
        name = f"{scope}.{message.name}".lstrip(".")
        names[*indexes, index] = name
        names |= _messages(message.nested_type, name, (*indexes, index))
    return names


def _unframed(value: bytes) -> tuple[tuple[int, ...], bytes]:
    """The message indexes, and the message."""
    rest = after_id(value)
    if rest.startswith(b"\0"):  # the short form for a file's first message, and the usual case
        return (0,), rest[1:]
    frame = SchemaId("PROTOBUF")
    try:
        message = frame.from_bytes(io.BytesIO(value[:MAX_FRAME_BYTES]))
    except (SerializationError, EOFError):
        raise DataError("its Protobuf message indexes are not valid") from None
    return tuple(frame.message_indexes or ()), value[message.tell() :]


def _message_reader(descriptor: Any) -> Reader:
    parse = message_factory.GetMessageClass(descriptor).FromString
    convert = converter(descriptor)

    def read(body: bytes) -> bytes:
        try:
            message = parse(body)
            # Other bytes can parse as nothing but unknown fields, and would be a row of zeros.
            if not message.ListFields() and message.ByteSize():
                raise ValueError("it has none of that message's fields")
            return to_json(convert(message), body)
        except (DecodeError, ValueError) as error:
            raise DataError(f"it is not a {descriptor.full_name}: {error!s:.200}") from None

    return read


def _compiled(text: str) -> Any:
    try:
        return descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except (ValueError, DecodeError):
        raise ValueError(
            "this registry gives Protobuf as source text, not compiled; "
            "use --proto FILE in place of --schema-registry"
        ) from None


def reader(text: str, references: Sequence[tuple[str, str]]) -> Reader:
    """`references` has the name and text of each file that it imports."""
    file = _compiled(text)
    pool = _pool({name: _compiled(referenced) for name, referenced in references} | {"value": file})
    readers = {
        indexes: _message_reader(pool.FindMessageTypeByName(name))
        for indexes, name in _messages(file.message_type, file.package).items()
    }

    def read(value: bytes) -> bytes | None:
        indexes, body = _unframed(value)
        if indexes not in readers:
            raise DataError(f"its schema has no message at the indexes {list(indexes)}")
        return readers[indexes](body)

    return read


class DescriptorSet:
    """The one message of a descriptor set that the topic's values are."""

    def __init__(self, path: str, name: str | None) -> None:
        try:
            files = descriptor_pb2.FileDescriptorSet.FromString(Path(path).read_bytes()).file
            if not files:
                raise ValueError("it holds no file")
            pool = _pool({file.name: file for file in files})
        except (DecodeError, ValueError, TypeError) as error:
            raise SettingError(
                f"{path} is not a whole descriptor set ({error}). Make one with "
                "protoc --include_imports --descriptor_set_out=FILE"
            ) from None
        indexes = {
            full_name: place
            for file in files
            for place, full_name in _messages(file.message_type, file.package).items()
        }
        outermost = _outermost(files, pool)
        if name:
            name = name.lstrip(".")
            short = [other for other in indexes if other.endswith(f".{name}")]
            found = [name] if name in indexes else short
        else:
            found = outermost
        if len(found) != 1:
            raise SettingError(
                f"--proto-message must name one message of {path}, such as "
                f"{listed(found or outermost or indexes)}"
            )
        self._name = found[0]
        self._indexes = indexes[self._name]
        self.read = _message_reader(pool.FindMessageTypeByName(self._name))

    def read_framed(self, value: bytes) -> bytes | None:
        """With no registry to ask, the schema id is taken on trust."""
        indexes, body = _unframed(value)
        if indexes != self._indexes:
            raise DataError(f"its message indexes {list(indexes)} are not those of {self._name}")
        return self.read(body)


def _outermost(files: Sequence[Any], pool: Any) -> list[str]:
    """The messages that could be a whole value: in no imported file, and no part of another."""
    imported = {name for file in files for name in file.dependency}
    own = [file for file in files if file.name not in imported]
    declared = [pair for f in own for pair in _messages(f.message_type, f.package).items()]
    parts = {
        field.message_type.full_name
        for _, name in declared
        for field in pool.FindMessageTypeByName(name).fields
        if field.message_type and field.message_type.full_name != name
    }
    return [name for indexes, name in declared if len(indexes) == 1 and name not in parts]
