"""Drives the engine in one process, from any source to any sinks."""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from streampca.core.errors import DataError
from streampca.core.schedule import Phase
from streampca.core.storage import State
from streampca.core.threads import suit_width
from streampca.pipeline.announce import announce, announce_passed_over
from streampca.pipeline.batch import Batch, Inputs
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.engine import OTHERS, Engine, pump
from streampca.pipeline.lane import Lane
from streampca.pipeline.outputs import Outputs, Sink
from streampca.pipeline.schema import Schema
from streampca.pipeline.selection import Selection
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")

# After this long without a record, the open rows that are ready are not kept waiting.
IDLE_SECONDS = 2.0


class Driver:
    """Holds the engine, and the selection that its source reads by."""

    def __init__(
        self, blueprint: Blueprint, selection: Selection, stats: Stats, kind: type[Lane] = Lane
    ) -> None:
        blueprint.check_can_start()
        self.blueprint = replace(blueprint, fleet=dict(blueprint.fleet))
        self.selection = selection
        self.stats = stats
        self.engine = Engine(self._new_lane, blueprint.settings)
        self._kind = kind
        self._inputs: Inputs | None = None  # of the latest batch
        self._announced: Schema | None = None
        self._settle_at = float("inf")
        self._resumes_episodes = False  # whether this step met a lane saved with open ones
        stats.lanes = lambda: list(self.engine.lanes.values())

    def _new_lane(self, name: str, schema: Schema) -> Lane:
        lane = self.blueprint.lane(name, schema, self.stats.tally, self._kind)
        if lane.stream.policy.learn != "none":  # so that a key which expires is gone for good
            self.blueprint.fleet.pop(name, None)
        if not (schema.key or self.blueprint.settings.per_key):
            self.stats.trainer = lane.stream.trainer
        self._resumes_episodes |= bool(lane.stream.tracker.episodes.ongoing)
        return lane

    def run(self, batches: Iterable[Batch | None], sinks: Sequence[Sink]) -> None:
        """To the end of the input. If none of it could be used, that is an error."""
        sinks = [*sinks, self.stats]
        pump(batches, self._step, sinks)
        if inputs := self._inputs:
            pump([None], lambda _: self.engine.settle(inputs, ended=True), sinks)
        if self.stats.outcomes["rejected"] and not self.stats.outcomes["emitted"]:
            cause = "" if self.selection.names else f"{self.selection.no_features()}, and "
            raise DataError(f"{cause}every record was rejected; {self.stats.reasons}")

    def _step(self, batch: Batch | None) -> Outputs | None:
        stats = self.stats
        stats.ready = True
        stats.pulse()
        start = time.monotonic()
        if batch is None:
            if start < self._settle_at or not self._inputs:
                return None
            self._settle_at = float("inf")
            return self.engine.settle(self._inputs, ended=False)
        self._inputs = batch.inputs
        self._settle_at = start + IDLE_SECONDS
        self._announce(batch.inputs)
        self.blueprint.news.tell_of_late(batch)
        outputs = self.engine.step(batch)
        self.engine.changed.clear()  # a model file is written whole
        if self._resumes_episodes:
            stats.board.take_over(self.engine.ongoing())
            self._resumes_episodes = False
        if len(outputs):
            stats.batch_seconds.observe(time.monotonic() - start)
            self._announce_warmup(outputs)
        return outputs

    def _announce(self, inputs: Inputs) -> None:
        schema = inputs.schema
        if schema is self._announced or not schema.fields:
            return
        if self._announced:
            announce_passed_over(schema, self._announced.passed_over)
        else:
            model = self.blueprint.template.model
            from_kafka = inputs.envelopes is not None
            announce(schema, self.blueprint.settings, model.options.standardize, from_kafka)
            suit_width(len(schema.fields) + (model.kernel.n_random_features if model.kernel else 0))
        self._announced = schema

    def _announce_warmup(self, outputs: Outputs) -> None:
        trainer = self.stats.trainer
        if trainer and outputs.scores.warming_up[0] and trainer.phase is Phase.LIVE:
            ratios = trainer.model.learner.basis().variance_ratios
            log.info(
                f"warmed up: {len(ratios)} components explain {ratios.sum():.1%} of the variance"
            )

    @property
    def only_lane(self) -> Lane | None:
        """The lane of an input that has no keys."""
        return self.engine.lanes.get(OTHERS) if self.stats.trainer else None

    def refresh(self) -> None:
        for lane in self.engine.lanes.values():
            if lane.model.n_samples:
                lane.stream.trainer.refresh()

    def state(self) -> State:
        """The model file. A saved model that met no record is saved as it was."""
        lanes = self.engine.lanes
        if not lanes and self.blueprint.template.model.n_samples:
            lanes = {OTHERS: self._new_lane(OTHERS, self.selection.schema)}
        return self.blueprint.state(lanes, self.selection.schema)
