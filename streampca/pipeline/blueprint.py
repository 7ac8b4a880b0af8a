"""What a command starts from: a new or a saved model, from which each key's lane is made."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import msgspec
import numpy as np

from streampca.core import storage
from streampca.core.errors import DataError, SettingError
from streampca.core.estimator import StreamingPCA, model_of
from streampca.core.kernel import StreamingKernelPCA
from streampca.core.model import Model
from streampca.core.storage import State
from streampca.monitor.policy import Policy
from streampca.monitor.scores import Tally
from streampca.monitor.stream import LocalStream
from streampca.pipeline import stored
from streampca.pipeline.changes import News
from streampca.pipeline.engine import OTHERS
from streampca.pipeline.lane import Lane
from streampca.pipeline.schema import Schema
from streampca.pipeline.selection import Selection, unnamed
from streampca.pipeline.settings import Settings, flag

log = logging.getLogger("streampca")


@dataclass(frozen=True)
class Blueprint:
    """Its parts are only ever copied."""

    settings: Settings
    template: LocalStream
    stages: stored.Stages | None = None
    schema: Schema | None = None  # how the saved model's input was read
    fleet: dict[str, bytes] = field(default_factory=dict)  # the saved lanes, by name
    news: News = field(default_factory=News)

    @classmethod
    def of(cls, settings: Settings) -> "Blueprint":
        if not settings.model:
            return cls(settings, _new_stream(settings))
        blueprint = storage.load(settings.model, stored.File, lambda s: cls.saved(s, settings))
        blueprint._check_flags()
        return blueprint

    @classmethod
    def of_file(cls, path: str) -> "Blueprint":
        """A model file, to be looked at."""
        return storage.load(path, stored.File, lambda state: cls.saved(state, Settings(model=path)))

    @classmethod
    def saved(cls, state: stored.File, settings: Settings) -> "Blueprint":
        """The model's options are the file's. What to learn is up to this run alone."""
        template = LocalStream.restore(state, **_policy_changes(settings))
        schema = state.schema
        if template.model.started and not schema:
            schema = Schema(tuple(map(str, template.model.features.names or ())))
        fleet = {name: data.tobytes() for name, data in (state.fleet or {}).items()}
        return cls(settings, template, state.stages, schema, fleet)

    def _check_flags(self) -> None:
        settings = self.settings
        model = self.template.model
        saved = model.arguments()
        for name, value in _model_arguments(settings).items():
            if repr(saved.get(name)) != repr(value):
                raise SettingError(
                    f"{flag(name)} is {value}, and the model was saved with {saved.get(name)}"
                )
        if not (model.n_samples or self.fleet):
            raise SettingError("the saved model has learned no rows")
        names = self.schema.fields if self.schema and not self.schema.series else ()
        if names and not all(any(n.startswith(f) for n in names) for f in settings.features):
            raise SettingError("--features differs from the saved model's features")
        if ignored := set(names) & set(settings.ignore):
            raise SettingError(f"--ignore names {ignored.pop()!r}, a feature of the saved model")
        policy = self.template.policy
        if model.n_samples and policy.limits == "calibrated" and not self.template.has_limit:
            log.info(
                "the model has no limit for these settings: a textbook one serves for "
                f"{policy.block_rows:,} rows"
            )

    def check_can_start(self) -> None:
        """A group that has a model already may be frozen without one."""
        if self.template.policy.learn == "none" and not (
            self.template.model.n_samples or self.fleet
        ):
            raise SettingError("--learn none needs --model")

    def selection(self, schema: Schema | None = None, color: str | None = None) -> Selection:
        """For the start of an input, or to go on with a `schema` that was chosen before."""
        model = self.template.model
        schema = schema or self.schema
        if schema and self.template.policy.learn == "none" and not schema.series:
            schema = msgspec.structs.replace(schema, pinned=True)
        width = model.features.width if model.started and not model.features.names else None
        return Selection(self.settings, schema, width, not model.kernel, color)

    def lane(self, name: str, schema: Schema, tally: Tally, kind: type[Lane] = Lane) -> Lane:
        """A key that the saved fleet has goes on from there. Any other starts from the template."""
        if name in self.fleet:
            state = storage.loads(self.fleet[name], str(self.settings.model), stored.Lane, _same)
            stream = LocalStream.restore(state, **_policy_changes(self.settings))
            return self.wrapped(stream, state.stages, schema, tally, kind, same_input=False)
        if self.template.policy.learn == "none" and not self.template.model.n_samples:
            raise DataError("the saved fleet has no monitor for its key")
        stream = copy.deepcopy(self.template)
        return self.wrapped(stream, self.stages, schema, tally, kind, same_input=False)

    def saved_lane(self, name: str) -> Lane:
        return self.lane(name, self.schema or Schema(), Tally())

    def wrapped(
        self,
        stream: LocalStream,
        stages: stored.Stages | None,
        schema: Schema,
        tally: Tally,
        kind: type[Lane] = Lane,
        *,
        same_input: bool,
    ) -> Lane:
        stream.tracker.tally = tally
        lane = kind(stream, schema, self.settings, self.news)
        if stages:
            lane.restore(stages, same_input)
        return lane

    def state(self, lanes: Mapping[str, Lane], schema: Schema) -> State:
        """A model file of these lanes, and of the saved ones that the run has not met."""
        learned = {name: lane for name, lane in lanes.items() if lane.model.n_samples}
        if not (learned or self.fleet):
            raise DataError("no record has been learned, so there is no model to save")
        names = schema.fields
        if not schema.series:
            features = [str(name) for lane in learned.values() for name in lane.model.names]
            names = tuple(dict.fromkeys([*(names if self.fleet else ()), *features]))
        schema = msgspec.structs.replace(schema, fields=names, passed_over={}, time=None)
        reading = {"schema": msgspec.to_builtins(schema)}
        if not (schema.key or self.fleet) and list(learned) == [OTHERS]:
            return learned[OTHERS].state() | reading
        values = self.fleet | {name: storage.dumps(lane.state()) for name, lane in learned.items()}
        fleet = {name: np.frombuffer(value, np.uint8) for name, value in values.items()}
        return self.template.state() | reading | {"fleet": fleet}

    def state_of(self, stream: LocalStream) -> State:
        """A model file of another stream, which reads its input as the saved one does."""
        if not (self.schema and self.stages):
            return stream.state()
        lane = self.wrapped(stream, self.stages, self.schema, Tally(), same_input=False)
        return self.state({OTHERS: lane}, self.schema)


def _same(state: stored.Lane) -> stored.Lane:
    return state


def _model_arguments(settings: Settings) -> dict[str, Any]:
    given = settings.given("model")
    return given | ({"n_components": None} if settings.n_components == "all" else {})


def _policy_changes(settings: Settings) -> dict[str, Any]:
    given = {"learn": Policy.learn} | settings.given("limit", "stream")
    return {entry.name: given[entry.name] for entry in fields(Policy) if entry.name in given}


def _new_stream(settings: Settings) -> LocalStream:
    arguments = _model_arguments(settings)
    if settings.gamma is not None:
        pca: StreamingPCA = StreamingKernelPCA(**arguments)
    elif kernel_only := {"seed", "n_random_features"} & set(arguments):
        raise SettingError(f"{flag(kernel_only.pop())} needs --gamma")
    else:  # a command's columns usually have mixed units
        pca = StreamingPCA(**arguments | {"standardize": arguments.get("standardize", True)})
    return LocalStream(model_of(pca), Policy(**_policy_changes(settings)))


def shown_names(model: Model) -> list[str]:
    names = model.features.names
    return [str(name) for name in names] if names else unnamed(model.features.width)
