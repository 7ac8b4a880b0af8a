"""A monitor as a user sees it: its `repr`, and results that turn into a frame or records."""

from collections.abc import Hashable, Sequence
from dataclasses import fields
from importlib import import_module
from typing import Any, Literal

from streampca.core import frames
from streampca.core.options import one_of
from streampca.core.packages import named_if_missing
from streampca.core.schedule import Phase
from streampca.monitor.policy import Policy
from streampca.monitor.scores import Scores
from streampca.monitor.stream import LocalStream


class NamedScores(Scores):
    """`Scores` that know their features' names, and their rows' pandas index if they had one."""

    __slots__ = ("_labels",)  # so that `vars` and `fields` give only the arrays
    _labels: tuple[Sequence[Hashable], Any]

    def __init__(self, *arrays: Any, **named_arrays: Any) -> None:
        """A copy made by `dataclasses.replace` has only column numbers for names."""
        super().__init__(*arrays, **named_arrays)
        object.__setattr__(self, "_labels", (range(self.blame.max(initial=0) + 1), None))

    def __reduce__(self) -> tuple[Any, ...]:
        return _labelled, (Scores(**vars(self)), *self._labels)

    def to_records(self) -> list[dict[str, Any]]:
        """A dict of plain values for each row, ready for `json.dumps`."""
        columns = self._columns()
        lists = [c if isinstance(c, list) else c.tolist() for c in columns.values()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]

    def to_frame(self, library: Literal["pandas", "polars"] = "pandas") -> Any:
        """The columns pca0, pca1 and so on, then one for each figure."""
        one_of("library", library, ("pandas", "polars"))
        with named_if_missing("to_frame"):
            frame = import_module(library).DataFrame
        columns = self._columns()
        scores = {f"pca{index}": column for index, column in enumerate(columns.pop("scores").T)}
        if library == "pandas":
            return frame(scores | columns, index=self._labels[1]).astype({"episode": "Int64"})
        return frame(scores | columns)

    def _columns(self) -> dict[str, Any]:
        names = self._labels[0]
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        columns["blame"] = [[names[j] for j in row if j >= 0] for row in self.blame.tolist()]
        columns["episode"] = [start if start >= 0 else None for start in self.episode.tolist()]
        return columns


def described(stream: LocalStream, pca: object) -> str:
    """A monitor's `repr`: its settings and where it stands. It never solves."""
    defaults = Policy().state()
    given = [f"{k}={v!r}" for k, v in stream.policy.state().items() if v != defaults[k]]
    model = stream.model
    episodes = stream.tracker.episodes
    facts = [_counted(model.n_samples, "row") + " learned", _counted(len(model.names), "feature")]
    if not model.n_samples:
        facts = ["no rows yet"]
    elif stream.trainer.phase is Phase.WARMING_UP:
        facts.append("warming up")
    else:
        facts.append(_counted(episodes.total, "episode") + ", in one now" * bool(episodes.current))
    return f"<Monitor({', '.join([repr(pca), *given])}): {', '.join(facts)}>"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def named(result: Scores, names: Sequence[Hashable], data: Any) -> NamedScores:
    """The `result` of the rows `data`, whose features are `names`."""
    return _labelled(result, names, getattr(data, "index", None) if frames.is_frame(data) else None)


def _labelled(result: Scores, names: Sequence[Hashable], index: Any) -> NamedScores:
    labelled = object.__new__(NamedScores)
    vars(labelled).update(vars(result))
    object.__setattr__(labelled, "_labels", (names, index))
    return labelled
