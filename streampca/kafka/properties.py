"""Client properties from `--kafka-config` and `-X`, and keeping their text out of messages.

A mistake can put a password into any name or value, as when a line is wrapped or two are joined.
Clients quote what they refuse, so their messages pass through `masked`.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import javaproperties

from streampca.core.errors import SettingError
from streampca.pipeline.settings import Settings

REGISTRY_PREFIX = "schema.registry."
SUBJECT = f"{REGISTRY_PREFIX}subject"
# Exactly-once delivery rests on these.
FIXED = {"group.id", "group.protocol", "transactional.id", "enable.auto.commit", "isolation.level"}
FIXED |= {"auto.offset.reset", "partition.assignment.strategy", "enable.idempotence", "acks"}
FIXED |= {"group.instance.id", "enable.partition.eof", "allow.auto.create.topics"}
FIXED |= {"request.required.acks", "auto.commit.enable"}  # librdkafka's aliases
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")

PLAIN_NAME = re.compile(r"[a-z]+(\.[a-z]+\d?)+")
# These are no secret, and masking them would garble messages that happen to hold them.
PLAIN_VALUE = re.compile(r"(?i)true|false|\d{1,5}|(sasl_)?(ssl|plaintext)|plain|scram-sha-\d{3}")
# A client cuts long text short, so text is recognized by this many of its first characters.
RECOGNIZED_LENGTH = 12


class Properties(dict[str, str]):
    """The values by name, and in `places`, where the user gave each."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[str, str] = {}

    def add(self, name: str, value: str, place: str) -> None:
        if (known := canonical(name)) in FIXED:
            raise SettingError(f"the Kafka property {known} cannot be set: delivery rests on it")
        # kafka-python would take any other word to mean no TLS.
        if known == "security.protocol" and value.strip().upper() not in PROTOCOLS:
            raise SettingError(f"{known} ({place}) must be one of {', '.join(PROTOCOLS)}")
        self[name] = value.strip()
        self.places[name] = place

    def reads_from(self, topic: str) -> None:
        """Registry lookups name the subject of this topic's values, unless another was given."""
        if SUBJECT not in self:
            self.add(SUBJECT, f"{topic}-value", "the source topic")


def canonical(name: str) -> str:
    """kafka-python takes underscores for dots, and librdkafka an optional `topic.` in front."""
    return name.replace("_", ".").removeprefix("topic.")


def read_properties(settings: Settings) -> Properties:
    properties = Properties()
    if settings.kafka_config:
        for name, value, place in _file_entries(settings.kafka_config):
            properties.add(name, value, place)
    for number, text in enumerate(filter(str.strip, settings.kafka_property), 1):
        name, equals, value = text.partition("=")
        if not equals:
            raise SettingError("each Kafka property must be of the form key=value")
        properties.add(name.strip(), value, f"-X number {number}")
    return properties


def _file_entries(path: str) -> Iterator[tuple[str, str, str]]:
    line = 1
    try:
        for element in javaproperties.parse(Path(path).read_text("utf-8-sig")):
            if isinstance(element, javaproperties.KeyValue):
                yield element.key, element.value, f"line {line} of {path}"
            line += element.source.count("\n")
    except UnicodeError:
        raise SettingError(f"{path} is not UTF-8 text") from None
    except javaproperties.InvalidUEscapeError:
        raise SettingError(
            f"line {line} of {path} has a malformed \\u escape: write a backslash as \\\\"
        ) from None


def is_for_registry(name: str) -> bool:
    """Java's clients take the registry's credentials without the prefix."""
    return name.startswith((REGISTRY_PREFIX, "basic.auth.", "bearer.auth."))


def registry_properties(properties: Mapping[str, str]) -> Properties:
    """Those of the registry's client, without the prefix."""
    own = Properties()
    for name in filter(is_for_registry, properties):
        own.add(name.removeprefix(REGISTRY_PREFIX), properties[name], place_of(name, properties))
    return own


def place_of(name: str, properties: Mapping[str, str]) -> str:
    return properties.places[name] if isinstance(properties, Properties) else "a property"


def masked(message: object, properties: Mapping[str, str]) -> str:
    """The message, with the place of a property wherever it quotes text that may be a secret."""
    patterns = {}
    for name, value in properties.items():
        private = [] if PLAIN_VALUE.fullmatch(value) else [value]
        if not (value and PLAIN_NAME.fullmatch(name)):
            private.append(name)
        for text in private:
            for pattern in _quotations(text):
                patterns[pattern] = place_of(name, properties)
    if not patterns:
        return str(message)
    longest_first = sorted(patterns, key=len, reverse=True)
    either = "|".join(f"({pattern})" for pattern in longest_first)
    return re.sub(
        rf"(?i)(?<![^\W_])(?:{either})",
        lambda found: f"<{patterns[longest_first[(found.lastindex or 1) - 1]]}>",
        str(message),
    )


def _quotations(text: str) -> Iterator[str]:
    """Patterns for how a client quotes text: whole, escaped, in parts or cut short."""
    parts = [part for part in re.split(r"[\s,;\0]+", text) if not PLAIN_VALUE.fullmatch(part)]
    for piece in filter(None, (text, *parts)):
        for form in (piece, repr(piece)[1:-1]):
            yield re.escape(form) + r"(?![^\W_])"
            if len(form) > RECOGNIZED_LENGTH:
                yield re.escape(form[:RECOGNIZED_LENGTH]) + r"\S*"
