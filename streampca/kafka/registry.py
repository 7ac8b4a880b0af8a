"""A schema registry with Confluent's API: which reader a framed value needs."""

import math
import ssl
import time
import uuid
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from streampca.core.errors import DataError, SettingError, StreamPCAError
from streampca.kafka.client import TIMEOUT_SECONDS, ClusterError, RetriableError, causes
from streampca.kafka.framing import ID_LENGTHS, Reader, after_id, extra
from streampca.kafka.properties import masked, place_of, registry_properties

SCHEMA_NOT_FOUND = 40403
REFERENCE_NOT_FOUND = (40401, 40402)
MAX_SCHEMAS = 1000
# Asking again about an unusable schema for every record would swamp the registry.
UNUSABLE_SECONDS = 10
# A bare 404 comes from a wrong URL, but also from a proxy while the registry behind it restarts.
# So it is an outage at a URL that has worked, and at any other it is given up after this long.
NOT_FOUND_SECONDS = 3
EXTRAS = {"AVRO": "avro", "PROTOBUF": "protobuf"}  # each is also the name of its module
NUMERIC = {"timeout", "cache.capacity", "cache.latest.ttl.sec"}
NUMERIC |= {"max.retries", "retries.wait.ms", "retries.max.wait.ms"}
# These are classes of whichever HTTP library the client uses.
PASSING = {"TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"}
PASSING |= {"HTTPStatusError"}  # a 5xx from an OAuth server

# When each URL's 404s become final. This outlives a `Registry`, which each retry makes anew.
_give_up_at: dict[str, float] = {}


def _hosts(urls: str, place: str) -> set[tuple[Any, ...]]:
    """Checks a list of URLs, and never quotes one, since it may hold a password."""
    try:
        parts = [urlsplit(url.strip()) for url in urls.split(",")]
        schemes = all(url.strip().startswith(("http://", "https://")) for url in urls.split(","))
        # An unencoded password can end the host early, and the request would go elsewhere.
        cut = any("@" in url.path + url.query + url.fragment for url in parts)
        if schemes and not cut and all(url.hostname for url in parts):
            return {(url.hostname, url.port) for url in parts}
    except ValueError:
        pass
    raise SettingError(
        f"{place} is not of the form http[s]://host:port, or a password in it is not URL-encoded"
    )


def _client_config(url: str | None, own: Mapping[str, str]) -> dict[str, Any]:
    config: dict[str, Any] = {"url": url, "timeout": TIMEOUT_SECONDS, "max.retries": 0, **own}
    given = _hosts(url, "--schema-registry") if url else None
    if "url" in own:
        place = f"schema.registry.url ({place_of('url', own)})"
        if _hosts(own["url"], place) != given and given:
            raise SettingError(f"{place} and --schema-registry name different registries")
    for name in NUMERIC & own.keys():
        try:
            config[name] = float(own[name])
        except ValueError:
            config[name] = -1
        if not 0 <= config[name] < 1e9:
            raise SettingError(f"schema.registry.{name} ({place_of(name, own)}) must be a number")
    config.pop("basic.auth.credentials.source", None)  # Java needs it; this client infers it
    return config


def _failure(error: Exception) -> StreamPCAError:
    """Says whether asking again may help. The error's own text may hold a password."""
    chain = list(causes(error))
    for cause in chain:
        if type(cause) in (ssl.SSLError, ssl.SSLCertVerificationError):
            reason = getattr(cause, "reason", None)
            return ClusterError(f"TLS with the schema registry fails ({reason})")
    passing = any(kind.__name__ in PASSING for cause in chain for kind in type(cause).__mro__)
    message = f"the schema registry cannot be read ({type(error).__name__})"
    return (
        RetriableError(message)
        if passing
        else ClusterError(f"{message}: check its URL and properties")
    )


class Registry:
    """Holds a reader for each schema id that was met.

    A record is rejected if its schema does not exist or cannot be used. An outage is retried, with
    nothing committed. Any other failure to ask stops the run.
    """

    def __init__(self, url: str | None, properties: Mapping[str, str]) -> None:
        own = registry_properties(properties)
        config = _client_config(url, own)
        self._subject = config.pop("subject", None)
        self._url = config["url"]
        try:
            self._client = SchemaRegistryClient(config)
        except OSError as error:
            raise SettingError(
                f"a file named by schema.registry.ssl. cannot be used: {error.strerror}"
            ) from None
        except Exception as error:  # it refuses a value with any kind of exception
            raise SettingError(f"schema registry client: {masked(error, own)}") from None
        self._readers: dict[bytes, Reader] = {}
        self._unusable: dict[bytes, tuple[str, float]] = {}  # why, and until when

    def read(self, value: bytes) -> bytes | None:
        key = value[: ID_LENGTHS[value[0]]]
        return (self._readers.get(key) or self._new_reader(key))(value)

    def _new_reader(self, key: bytes) -> Reader:
        reason, until = self._unusable.get(key, ("", 0))
        if time.monotonic() < until:
            raise DataError(reason)
        if len(self._readers) + len(self._unusable) > MAX_SCHEMAS:
            self._readers.clear()
            self._unusable.clear()
        id = str(uuid.UUID(bytes=key[1:])) if key[0] else int.from_bytes(key)
        try:
            self._readers[key] = _compile(id, *self._fetch(id))
        except DataError as error:
            self._unusable[key] = str(error), time.monotonic() + UNUSABLE_SECONDS
            raise
        return self._readers[key]

    def _fetch(self, id: int | str) -> tuple[Any, list[tuple[str, str]]]:
        """The schema, and the name and text of each one that it needs."""
        try:
            schema = self._schema(id)
            _give_up_at[self._url] = math.inf
            if schema is None:
                raise DataError(f"the registry has no schema {id}")
            return schema, list(self._references(schema, set()))
        except DataError:
            raise
        except SchemaRegistryError as error:
            raise self._refusal(error.http_status_code) from None
        except Exception as error:
            raise _failure(error) from None

    def _refusal(self, status: int) -> StreamPCAError:
        message = f"the schema registry answers HTTP {status}"
        now = time.monotonic()
        if status == 404 and now < _give_up_at.setdefault(self._url, now + NOT_FOUND_SECONDS):
            return RetriableError(message)
        if status in (408, 429) or status >= 500:
            return RetriableError(message)
        advice = "credentials and rights" if status in (401, 403) else "URL"
        return ClusterError(f"{message}: check its {advice}")

    def _schema(self, id: int | str) -> Any:
        """None if there is no such schema."""
        try:
            # The subject finds an id in another context. Some registries also take it as a filter.
            return self._lookup(id, self._subject) or self._lookup(id, None)
        except SchemaRegistryError as error:
            if error.http_status_code not in (400, 404, 422):
                raise
        # A registry answers so for a kind of id that it does not have, and so does a wrong URL.
        # Only a wrong URL fails for an ordinary id as well.
        self._lookup(1, None)
        return None

    def _lookup(self, id: int | str, subject: str | None) -> Any:
        # The format affects Protobuf alone, which then comes compiled.
        try:
            if isinstance(id, str):
                return self._client.get_schema_by_guid(id, fmt="serialized")
            return self._client.get_schema(id, subject, fmt="serialized")
        except SchemaRegistryError as error:
            if error.error_code != SCHEMA_NOT_FOUND:
                raise
        return None

    def _references(self, schema: Any, seen: set[tuple[str, int]]) -> Iterator[tuple[str, str]]:
        for reference in schema.references or () if schema.schema_type != "JSON" else ():
            version = reference.subject, reference.version
            if version in seen:
                continue
            seen.add(version)
            try:
                found = self._client.get_version(*version, deleted=True, fmt="serialized").schema
            except SchemaRegistryError as error:
                if error.error_code not in REFERENCE_NOT_FOUND:
                    raise
                raise DataError(
                    f"its schema refers to version {reference.version} of {reference.subject}, "
                    "which the registry does not have"
                ) from None
            yield from self._references(found, seen)
            yield reference.name, found.schema_str or ""


def _compile(id: int | str, schema: Any, references: list[tuple[str, str]]) -> Reader:
    kind = schema.schema_type or "AVRO"
    if kind == "JSON":
        return after_id
    if kind not in EXTRAS:
        raise DataError(f"schema {id} is {kind}, not Avro, Protobuf or JSON Schema")
    with extra(EXTRAS[kind], f"schema {id}"):
        module = import_module(f"streampca.kafka.{EXTRAS[kind]}")
    try:
        reader: Reader = module.reader(schema.schema_str, references)
    except Exception as error:  # each library has many kinds
        raise DataError(f"schema {id} cannot be used: {error!s:.300}") from None
    return reader
