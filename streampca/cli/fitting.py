"""The work of `fit`: one pass to learn, and a second if scores or a report are wanted."""

import logging
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from streampca.cli import jobs
from streampca.core import storage
from streampca.core.errors import DataError
from streampca.core.estimator import StreamingPCA
from streampca.files import sinks, sources
from streampca.monitor.limits import Sample
from streampca.monitor.monitor import Monitor
from streampca.pipeline import models, step
from streampca.pipeline.selection import Selection
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")


class Fitting(ExitStack):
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
        rejects = sinks.rejects_path(scores, settings.rejects)
        sinks.check_outputs(paths, [scores, report, settings.save, rejects])
        self.paths, self.settings = paths, settings
        self.scores, self.report, self.color = scores, report, color
        self.title = ", ".join(
            "standard input" if path == "-" else Path(path).name for path in paths[:3]
        )
        self.monitor, self.stats = models.new_monitor(settings), Stats()
        self.selection = models.selection_for(settings, self.monitor)
        self.selection.color = color
        self.stop = jobs.abort_on_signal()

    def run(self) -> tuple[StreamingPCA, Selection, Stats]:
        twice = self.scores or self.report
        # Opened first, so that a mistake in the output's name shows before the work.
        outputs = []
        if self.scores:
            outputs.append(self.enter_context(sinks.open_sink(self.scores, self.selection)))
        if twice:
            self.paths = [
                self._spooled(path) if sinks.is_stream(path) else path for path in self.paths
            ]
        sample = self._learn()
        if twice or self.settings.save:
            self.monitor.settle(sample)
        if self.settings.save:
            self.monitor.save(self.settings.save)
        if twice:
            self._score(outputs)
        return self.monitor.pca, self.selection, self.stats

    def _spooled(self, path: str) -> str:
        """A pipe can be read only once."""
        spool = Path(self.enter_context(tempfile.TemporaryDirectory()), Path(path).name)
        with open(0 if path == "-" else path, "rb") as pipe, spool.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        return str(spool)

    def _learn(self) -> Sample:
        pca, sample = self.monitor.pca, None
        with jobs.progress("learning", self.paths) as advance:
            batches = sources.read(self.paths, self.selection, self.stop, advance)
            counted = jobs.read(batches, self.scores, self.monitor, self.selection, self.stats)
            for batch in filter(len, counted):
                self.selection.require(self.color, "--color")
                pca.partial_fit(batch.rows)
                sample = sample or Sample(pca.n_features_in_)
                sample.add(batch.rows)
        if not sample:
            raise DataError(f"{self.title}: there are no rows")
        return sample

    def _score(self, outputs: list[step.Sink]) -> None:
        pca, report = self.monitor.pca, None
        if self.report:
            from streampca.observe.report import Report

            outputs.append(report := Report(pca, self.selection, self.color))
        frozen, stats = Monitor.restore(self.monitor.state(), learn="none"), Stats()
        level = log.level
        log.setLevel(logging.ERROR)  # all was said on the first pass
        try:
            with jobs.progress("scoring", self.paths) as advance:
                batches = sources.read(self.paths, self.selection, self.stop, advance)
                step.pump(filter(None, batches), frozen, outputs, stats)
        finally:
            log.setLevel(level)
        if frozen.tally.rows != pca.n_samples_seen_:
            raise DataError("the input changed between the two passes over it")
        if report and self.report:
            with storage.atomic(self.report) as file:
                report.save(file, self.title, self._facts())

    def _facts(self) -> list[tuple[str, str, str]]:
        pca, passed = self.monitor.pca, self.selection.passed_over
        scaling = "standardized" if pca.options.standardize else "not standardized"
        holes, share = self.stats.holes, pca.explained_variance_ratio_.sum()
        return [
            ("Rows", f"{pca.n_samples_seen_:,}", f"{self.stats.outcomes['rejected']:,} rejected"),
            ("Features", f"{pca.n_features_in_:,}", f"{scaling}; {holes:,} missing values"),
            ("Passed over", f"{len(passed):,}", models.brief(list(passed), 7)),
            ("Components", f"{pca.n_components_}", f"explain {share:.1%}"),
        ]
