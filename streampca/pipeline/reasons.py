"""The commonest reasons for which records were rejected."""

import re
from collections import Counter
from collections.abc import Iterable

from streampca.pipeline.batch import Reject

MAX_KINDS = 1000
SHOWN_KINDS = 3
# A quoted value or a number, which differs from one record to the next.
PARTICULARS = re.compile(r"(?<=: )'.*'|(?<!\w)\d[\d,]*")


class Reasons:
    """Counts rejects by the kind of their reason, and keeps the first reason of each kind."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._examples: dict[str, str] = {}

    def add(self, rejects: Iterable[Reject]) -> None:
        for reason, count in Counter(reject.reason[:300] for reject in rejects).items():
            kind = PARTICULARS.sub("", reason)
            if kind in self._counts or len(self._counts) < MAX_KINDS:
                self._examples.setdefault(kind, reason)
                self._counts[kind] += count

    def commonest(self, most: int = SHOWN_KINDS) -> list[tuple[str, int]]:
        """The first reason of each of the commonest kinds, with its count. Any thread may ask."""
        counts = Counter(dict.copy(self._counts))
        return [(self._examples[kind], count) for kind, count in counts.most_common(most)]

    def __str__(self) -> str:
        listed = "; ".join(f"{reason} ({count:,})" for reason, count in self.commonest())
        return f"the commonest reasons: {listed}"
