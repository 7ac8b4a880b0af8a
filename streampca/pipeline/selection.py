"""Which fields are features, and which values mean "missing"."""

import logging
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from streampca.core.errors import DataError, SettingError
from streampca.core.features import listed
from streampca.pipeline.census import Census, objections
from streampca.pipeline.settings import Settings

log = logging.getLogger("streampca")

# The first records choose the features and warm the model up. A slow source's are gathered so long.
SAMPLE_RECORDS = 2000
GATHER_SECONDS = 1.0
MAX_LATECOMERS = 100
SPREADSHEET_ERRORS = {"#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!"}
MISSING = {"", "?", "-", "--", ".", "\u2013", "\u2014", "\\n", *SPREADSHEET_ERRORS}
MISSING |= {"na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "none", "nil", "missing"}


def unnamed(width: int) -> list[str]:
    return [f"x{column}" for column in range(width)]


def as_number(text: str) -> float | None:
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


@dataclass
class Selection:
    """Starts from the settings and any saved model, and is settled by the first records."""

    settings: Settings
    names: list[str] = field(default_factory=list)
    width: int | None = None  # of a saved model whose features have no names
    holes: bool = True  # whether the model takes them
    passed_over: dict[str, str] = field(default_factory=dict)  # each with its reason
    color: str | None = None  # the field that colours a report, and so is no feature

    def __post_init__(self) -> None:
        given = [value.strip() for value in self.settings.missing_value]
        numbers = (as_number(value.replace(",", ".")) for value in given)
        self.missing_numbers = [n for n in numbers if n is not None and not math.isnan(n)]
        self.units: dict[str, str] = {}  # of the features whose cells carry one
        self.missing_words = MISSING | {value.lower() for value in given}

    def settle(self, census: Census, complete: bool = True) -> None:
        """Chooses the features, unless a saved model has, and says why each other is not one.

        Unlike a table's header, the first records of a stream are not a `complete` list.
        """
        reasons = objections(census)
        if self.color:
            reasons.setdefault(self.color, "it colours the report")
        if not self.names:
            ignored = _expand(self.settings.ignore, census, "--ignore", complete)
            reasons |= dict.fromkeys(ignored, "ignored")
            self.names = self._choose(census, reasons, complete)
        used = set(self.names)
        for name in census:
            if name not in used:
                self.passed_over[name] = reasons.get(name, "not chosen")

    def _choose(self, census: Census, reasons: Mapping[str, str], complete: bool) -> list[str]:
        """A named field is a feature whatever it holds. A parent stands for its features."""
        given = self.settings.features
        wanted = _expand(given, census, "--features", complete)
        if wanted and census.keys().isdisjoint(wanted):
            raise _absent("--features", wanted[0], census)
        named = {name for name in given if reasons.get(name) != "ignored"}
        names = [name for name in wanted or census if name in named or name not in reasons]
        if self.width and len(names) != self.width:
            raise DataError(
                f"the model has {self.width} unnamed features and the input has {len(names)}: "
                "give --features or --ignore"
            )
        return names

    def note_latecomers(self, others: Mapping[str, object]) -> None:
        for name, value in others.items():
            if type(value) in (int, float) and len(self.passed_over) < MAX_LATECOMERS:
                self.passed_over.setdefault(name, "not in the records that chose the features")

    def require(self, name: str | None, flag: str) -> None:
        if name is not None and name not in self.passed_over and name not in self.names:
            raise _absent(flag, name, [*self.passed_over, *self.names])

    def no_features(self) -> DataError:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(self.passed_over.items())[:5])
        return DataError("no numeric field was found" + (f" ({reasons})" if reasons else ""))


def _absent(flag: str, name: str, known: Iterable[str]) -> SettingError:
    return SettingError(f"{flag} names {name!r}, which is not among {listed(known)}")


def _expand(wanted: Sequence[str], census: Census, flag: str, complete: bool) -> list[str]:
    """A name also stands for the fields under it: `a` for `a.b` and `a[0]`."""
    names = []
    for name in wanted:
        under = re.compile(re.escape(name) + r"[.\[]")
        found = [name] if name in census else [other for other in census if under.match(other)]
        if not found and complete:
            raise _absent(flag, name, census)
        if not found:
            log.warning(f"{flag} names {name!r}, which none of the first records has")
        names += found or [name]
    return list(dict.fromkeys(names))
