"""From settings to the monitor that a command runs."""

import logging
from dataclasses import fields
from typing import Any

from streampca.core.errors import SettingError
from streampca.core.estimator import StreamingPCA
from streampca.core.features import Features
from streampca.core.kernel import StreamingKernelPCA
from streampca.monitor.monitor import Monitor
from streampca.monitor.policy import Policy
from streampca.pipeline.selection import Selection, unnamed
from streampca.pipeline.settings import Settings, flag

log = logging.getLogger("streampca")


def _model_arguments(settings: Settings) -> dict[str, Any]:
    given = settings.given("model")
    return given | ({"n_components": None} if settings.n_components == "all" else {})


def policy_arguments(settings: Settings) -> dict[str, Any]:
    given = settings.given("limit", "stream")
    return {entry.name: given[entry.name] for entry in fields(Policy) if entry.name in given}


def new_monitor(settings: Settings) -> Monitor:
    arguments = _model_arguments(settings)
    if settings.gamma is not None:
        pca: StreamingPCA = StreamingKernelPCA(**arguments)
    elif kernel_only := {"seed", "n_random_features"} & set(arguments):
        raise SettingError(f"{flag(kernel_only.pop())} needs --gamma")
    else:  # a command's columns usually have mixed units
        pca = StreamingPCA(**arguments | {"standardize": arguments.get("standardize", True)})
    if settings.learn == "none":
        raise SettingError("--learn none needs --model")
    return Monitor(pca, **policy_arguments(settings))


def saved_monitor(settings: Settings, state: dict[str, Any]) -> Monitor:
    """The model's options are the file's. What to learn is up to this run alone."""
    return Monitor.restore(state, **{"learn": Policy.learn} | policy_arguments(settings))


def check_against_saved(settings: Settings, monitor: Monitor) -> None:
    saved = monitor.pca.arguments()
    for name, value in _model_arguments(settings).items():
        if repr(saved.get(name)) != repr(value):
            raise SettingError(
                f"{flag(name)} is {value}, and the model was saved with {saved.get(name)}"
            )
    if not monitor.pca.n_samples_seen_:
        raise SettingError("the saved model has learned no rows")
    names = feature_names(monitor)
    if names and not all(any(n.startswith(f) for n in names) for f in settings.features):
        raise SettingError("--features differs from the saved model's features")
    if ignored := set(names) & set(settings.ignore):
        raise SettingError(f"--ignore names {ignored.pop()!r}, a feature of the saved model")


def feature_names(monitor: Monitor) -> list[str]:
    features = monitor.pca.features
    return [str(name) for name in features.names or ()] if features else []


def shown_names(pca: StreamingPCA) -> list[str]:
    names = pca.features and pca.features.names
    return [str(name) for name in names] if names else unnamed(pca.n_features_in_)


def selection_for(settings: Settings, monitor: Monitor) -> Selection:
    features, holes = monitor.pca.features, not isinstance(monitor.pca, StreamingKernelPCA)
    return Selection(settings, feature_names(monitor), features.width if features else None, holes)


def start(monitor: Monitor, selection: Selection) -> None:
    """Gives a new or unnamed model the chosen features."""
    if not selection.names:
        raise selection.no_features()
    features = Features(len(selection.names), selection.names)
    if not monitor.pca.features:
        monitor.pca.start(features)
    elif not monitor.pca.features.names:
        monitor.pca.features = features
        monitor.stream.watch.episodes.names = tuple(selection.names)


def announce(monitor: Monitor, selection: Selection) -> None:
    scaling = "standardized" if monitor.pca.options.standardize else "not standardized"
    log.info(f"{len(selection.names)} features, {scaling}: {brief(selection.names)}")
    announce_passed_over(selection, 0)


def announce_passed_over(selection: Selection, known: int) -> None:
    """Those after the first `known`."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in list(selection.passed_over.items())[known:]:
        by_reason.setdefault(reason, []).append(name)
    for reason, names in list(by_reason.items())[:50]:
        log.info(f"passed over {brief(names)}: {reason}")


def brief(names: list[str], most: int = 60) -> str:
    return ", ".join(names if len(names) <= most else [*names[:5], "...", *names[-2:]])
