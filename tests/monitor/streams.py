"""Small made-up streams, a row a minute, and a monitor that has watched them."""

import numpy as np
from scipy.signal import lfilter

from streampca import Monitor, StreamingPCA

START = 1_800_000_000.0
DAY = 1440


def rows(seed, *stretches):
    """Stretches of (count, offset). a and b follow each other, a with the offset; c is apart."""
    offsets = np.concatenate([np.broadcast_to(offset, count) for count, offset in stretches])
    shared, *noise = np.random.default_rng(seed).normal(size=(4, len(offsets)))
    return np.c_[shared + 0.1 * noise[0] + offsets, shared + 0.1 * noise[1], noise[2]]


def slow(seed, count, width, memory=0.98):
    """Independent sensors of unit variance, each of which remembers its last reading."""
    noise = np.random.default_rng(seed).normal(size=(count + 500, width))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[500:]


def daily(seed, days):
    """A load that peaks at midday, three sensors that follow it, and each row's load."""
    load = 1 - np.cos(2 * np.pi * (minutes(days * DAY) % 86_400) / 86_400)
    noise = np.random.default_rng(seed).normal(size=(days * DAY, 4))
    return (load + 0.1 * noise[:, 3])[:, None] * [1, 2, 3] + 0.05 * noise[:, :3], load


def minutes(count):
    return START - START % 86_400 + 60.0 * np.arange(count)


def named(width, **options):
    pca = StreamingPCA(standardize=True, features=list("abcdefghijklmnop"[:width]))
    return Monitor(pca, **options)


def watch(values, **options):
    monitor = named(values.shape[1], **options)
    return monitor, monitor.score_then_learn(values, minutes(len(values)))


def during(monitor, start, stop=np.inf):
    """The episodes that overlap some rows."""
    return [e for e in monitor.episodes_ if e.start < stop and (e.end or np.inf) > start]
