"""Databento's records, as they arrive, to events: the batch reader's decoder, with a log and a tally."""

from collections.abc import Callable
from typing import Any

from databento_dbn import Metadata, RType

from tickcast.data.databento.decoder import CONTROL_RTYPES, Decoder
from tickcast.data.databento.framing import Run
from tickcast.data.ticks.dbn import FORMATS, STATUS_RTYPE, view
from tickcast.data.ticks.decoder import EventDecoder
from tickcast.data.ticks.events import Events
from tickcast.data.ticks.front import Contracts
from tickcast.data.ticks.layout import Status
from tickcast.data.ticks.sequencer import DROPPED, Sequencer
from tickcast.live.messages import Tally, log_complaint

_FAULTS = Status.UNMAPPED, Status.UNDEFINED, Status.LATE, Status.OFF_MARKET, Status.PARTIAL_BOOK
_QUOTES = FORMATS.keys() - {STATUS_RTYPE}
_NAME = "the feed"


class QuoteFeed:
    """Turns headers and records into events. `on_start` is told the first quote's time ahead of it."""

    def __init__(self, keeps: Callable[[str], bool], tally: Tally, on_start: Callable[[int], None]) -> None:
        self._keeps, self._tally, self._on_start = keeps, tally, on_start
        self._messages = Decoder(Contracts(), _NAME)
        self._preamble: list[Any] | None = []  # the header and the mappings, until the first quote
        self.go_on_from(None)

    def go_on_from(self, sequencer: Sequencer | None) -> None:
        """Start anew, with the rolls and books at the end of a history. Only before the first quote."""
        self.decoder = EventDecoder(self._keeps, _NAME, sequencer)
        self._counted = self.decoder.sequencer.tally.tolist()
        for item in self._preamble or ():
            self.decoder.take(item) if isinstance(item, Run) else self.decoder.on_record(item)

    def take(self, item: Metadata | Run) -> list[Events]:
        """The events of a header or a run of records."""
        if not isinstance(item, Run):
            self._messages.metadata = item
        elif item.rtype in CONTROL_RTYPES:
            for message in self._messages.messages(item):
                log_complaint(message)
        if self._preamble is not None:
            quotes = view(item) if isinstance(item, Run) and item.rtype in _QUOTES else None
            self._begin(item, None if quotes is None else int(quotes["ts_recv"][0]))
        events = self.decoder.take(item)
        self._account()
        return events

    def on_record(self, record: Any) -> list[Events]:
        """The event, if any, of one of the library's records or of a header."""
        if self._preamble is not None and hasattr(record, "ts_index"):
            self._begin(record, record.ts_index if int(record.rtype) in _QUOTES else None)
        elif isinstance(record, Metadata):
            return self.take(record)
        if not (events := self.decoder.on_record(record)):
            log_complaint(record)
            self._account()
        return events

    def _begin(self, item: Any, time: int | None) -> None:
        if time is not None:
            self._on_start(time)
            self._preamble = None
        elif self._preamble is not None and (
            isinstance(item, Metadata) or item.rtype == RType.SYMBOL_MAPPING
        ):
            self._preamble.append(item)

    def _account(self) -> None:
        before, self._counted = self._counted, self.decoder.sequencer.tally.tolist()
        self._tally.replayed += self._counted[Status.REPLAYED] - before[Status.REPLAYED]
        for fault in _FAULTS:
            if count := self._counted[fault] - before[fault]:
                self._tally.reject(DROPPED[fault], count)
