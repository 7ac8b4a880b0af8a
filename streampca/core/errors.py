"""What streampca raises and warns. Each message is one line, fit to show to a user."""


class StreamPCAError(Exception):
    """Base of every error that names its own cause."""


class SettingError(StreamPCAError, ValueError):
    """The caller's mistake: a bad option, or options or models that do not go together."""


class DataError(StreamPCAError, ValueError):
    """Input that cannot be used. The model is as it was before the call."""


class ModelFileError(StreamPCAError, ValueError):
    """Saved state that is damaged, too large, or from a newer release."""


class NotFittedError(StreamPCAError, ValueError, AttributeError):
    """A read of a model that has learned no rows."""


class MissingPackageError(StreamPCAError, ModuleNotFoundError):
    """A package that this call needs is not installed."""


class StreamPCAWarning(UserWarning):
    """Something was left out or could not be refreshed, and the work went on."""
