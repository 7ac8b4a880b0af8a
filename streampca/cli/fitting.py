"""The work of `fit`: one pass to learn, and a second if scores or a report are wanted."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from streampca.cli import jobs
from streampca.core import storage
from streampca.core.errors import DataError
from streampca.files import sinks, sources
from streampca.pipeline import stored
from streampca.pipeline.batch import Batch
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.driver import Driver
from streampca.pipeline.lane import FittingLane
from streampca.pipeline.outputs import Sink
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats

if TYPE_CHECKING:
    from streampca.observe.reporting import Reporter


class Fitting(ExitStack):
    """Holds the driver of the first pass, and the files that are open for the second."""

    def __init__(
        self,
        paths: Sequence[str],
        settings: Settings,
        scores: str | None,
        report: str | None,
        color: str | None,
    ) -> None:
        super().__init__()
        jobs.check_files([*paths, scores or ""])
        self.rejects = sinks.rejects_path(scores, settings.rejects)
        sinks.check_outputs(paths, [scores, report, settings.save, self.rejects])
        self.paths = paths
        self.settings = settings
        self.scores = scores
        self.report = report
        self.color = color
        self.title = title_of(paths)
        blueprint = Blueprint.of(replace(settings, key_ttl=math.inf))  # every row is learned
        self.driver = Driver(blueprint, blueprint.selection(color=color), Stats(), FittingLane)
        self.stop = jobs.abort_on_signal()

    def run(self) -> Driver:
        twice = self.scores or self.report
        # Opened first, so that a mistake in the output's name shows before the work.
        outputs = []
        if self.scores:
            outputs.append(self.enter_context(sinks.open_sink(self.scores, self.settings)))
        if twice:
            self.paths = [
                self._spooled(path) if sinks.is_stream(path) else path for path in self.paths
            ]
        self._learn()
        if twice or self.settings.save:
            for lane in self.driver.engine.lanes.values():
                lane.stream.end_fit()
        if self.settings.save:
            storage.save(self.driver.state(), self.settings.save)
        if twice:
            self._score(outputs)
        return self.driver

    def _spooled(self, path: str) -> str:
        """A pipe can be read only once."""
        spool = Path(self.enter_context(tempfile.TemporaryDirectory()), Path(path).name)
        with open(0 if path == "-" else path, "rb") as pipe, spool.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        return str(spool)

    def _learn(self) -> None:
        driver = self.driver
        with (
            jobs.progress("learning", self.paths) as advance,
            sinks.Rejects(self.rejects) as rejects,
        ):
            batches = sources.read(self.paths, driver.selection, self.stop, advance)
            driver.run(self._checked(batches), [rejects])
        if not self._rows():
            raise DataError(f"{self.title}: there are no rows")

    def _checked(self, batches: Iterable[Batch | None]) -> Iterator[Batch | None]:
        """Refuses a report that could not be made, before the work."""
        for batch in batches:
            if batch:
                self.driver.selection.require(self.color, "--color")
            yield batch

    def _rows(self) -> int:
        return sum(lane.model.n_samples for lane in self.driver.engine.lanes.values())

    def _score(self, outputs: list[Sink]) -> None:
        passed = passed_over(self.driver)
        reporting = reporters(self.report, self.driver, self.color)
        outputs += reporting
        saved = storage.typed(self.driver.state(), stored.File)
        frozen = Blueprint.saved(saved, replace(self.settings, learn="none"))
        driver = Driver(frozen, self.driver.selection, Stats())
        with sources.quietly(), jobs.progress("scoring", self.paths) as advance:
            driver.run(sources.read(self.paths, driver.selection, self.stop, advance), outputs)
        if sum(driver.stats.outcomes.values()) != sum(self.driver.stats.outcomes.values()):
            raise DataError("the input changed between the two passes over it")
        for reporter in reporting:
            made = reporter.of_lanes(self.title, self.driver.engine.lanes.values(), passed)
            made.save(str(self.report))


def reporters(report: str | None, driver: Driver, color: str | None = None) -> list["Reporter"]:
    """The sink that gathers a report, if one is asked for."""
    if not report:
        return []
    from streampca.observe.reporting import Reporter

    return [Reporter(driver.selection, color)]


def title_of(paths: Sequence[str]) -> str:
    names = ["standard input" if path == "-" else Path(path).name for path in paths]
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def passed_over(driver: Driver) -> dict[str, str]:
    """The fields that never became features, each with the reason."""
    joined = {name for lane in driver.engine.lanes.values() for name in lane.model.names}
    return {n: why for n, why in driver.selection.schema.passed_over.items() if n not in joined}
