"""Says which package is missing, since an install may leave out all that it does not use."""

from collections.abc import Iterator
from contextlib import contextmanager

from streampca.core.errors import MissingPackageError

# Where the name to install is not the module's.
PACKAGES = {
    "confluent_kafka": "confluent-kafka",
    "google": "protobuf",
    "kafka": "kafka-python",
    "prometheus_client": "prometheus-client",
    "sklearn": "scikit-learn",
}


@contextmanager
def named_if_missing(purpose: str) -> Iterator[None]:
    """Turns a failed import inside into one line that says what to install for `purpose`."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if isinstance(error, MissingPackageError) or module in ("", "streampca"):
            raise
        package = PACKAGES.get(module, module)
        message = f"{purpose} needs {package}, which is not installed: pip install {package}"
        raise MissingPackageError(message, name=error.name) from None
