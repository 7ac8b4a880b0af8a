"""The estimator's options: their checks, and the defaults that depend on the width."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args

from streampca.core.errors import SettingError

AUTO_EXACT_WIDTH = 4096
MAX_WIDTH = 2**24
# A sketch needs a fixed size, so under method="svd" a share chooses among this many components.
MAX_SKETCHED_SHARE = 100

Method: TypeAlias = Literal["auto", "covariance", "svd"]
Solver: TypeAlias = Literal["auto", "eigh", "svd"]
Align: TypeAlias = Literal["sign", "rotate"]
CHOICES = {"method": get_args(Method), "solver": get_args(Solver), "align": get_args(Align)}


def whole(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SettingError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) >= 2**63:
        raise SettingError(f"{name} is too large: {value}")
    return int(value)


def positive(name: str, value: object, most: float = math.inf) -> float:
    if isinstance(value, Real) and 0 < (number := float(value)) <= most and number < math.inf:
        return number
    bound = "" if most == math.inf else f" and at most {most:g}"
    raise SettingError(f"{name} must be a number above 0{bound}, not {value!r}")


def one_of(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise SettingError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


@dataclass(frozen=True)
class Options:
    """Checked options, held as plain Python values. `StreamingPCA` documents each."""

    n_components: int | float | None = 0.95
    method: str = "auto"
    solver: str = "auto"
    standardize: bool = False
    whiten: bool = False
    ddof: int = 1
    refresh_every: int | None = None
    warmup: int | None = None
    half_life: float | None = None
    window: int | None = None
    align: str = "sign"
    center: bool = True
    background: bool = False

    def __post_init__(self) -> None:
        plain: dict[str, object] = {"ddof": whole("ddof", self.ddof, 0)}
        for name, choices in CHOICES.items():
            one_of(name, getattr(self, name), choices)
        for name in ("standardize", "whiten", "center", "background"):
            one_of(name, getattr(self, name), (False, True))
            plain[name] = bool(getattr(self, name))
        for name in ("refresh_every", "warmup", "window"):
            if getattr(self, name) is not None:
                plain[name] = whole(name, getattr(self, name), 1)
        if self.half_life is not None:
            plain["half_life"] = positive("half_life", self.half_life)
        if isinstance(self.n_components, Integral):
            plain["n_components"] = whole("n_components", self.n_components, 1)
        elif self.n_components is not None:
            plain["n_components"] = positive("n_components, as a share,", self.n_components, 1)
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        if self.half_life and self.window:
            raise SettingError("half_life and window are two ways to forget: give only one")
        if self.method == "svd":
            self._check_sketch('method="svd"')

    def state(self) -> dict[str, Any]:
        return {
            "n_components": self.n_components,
            "method": self.method,
            "solver": self.solver,
            "standardize": self.standardize,
            "whiten": self.whiten,
            "ddof": self.ddof,
            "refresh_every": self.refresh_every,
            "warmup": self.warmup,
            "half_life": self.half_life,
            "window": self.window,
            "align": self.align,
            "center": self.center,
            "background": self.background,
        }

    def _check_sketch(self, method: str) -> None:
        if self.n_components is None:
            raise SettingError(
                f"n_components=None cannot go with {method}, which keeps only some components: "
                'give a count or a share, or use method="covariance"'
            )
        if self.solver != "auto":
            raise SettingError(
                f'solver="{self.solver}" cannot go with {method}, '
                "which has no covariance to decompose"
            )

    def check_width(self, width: int) -> None:
        if width > MAX_WIDTH:
            raise SettingError(f"{width:,} features is past the limit of {MAX_WIDTH:,}")
        if not self.is_exact(width):
            self._check_sketch(f'method="svd" (chosen for {width:,} features)')

    def check_count(self, width: int) -> None:
        """Columns that are fixed must be at least as many as the components."""
        if isinstance(self.n_components, int) and self.n_components > width:
            raise SettingError(
                f"n_components={self.n_components} is more than the {width} features"
            )

    def is_exact(self, width: int) -> bool:
        return self.method == "covariance" or (self.method == "auto" and width <= AUTO_EXACT_WIDTH)

    def sketch_rank(self, width: int) -> int:
        """Rows of the sketch. The spare ones let a direction grow before it is needed."""
        k = self.n_components if isinstance(self.n_components, int) else MAX_SKETCHED_SHARE
        return min(3 * k + 10, width)

    def warmup_rows(self, width: int) -> int:
        return self.warmup or min(max(10 * width, 100), 2000)

    def refresh_rows(self, width: int) -> int:
        """A solve costs about as much as learning a few rows per column, so wide models wait."""
        if self.refresh_every:
            return self.refresh_every
        memory = self.half_life or self.window or math.inf
        return int(max(min(max(4 * width, 500), 10_000, memory / 4), 1))
