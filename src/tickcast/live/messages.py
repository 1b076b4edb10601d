"""What goes into a live stream, what comes out, and the count of what it passed over."""

import logging
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

log = logging.getLogger("tickcast.live")

OK, NOT_READY, MISSED, SUSPECT = "ok", "not_ready", "missed", "suspect"
_CAUSES_REMEMBERED = 1024


class Bar(NamedTuple):
    """A front-month bar, whose `values` are open, high, low, close and volume; or a panel's one value."""

    series: str
    time: int
    values: tuple[Any, ...]
    contract: str | None
    inputs: dict[str, Any] | None


class Update(NamedTuple):
    """The forecast after one bar. Times are nanoseconds since 1970 UTC.

    `status` is "ok"; "not_ready" during warm-up, when `quantiles` is None; "missed:N" if the N scheduled
    bars just before this one never came; or else "suspect" if the guard doubts the bar, as `suspect` says.
    """

    series: str
    contract: str | None
    origin: int
    known_at: int
    status: str
    times: NDArray[np.int64]
    levels: tuple[float, ...]
    quantiles: NDArray[np.float64] | None  # [step, level], after an axis of targets if there are several
    suspect: bool = False


@dataclass
class Tally:
    """How many bars or records a stream served, skipped as replays of what it held, and rejected."""

    served: int = 0
    replayed: int = 0
    rejected: int = 0
    _logged: set[str] = field(default_factory=set, repr=False)

    def reject(self, cause: str) -> None:
        """Count a rejection and log its cause. A cause that recurs word for word is logged once."""
        self.rejected += 1
        if cause not in self._logged:
            if len(self._logged) >= _CAUSES_REMEMBERED:
                self._logged.clear()
            self._logged.add(cause)
            log.warning("rejected: %s", cause)

    def __str__(self) -> str:
        return f"served {self.served:,} bars, skipped {self.replayed:,} replayed, rejected {self.rejected:,}"
