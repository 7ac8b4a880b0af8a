"""Every setting of the commands, defined once. None means "not given"."""

import re
from dataclasses import dataclass, field, fields
from typing import Any

from streampca.core import options
from streampca.monitor import policy

FORMATS = ("csv", "tsv", "jsonl", "parquet", "npy", "influx", "float32", "float64")
OUTPUT_FORMATS = FORMATS[:5]
SECONDS = {"ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def _setting(group: str, kind: Any, help: str, default: Any = None, **more: Any) -> Any:
    """`kind` is a type or a tuple of choices. A default of () makes it repeatable."""
    return field(default=default, metadata={"group": group, "kind": kind, "help": help, **more})


def count_or_share(text: object) -> int | float | str:
    return "all" if text == "all" else int(str(text)) if str(text).isdigit() else float(str(text))


def duration(text: object) -> float:
    """The seconds in `90s`, `5m`, `2h` or `30d`."""
    found = re.fullmatch(r"(\d+\.?\d*) ?(ms|s|m|min|h|d|)", str(text).strip())
    if not (found and float(found[1])):
        raise ValueError(f"{text} is not a duration such as 10s, 5m, 2h or 30d")
    return float(found[1]) * SECONDS[found[2]]


def spelled(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds % SECONDS[unit] == 0), "s")
    return f"{seconds / SECONDS[unit]:g}{unit}"


@dataclass(frozen=True)
class Settings:
    """Each field is a flag, a variable and a key of the settings file."""

    features: tuple[str, ...] = _setting(
        "input", str, "Fields to use, as a,b. Default: the numeric ones.", (), split=True
    )
    ignore: tuple[str, ...] = _setting(
        "input", str, "Fields to carry through and not learn, as a,b.", (), split=True
    )
    counter: tuple[str, ...] = _setting(
        "input", str, "Running totals, learned as rates. Default: what only rises.", (), split=True
    )
    gauge: tuple[str, ...] = _setting(
        "input", str, "Fields to learn as they are, even if they only rise.", (), split=True
    )
    missing_value: tuple[str, ...] = _setting(
        "input", str, "A value that means missing, such as -200. May be repeated.", ()
    )
    time: str | None = _setting(
        "input", str, "The field with each record's time, or 'none'. Default: one that holds times."
    )
    time_format: str | None = _setting(
        "input", str, "How that field is written if not in ISO 8601, such as '%d/%m/%Y %H:%M'."
    )
    key: tuple[str, ...] = _setting(
        "input", str, "Keep a monitor for each value of these fields, as a,b.", (), split=True
    )
    max_keys: int = _setting(
        "input", int, "The most monitors, in a partition with --per-key. Default: 10000.", 10_000
    )
    key_ttl: float = _setting(
        "input", duration, "Drop a key that is silent for this long. Default: 30d.", 30 * 86_400.0
    )
    series: tuple[str, ...] = _setting(
        "input", str, "The fields that say what a record measures, as a,b.", (), split=True
    )
    every: float | None = _setting(
        "input", duration, "With --series, a row every 10s, 5m... Default: the records' cadence."
    )
    format: str | None = _setting(
        "input", FORMATS, "The input's format. Default: from its name or first bytes."
    )
    separator: str | None = _setting("input", str, "The CSV separator: a character, or 'tab'.")
    decimal: str | None = _setting("input", (".", ","), "The decimal mark, which settles 1,234.")
    header: bool | None = _setting("input", bool, "Whether the CSV's first row holds names.")
    encoding: str | None = _setting("input", str, "A text encoding, such as cp1252.")
    rejects: str | None = _setting(
        "input", str, "A file for rejected records. Default: beside the output, or standard error."
    )
    output_format: str | None = _setting(
        "input", OUTPUT_FORMATS, "The output's format. Default: from its name, or jsonl."
    )

    n_components: int | float | str | None = _setting(
        "model",
        count_or_share,
        "A count, a share of the variance, or 'all'. Default: 0.95.",
        short="-k",
    )
    standardize: bool | None = _setting(
        "model", bool, "Divide each feature by its deviation. Default: yes."
    )
    whiten: bool | None = _setting("model", bool, "Give each score unit variance.")
    method: str | None = _setting(
        "model",
        options.CHOICES["method"],
        "Exact, or rank-k SVD. Default: exact to 4,096 features.",
    )
    solver: str | None = _setting(
        "model", options.CHOICES["solver"], "How to decompose the covariance."
    )
    ddof: int | None = _setting("model", int, "Variances are over n - ddof. Default: 1.")
    refresh_every: int | None = _setting(
        "model", int, "Rows between refreshes. Default: 500 or more."
    )
    warmup: int | None = _setting("model", int, "Rows before the first lasting basis.")
    half_life: float | None = _setting("model", float, "A row this many rows old counts half.")
    window: int | None = _setting("model", int, "Only this many of the latest rows count.")
    align: str | None = _setting(
        "model", options.CHOICES["align"], "Keep signs, or also rotate the scores to stay steady."
    )
    gamma: float | None = _setting(
        "model", float, "Do RBF kernel PCA with this gamma, unstandardized."
    )
    seed: int | None = _setting("model", int, "With --gamma, draws the random features.")
    n_random_features: int | None = _setting("model", int, "With --gamma, how many. Default: 512.")

    false_alarm_rate: float | None = _setting(
        "limit", float, "The share of normal rows that may alarm. Default: 0.01."
    )
    limits: str | None = _setting(
        "limit", policy.CHOICES["limits"], "Use theory where the stream is often anomalous."
    )
    smoothing: float | None = _setting(
        "limit", float, "The newest row's weight in a moving average of the anomaly figure."
    )

    learn: str | None = _setting(
        "stream", policy.CHOICES["learn"], "Default: normal, which withholds sustained alarms."
    )
    accept_after: int | None = _setting(
        "stream", int, "Rows after which a lasting shift becomes normal. Default: 300."
    )
    accept_minutes: float | None = _setting(
        "stream", float, "Among timed rows, the minutes that it must also last. Default: 30."
    )
    episodes: str | None = _setting(
        "stream", str, "Write each change to an episode to this file, as JSON lines."
    )
    model: str | None = _setting("stream", str, "A saved model to start from.")
    save: str | None = _setting("stream", str, "Save the model to this file.")

    port: int | None = _setting(
        "serve", int, "Serve the live page and metrics; 0 is any free port."
    )
    host: str = _setting("serve", str, "The address to serve on. Default: loopback.", "127.0.0.1")

    client: str = _setting(
        "cluster", ("confluent-kafka", "kafka-python"), "The Kafka client.", "confluent-kafka"
    )
    kafka_config: str | None = _setting(
        "cluster", str, "A file of client properties, key=value, for TLS and SASL."
    )
    kafka_property: tuple[str, ...] = _setting(
        "cluster", str, "A client property, key=value. May be repeated.", (), short="-X"
    )

    name: str | None = _setting(
        "kafka", str, "Workers of one name share the work. Default: streampca.SOURCE.SINK."
    )
    until_end: bool = _setting(
        "kafka", bool, "Stop once the topic's present records are done.", False
    )
    refresh_seconds: float = _setting(
        "kafka", float, "On a slow topic, refresh this often. Default: 60.", 60.0
    )
    per_key: bool = _setting("kafka", bool, "Keep a monitor for each message key.", False)
    accept_gaps: bool = _setting(
        "kafka", bool, "Go on although input or offsets have expired or been moved.", False
    )
    schema_registry: str | None = _setting(
        "kafka", str, "The URL of a registry, for Avro, Protobuf and JSON Schema records."
    )
    proto: str | None = _setting("kafka", str, "A descriptor set, for Protobuf records.")
    proto_message: str | None = _setting(
        "kafka", str, "With --proto, the records' message. Default: the only outermost one."
    )

    @property
    def untimed(self) -> bool:
        return self.time == "none"

    def given(self, *groups: str) -> dict[str, Any]:
        """The settings of these groups that have a value."""
        names = (entry.name for entry in fields(self) if entry.metadata["group"] in groups)
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
