"""Keeps outputs steady from one basis to the next. Axes are rows; a null direction is zeros."""

import numpy as np

from streampca.core.rows import Array

TIE = 1e-9


def keep_signs(axes: Array, previous: Array | None) -> Array:
    """Each axis points the way it did. One with no past has its largest loading positive."""
    agreement = np.zeros(len(axes))
    if previous is not None:
        shared = min(len(axes), len(previous))
        agreement[:shared] = np.vecdot(axes[:shared], previous[:shared])
    if len(fresh := (np.abs(agreement) < TIE).nonzero()[0]):
        size = np.abs(axes[fresh])
        # Of loadings that tie, the first decides, so that rounding does not.
        largest = (size >= size.max(axis=1, keepdims=True) * (1 - TIE)).argmax(axis=1)
        agreement[fresh] = axes[fresh, largest]
    signed: Array = np.multiply(axes, np.copysign(1.0, agreement)[:, None], order="C")
    return signed


def procrustes(axes: Array, previous: Array) -> Array:
    """The (k, k) rotation R that brings `R.T @ axes` closest to the `previous` output axes."""
    count = len(axes)
    overlap = np.zeros((count, count))
    overlap[:, : len(previous)] = axes.dot(previous[:count].T)
    overlap.flat[:: count + 1] += TIE  # where the past says nothing, an axis keeps its own column
    left, _, right = np.linalg.svd(overlap)
    rotation: Array = left.dot(right)
    return rotation
