"""A command's opening lines, which say how it reads its input."""

import logging
from collections.abc import Iterable, Sequence

from streampca.pipeline.schema import Schema
from streampca.pipeline.settings import Settings, spelled
from streampca.pipeline.wrappers import SERIES, WRAPPERS

log = logging.getLogger("streampca")


def brief(names: Sequence[str], most: int = 60) -> str:
    return ", ".join(names if len(names) <= most else [*names[:5], "...", *names[-2:]])


def announce(schema: Schema, settings: Settings, standardize: bool, from_kafka: bool) -> None:
    scaling = "standardized" if standardize else "not standardized"
    if schema.shape:
        log.info(f"shape: {WRAPPERS[schema.shape].title}")
    if schema.series:
        every = spelled(schema.every) if schema.every else "interval of the records' own cadence"
        is_implied = schema.shape and schema.series == (SERIES,)
        series = "each metric's name and other tags" if is_implied else brief(schema.series)
        log.info(f"series: {series}, assembled into a row every {every}")
        log.info(f"features, {scaling}: {brief(schema.fields)} of each series")
    else:
        log.info(f"{len(schema.fields)} features, {scaling}: {brief(schema.fields)}")
    if schema.time:
        log.info(f"time: {schema.time}")
    elif from_kafka and not settings.untimed:
        log.info("time: Kafka's timestamp")
    else:
        log.info("time: none, so the rows are taken as independent")
    if schema.key or settings.per_key:
        log.info(f"key: {brief(schema.key) or 'the message key'}, with a monitor for each")
    announce_passed_over(schema, [schema.time, *schema.key, *schema.series])
    for hint in schema.hints:
        log.info(f"hint: {hint}")


def announce_passed_over(schema: Schema, told: Iterable[str | None]) -> None:
    by_reason: dict[str, list[str]] = {}
    known = set(told)
    for name, reason in schema.passed_over.items():
        if name not in known:
            by_reason.setdefault(reason, []).append(name)
    for reason, names in list(by_reason.items())[:50]:
        log.info(f"passed over {brief(names)}: {reason}")
