"""The sentences of the live page and the report. Their scripts only lay these out."""

from datetime import UTC, datetime, timedelta

import numpy as np

from streampca.observe.sample import Sample

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
YEARS = (-62_135_596_800, 253_402_300_800)  # 1 to 9999, in seconds


def moment(seconds: float | None) -> str | None:
    """In UTC, so a record's time that has no zone reads as it was written."""
    if seconds is None or not YEARS[0] < seconds < YEARS[1]:
        return None
    return f"{EPOCH + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S} UTC"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def sample_notes(sample: Sample, fixed: bool) -> dict[str, str]:
    """What the report's charts leave out."""
    drawn = int(np.count_nonzero(sample.drawn))
    alarms = sum(row.anomaly > 1 for row, on in zip(sample.rows, sample.drawn, strict=True) if on)
    scores = f"All {counted(drawn, 'row')}."
    if drawn < sample.seen:
        kept = "the most unusual rows"
        if sample.alarms:
            kept = f"all {counted(alarms, 'alarm')}"
        if alarms < sample.alarms:
            kept = f"{alarms:,} of the {sample.alarms:,} alarms, the worst among them"
        rare = " and some rows of every class" if len(sample.classes or ()) > 1 else ""
        scores = f"A sample of {drawn:,} of the {sample.seen:,} rows, which keeps {kept}{rare}."
    if not fixed:
        scores += " They are placed by the last model, and alarmed by the model of their own time."
    line = "Rows above the limit raise an alarm."
    if sample.stretch > 1:
        line += f" The line joins the worst of each {sample.stretch:,} rows, each at its own place."
    return {"scores": scores, "anomaly": line}
