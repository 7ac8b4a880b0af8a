"""One ordered stream of rows: a tracker judges each step, and a trainer learns from it.

Every step ends at a row that the count of rows decides, so how the input was cut does not matter.
"""

from collections.abc import Collection, Hashable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from streampca.core.columns import ColumnChange
from streampca.core.features import Features
from streampca.core.model import Model
from streampca.core.rows import Array, Rows, dense, spans, take
from streampca.core.schedule import Phase
from streampca.core.storage import State
from streampca.monitor import verdicts
from streampca.monitor.episodes import Stamps
from streampca.monitor.judging import Judged
from streampca.monitor.limits import Sample
from streampca.monitor.policy import SETS_THE_LIMIT, Policy
from streampca.monitor.scores import Scores, Tally
from streampca.monitor.tracker import Tracker
from streampca.monitor.trainer import LocalTrainer
from streampca.monitor.training import Trainer

if TYPE_CHECKING:
    from streampca.monitor import stored

AnyTrainer = TypeVar("AnyTrainer", bound=Trainer)

LOOK_AHEAD = 200


class Stream(Generic[AnyTrainer]):
    """Takes rows that its model has checked."""

    def __init__(self, tracker: Tracker, trainer: AnyTrainer) -> None:
        self.tracker = tracker
        self.trainer = trainer

    def run(self, rows: Rows, stamps: Stamps) -> Scores:
        """Scores each row on what came before it, and learns as the policy says."""
        model = self.trainer.model
        if rows.shape[0] == 1:  # as a fleet's rows often come
            return self._step(dense(model.embed(rows)), stamps)
        parts = []
        start = 0
        while start < rows.shape[0]:
            span = slice(start, start + self._step_rows())
            parts.append(self._step(dense(model.embed(rows[span])), stamps.take(span)))
            start += len(parts[-1].alarm)
        return self._joined(parts)

    def _step(self, rows: Array, stamps: Stamps) -> Scores:
        tracker = self.tracker
        trainer = self.trainer
        if trainer.phase is Phase.WARMING_UP:
            return tracker.warm_up(trainer.warm_up(rows), rows, stamps)
        most_learned = trainer.rows_until_refresh or len(rows)
        result, update = tracker.step(trainer.reference(), rows, stamps, most_learned)
        trainer.learn(update)
        shift = tracker.lasting_shift()
        if shift is not None and trainer.accept(shift):
            tracker.accept()
        elif tracker.shifts.has_gone_back(tracker.seen):
            trainer.revert()
        return result

    def _step_rows(self) -> int:
        """The most rows to offer the next step."""
        tracker = self.tracker
        until_refresh = self.trainer.rows_until_refresh
        if until_refresh and self.trainer.phase is Phase.WARMING_UP:
            return until_refresh
        bounds = [self.trainer.model.block_rows]
        if self.trainer.limit_moves:
            bounds.append(tracker.rows_until_block_ends)
        if tracker.withholding:
            bounds.append(tracker.rows_until_acceptance)
        if until_refresh:
            # Withheld rows bring a refresh no nearer. Without looking past it, an outage could be
            # crossed a row at a time.
            bounds.append(until_refresh + LOOK_AHEAD * tracker.withholding)
        return min(bounds)

    @property
    def rows_until_change(self) -> int:
        """How many more rows are sure to meet the same reference."""
        bounds = self.tracker.rows_until_acceptance, self.trainer.rows_until_refresh
        return min(self._step_rows(), *filter(None, bounds))

    @property
    def most_bytes(self) -> int:
        """About the most memory that the stream and its model can take."""
        model = self.trainer.model
        if not model.started:
            return 0
        policy = self.tracker.policy
        width = model.learner.width
        height = width if model.options.is_exact(width) else model.options.sketch_rank(width)
        held = policy.held_rows(model.learner) + 2 * (model.options.window or 0)
        return 8 * (width * (24 * height + held + 512) + 3 * policy.block_rows) + 50_000

    def judge(self, start: int, verdict: str) -> None:
        """Takes a person's verdict, "normal" or "fault", on the episode that starts at `start`."""
        with self.trainer.model.locked():
            verdicts.apply(self.tracker, self.trainer, start, verdict)

    def score(self, rows: Rows, times: Array | None = None) -> Scores:
        """Scores rows, and changes nothing."""
        return self._joined([judged.scores() for judged in self.judged(rows, times)])

    def judged(self, rows: Rows, times: Array | None = None) -> Iterator[Judged]:
        """Judges rows a few at a time, as if they came next, and changes nothing."""
        model = self.trainer.model
        blocks = spans(rows.shape[0], model.block_rows)
        embedded = ((dense(model.embed(rows[span])), take(times, span)) for span in blocks)
        return self.tracker.judge(self.trainer.reference(), embedded)

    def _joined(self, parts: list[Scores]) -> Scores:
        if parts:
            return Scores.joined(parts)
        basis = self.trainer.model.learner.last_basis
        return Scores.none(len(basis.variances) if basis else 0)


class LocalStream(Stream[LocalTrainer]):
    """A stream that has a model to itself. `Monitor` is its public face."""

    def __init__(self, model: Model, policy: Policy, tally: Tally | None = None) -> None:
        super().__init__(Tracker(policy, tally or Tally()), LocalTrainer(model, policy))
        self.model = model
        self.policy = policy
        self._sample: Sample | None = None  # of the rows of a fit that is under way

    def fit_more(self, rows: Rows, stamps: Stamps) -> None:
        """Learns every row of a batch, and judges none."""
        self.model.add(rows)
        self.sample(rows, stamps)

    def sample(self, rows: Rows, stamps: Stamps) -> None:
        """Takes rows of a fit that the model has learned."""
        self._sample = self._sample or Sample(rows.shape[1])
        self._sample.add(rows, stamps.times)

    def end_fit(self) -> None:
        """Sets the limit from the rows given to `fit_more`."""
        if self._sample:
            self.resume()
            rows = self.model.embed(self._sample.rows())
            self.trainer.calibrate(rows, settled=True, times=self._sample.times())
            self.tracker.prime(self.trainer.reference(), rows)
        self._sample = None

    def change_columns(self, names: tuple[Hashable, ...], renewed: Collection[Hashable]) -> None:
        """Makes `names` the features. A new or `renewed` one was a hole in all rows so far."""
        change = ColumnChange.by_name(self.model.names, names, renewed)
        self.trainer.change_columns(Features(len(names), names), change)
        if self._sample:
            self._sample.change_columns(change)
        if self.tracker.names:
            self.tracker.follow(self.trainer.reference())

    @property
    def has_limit(self) -> bool:
        return bool(self.trainer.limit.recent)

    def run(self, rows: Rows, stamps: Stamps) -> Scores:
        learner = self.model.learner
        with learner.lock:
            self.resume()
            return super().run(rows, stamps)

    def resume(self) -> None:
        """Lets a model taught without a monitor go on as a stream, however few its rows."""
        if self.trainer.phase is Phase.LIVE and self.model.learner.phase is Phase.WARMING_UP:
            self.model.learner.end_warmup()

    def state(self) -> State:
        state: State = {"policy": self.policy.state()}
        if self.model.started:
            state["baseline"] = self.trainer.state()
            state["watch"] = self.tracker.state()
            state["held"] = self.trainer.held
        return {"model": self.model.state(), "monitor": state}

    @classmethod
    def restore(cls, state: "stored.Saved", **changes: Any) -> "LocalStream":
        """Takes a monitor's state or a plain model's. `changes` replace the saved options."""
        saved = state.monitor
        options = saved.policy.values() if saved else {}
        stream = cls(Model.restore(state.model), Policy(**options | changes))
        if saved and saved.trainer and saved.tracker:
            stream.trainer.restore(saved.trainer, saved.held)
            stream.tracker.restore(saved.tracker, stream.model.names)
            if any(changes.get(name, options[name]) != options[name] for name in SETS_THE_LIMIT):
                stream.trainer.forget_limit()
                stream.tracker.forget_scores()
        return stream
