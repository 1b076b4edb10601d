"""What stands between a feed and the series' state. Bars and ticks each have their own."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tickcast.compiled.struct import F64, I64
from tickcast.data.options import DAY, ReadOptions
from tickcast.files import Tensors
from tickcast.live.messages import Bar, Tally, Update
from tickcast.serving.monitored import MonitoredSeries

if TYPE_CHECKING:
    from tickcast.live.desk import Desk


@dataclass(eq=False)
class Intake(ABC):
    """Turns records and lines into updates. `history` is kept until it has been read or is not needed."""

    series: MonitoredSeries
    model: str  # its checksum
    options: ReadOptions
    tally: Tally
    history: Any
    desk: Desk | None
    _calendar_day: int = field(default=0, init=False)

    @property
    @abstractmethod
    def feed(self) -> Any:
        """What decodes Databento's records. It is made when the first one comes."""

    @abstractmethod
    def start(self, state: Tensors) -> None:
        """Go on from the series as they stand, and from what `state` gave, if anything. It is not trusted."""

    @abstractmethod
    def state(self) -> Tensors:
        """All that a restart needs besides the series."""

    @abstractmethod
    def take_history(self) -> None:
        """Warm up on the history."""

    @abstractmethod
    def fill_gap(self, time: int) -> None:
        """After a restart, the first row or record, at `time`, shows whether the history is needed."""

    @abstractmethod
    def on_record(self, record: Any) -> Iterable[Update]:
        """Take a record or the metadata of Databento's client."""

    @abstractmethod
    def take(self, item: Any) -> Iterator[Update]:
        """Take a DBN header or a run of records."""

    @abstractmethod
    def serve(self, rows: Iterable[Bar]) -> Iterator[Update]:
        """Take rows, passing over replayed and rejected ones."""

    @abstractmethod
    def advance(self, time: int) -> Iterator[Update]:
        """Every record before `time` has come."""

    @abstractmethod
    def finish(self, *, records: bool) -> Iterator[Update]:
        """The input, of DBN `records` or else of lines, has ended."""

    @abstractmethod
    def schema(self) -> str:
        """The schema to subscribe to by default."""

    @abstractmethod
    def resume_time(self) -> int | None:
        """The time from which a replay repeats every record that may be missing."""

    @property
    def waiting(self) -> bool:
        """Whether `pause` has anything to give."""
        return False

    def pause(self) -> Iterable[Update]:
        """The input has fallen quiet, between two records or lines."""
        return ()

    def update(
        self,
        name: str,
        contract: str | None,
        origin: int,
        known_at: int,
        status: str,
        times: I64,
        quantiles: F64 | None,
        suspect: bool,
        mean: F64 | None = None,
        p_down: F64 | None = None,
        p_up: F64 | None = None,
    ) -> Update:
        """An update of the model that is serving. Once a day, it warns if the calendar has run out."""
        levels, pipeline = self.series.levels, self.series.pipeline
        if (day := origin // DAY) != self._calendar_day and name in self.series.states:
            self._calendar_day = day
            pipeline.warn_of_calendar(name, origin)
        return Update(
            name,
            contract,
            origin,
            known_at,
            status,
            times,
            levels,
            quantiles,
            suspect,
            self.model,
            mean,
            p_down,
            p_up,
        )
