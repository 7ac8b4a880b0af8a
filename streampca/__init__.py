"""Exact streaming PCA. Each name loads on first use, so importing the package costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streampca.core.errors import (
    DataError,
    MissingPackageError,
    ModelFileError,
    NotFittedError,
    SettingError,
    StreamPCAError,
    StreamPCAWarning,
)
from streampca.core.packages import named_if_missing

if TYPE_CHECKING:
    from streampca.core.estimator import StreamingPCA
    from streampca.core.kernel import StreamingKernelPCA
    from streampca.monitor.monitor import Monitor

_HOMES = {
    "StreamingPCA": "core.estimator",
    "StreamingKernelPCA": "core.kernel",
    "Monitor": "monitor.monitor",
}

__all__ = [
    "DataError",
    "MissingPackageError",
    "ModelFileError",
    "Monitor",
    "NotFittedError",
    "SettingError",
    "StreamPCAError",
    "StreamPCAWarning",
    "StreamingKernelPCA",
    "StreamingPCA",
]


def _load(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streampca' has no attribute {name!r}")
    with named_if_missing(name):
        return getattr(import_module(f"streampca.{_HOMES[name]}"), name)


if not TYPE_CHECKING:  # a type checker would take every misspelled name for a real one
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
