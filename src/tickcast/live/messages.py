"""What goes into a live stream, what comes out, and the count of what it passed over."""

import logging
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from databento_dbn import ErrorMsg, SystemCode
from numpy.typing import NDArray

from tickcast.data.options import format_time

log = logging.getLogger("tickcast.live")

OK, NOT_READY, MISSED, SUSPECT = "ok", "not_ready", "missed", "suspect"
_CAUSES_REMEMBERED = 1024


def status_of(ready: bool, suspect: bool, missed: int = 0) -> str:
    """An update's status."""
    if not ready:
        return NOT_READY
    return f"{MISSED}:{missed}" if missed else SUSPECT if suspect else OK


def short(checksum: str) -> str:
    """A model's name in a log."""
    return checksum[:12]


def log_complaint(record: Any) -> None:
    """Log a record if it is one of the gateway's errors or warnings."""
    if isinstance(record, ErrorMsg):
        log.error("the gateway says: %s", record.err)
    elif getattr(record, "code", None) == SystemCode.SLOW_READER_WARNING:
        log.warning("the gateway says: %s", record.msg)


class Bar(NamedTuple):
    """A row as it arrives. `values` are the fields of a front-month bar, of a quote, or of a panel."""

    series: str
    time: int
    values: tuple[Any, ...]
    contract: str | None
    inputs: dict[str, Any] | None


class Update(NamedTuple):
    """The forecast after one bar, or one stamp of quotes. Times are nanoseconds since 1970 UTC.

    `status` is "ok"; "not_ready" during warm-up, when `quantiles` is None; "missed:N" if the N scheduled
    bars just before this one never came; or else "suspect" if the guard doubts the bar, as `suspect` says.
    `model` is the checksum of the model that made it.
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
    model: str = ""
    mean: NDArray[np.float64] | None = None  # [step], of a tick model, as the next two
    p_down: NDArray[np.float64] | None = None
    p_up: NDArray[np.float64] | None = None
    risk: dict[str, NDArray[np.float64]] | None = None  # [step] by name, of a position or the portfolio

    def __repr__(self) -> str:
        head = f"<Update of {self.contract or self.series} at {format_time(self.origin)}: {self.status}"
        if self.quantiles is None:
            return f"{head}>"
        first = self.quantiles.reshape(-1, len(self.levels))[0]
        return f"{head}, step 1 from {first[0]:.8g} to {first[-1]:.8g}, {len(self.times)} steps>"


@dataclass
class Tally:
    """How many bars or records a stream served, skipped as replays of what it held, and rejected."""

    served: int = 0
    replayed: int = 0
    rejected: int = 0
    noun: str = field(default="bars", repr=False)
    _logged: set[str] = field(default_factory=set, repr=False)

    def reject(self, cause: str, count: int = 1) -> None:
        """Count a rejection and log its cause. A cause that recurs word for word is logged once."""
        self.rejected += count
        if cause not in self._logged:
            if len(self._logged) >= _CAUSES_REMEMBERED:
                self._logged.clear()
            self._logged.add(cause)
            log.warning("rejected: %s", cause)

    def __str__(self) -> str:
        passed = f"skipped {self.replayed:,} replayed, rejected {self.rejected:,}"
        return f"served {self.served:,} {self.noun}, {passed}"
