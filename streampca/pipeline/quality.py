"""Reads the field in which a historian says whether a reading is good."""

import numpy as np

from streampca.pipeline.batch import Problems
from streampca.pipeline.labels import Labels

# OPC DA's codes below this are bad. Ignition's bad ones lie past a byte.
LEAST_USABLE_CODE = 64
MOST_USABLE_CODE = 255


def _is_bad(quality: str | None) -> bool:
    text = (quality or "").lower().removesuffix(".0")
    if text.isdecimal() and len(text) < 12:
        return not LEAST_USABLE_CODE <= int(text) <= MOST_USABLE_CODE
    return text.startswith("bad")


def bad_readings(qualities: Labels) -> Problems:
    """The records whose quality says that their value is not to be believed."""
    is_bad = np.array(list(map(_is_bad, qualities.values)), bool)
    places = np.flatnonzero(is_bad[qualities.codes])
    texts = qualities.take(places).tolist()
    return {p: f"its quality is bad: {t!r}" for p, t in zip(places.tolist(), texts, strict=True)}
