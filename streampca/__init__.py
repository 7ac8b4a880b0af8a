"""Exact streaming PCA. Each name loads on first use, so importing the package costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streampca.core.errors import (
    DataError,
    ModelFileError,
    NotFittedError,
    SettingError,
    StreamPCAError,
    StreamPCAWarning,
)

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
    "ModelFileError",
    "Monitor",
    "NotFittedError",
    "SettingError",
    "StreamPCAError",
    "StreamPCAWarning",
    "StreamingKernelPCA",
    "StreamingPCA",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streampca' has no attribute {name!r}")
    return getattr(import_module(f"streampca.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
