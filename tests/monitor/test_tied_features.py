"""Blame among features that add up exactly, as a processor's shares do."""

import numpy as np
import pandas as pd
import pytest

from streampca import Monitor

FAULT = slice(3000, 3060)


def host(seed, cores, decimals):
    """Its traffic follows its load, until every core is pegged."""
    random = np.random.default_rng(seed)
    load = 20 + 4 * random.normal(size=FAULT.stop)
    columns = {name: load + random.normal(size=len(load)) for name in ("packets", "bytes", "io")}
    busy = load + random.normal(size=(cores, len(load)))
    busy[:, FAULT] = 95 + random.normal(size=busy[:, FAULT].shape)
    for name, share in [*enumerate(busy), ("all", busy.mean(axis=0))]:
        columns |= {f"cpu{name}.user": share, f"cpu{name}.idle": 100 - share}
    return pd.DataFrame(columns).round(decimals)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize(("seed", "cores", "decimals"), [(0, 1, 14), (1, 2, 14), (2, 8, 3)])
def test_a_pegged_processor_is_blamed_and_not_what_should_have_followed_it(
    seed, cores, decimals, timed
):
    rows = host(seed, cores, decimals)
    monitor = Monitor()
    monitor.score_then_learn(rows, 10.0 * np.arange(len(rows)) if timed else None)
    (episode,) = (episode for episode in monitor.episodes_ if episode.last >= FAULT.start)
    for name, value, expected in episode.readings:
        assert name.startswith("cpu")
        assert value - expected == pytest.approx(75 if name.endswith("user") else -75, abs=12)
