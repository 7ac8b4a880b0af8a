"""Tells the log why records go to the topic of rejects."""

import logging
import re
import time
from collections import Counter
from collections.abc import Sequence

from streampca.core.errors import DataError
from streampca.pipeline.batch import Reject

log = logging.getLogger("streampca")

LOG_SECONDS = 60
MOST_KINDS = 1000
SHOWN_KINDS = 3
# In a job that has given outputs before, fewer rejects than this and nothing else are only strays.
STRAYS = 100
# Reasons that differ only in a number, or in the value that they quote, are of one kind.
PARTICULARS = re.compile(r"\b\d[\d,]*|'[^']*'(?= is )")


class Reasons:
    """Counts of rejects by kind of reason, with the first reason of each kind."""

    def __init__(self) -> None:
        self._total = 0
        self._counts = Counter[str]()
        self._examples: dict[str, str] = {}
        self._next_log = 0.0

    def count(self, rejects: Sequence[Reject]) -> None:
        if not rejects:
            return
        self._total += len(rejects)
        for reason, count in Counter(reject.reason[:300] for reject in rejects).items():
            kind = PARTICULARS.sub("", reason)
            if kind in self._counts or len(self._counts) < MOST_KINDS:
                self._counts[kind] += count
                self._examples.setdefault(kind, reason)
        if time.monotonic() >= self._next_log:
            log.warning(f"records are being rejected; {self._commonest()}")
            self._next_log = time.monotonic() + LOG_SECONDS

    def _commonest(self) -> str:
        kinds = self._counts.most_common(SHOWN_KINDS)
        listed = "; ".join(f"{self._examples[kind]} ({count:,})" for kind, count in kinds)
        return f"the commonest reasons: {listed}"

    def conclude(self, emitted: int, had_outputs: bool) -> None:
        """Input of which nothing at all could be used is an error, not an empty result."""
        if not self._total:
            return
        if not emitted and (self._total >= STRAYS or not had_outputs):
            raise DataError(f"every record was rejected; {self._commonest()}")
        log.warning(f"records were rejected; {self._commonest()}")
