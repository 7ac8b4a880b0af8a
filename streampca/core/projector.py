"""A model saved with `learned=False`: a basis, without the summary that it came from."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from streampca.core.errors import SettingError
from streampca.core.learner import Learner
from streampca.core.schedule import Schedule
from streampca.core.storage import State

if TYPE_CHECKING:
    from streampca.core import stored


def projecting_state(learner: Learner) -> State:
    """A learner's state with nothing larger than (k, d) in it."""
    basis = learner.basis()
    return {
        "n_samples": learner.n_samples,
        "solved_at": learner.solved_at,
        "warm": True,
        "stale": False,
        "batch": False,
        "summary": None,
        "basis": replace(basis, covariance=None).state(),
        "provisional": False,
        "anchor": None,
    }


class Projector(Learner):
    """Gives its one basis, and refuses whatever needs a summary."""

    def _set_width(self, width: int) -> None:
        self.width = width  # no memory is checked for, as the machine may be a far smaller one
        self.schedule = Schedule(self.options.warmup_rows(width), self.options.refresh_rows(width))

    def _new_memory(self, state: "stored.Summary | None" = None) -> Any:
        return None

    def state(self) -> State:
        return projecting_state(self)

    def refresh(self) -> None:
        """There is nothing newer to solve."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise SettingError(
            "this model was saved with learned=False, so it only projects: to go on learning, "
            "load one that was saved whole"
        )

    add = merge = fold = learn = learn_packed = restart = rebase = _refuse
    end_warmup = all_or_nothing = summary = with_columns = _refuse
