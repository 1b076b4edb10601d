"""Headers and records of DBN streams to the builder's rows, for files and live feeds alike."""

from collections import Counter
from typing import Any

import databento_dbn as dbn
from databento_dbn import Metadata, RType, SType

from tickcast.data.bars.builder import BarBuilder, check_fit
from tickcast.data.bars.layout import LONG_AGO, Records
from tickcast.data.databento.framing import RTYPE_NAMES, Run
from tickcast.data.databento.schemas import SCHEMAS, Schema, stamps, to_rows, view
from tickcast.data.databento.symbology import Symbology, trades_futures
from tickcast.errors import DataError

CONTROL_RTYPES = frozenset(map(int, (RType.SYMBOL_MAPPING, RType.SYSTEM, RType.ERROR)))


class Decoder:
    """Follows one source: its symbols, its schema, and how far its header says that it is complete.

    A session may mix schemas that repeat the same trades, so only the first that fits is used.
    """

    def __init__(self, builder: BarBuilder, name: str) -> None:
        self.builder, self.name = builder, name
        self.symbology = Symbology(builder)
        self.origin = builder.new_origin()
        self.schema: Schema | None = None
        self.metadata: Metadata | None = None
        self.ignored: Counter[str] = Counter()
        self._records = 0

    def begin(self, metadata: Metadata) -> None:
        """Start another stream. It may repeat rows of earlier ones."""
        self.origin, self.metadata, self.schema, self._records = self.builder.new_origin(), metadata, None, 0
        parent = metadata.stype_in == SType.PARENT
        self.symbology = Symbology(self.builder, trades_futures(metadata.dataset), parent)
        try:
            self.symbology.add_dated(metadata.mappings, metadata.stype_in == SType.INSTRUMENT_ID)
        except DataError:
            raise
        except ValueError as error:
            raise DataError(f"{self.name} has symbol mappings that cannot be read: {error}") from error

    @property
    def is_sample(self) -> bool:
        """Whether the request's limit on records ended the stream early."""
        return bool(self.metadata and self.metadata.limit and self._records >= self.metadata.limit)

    @property
    def complete_until(self) -> int:
        """The end of the requested span: a bar that ends by then lacks nothing, even if it fell quiet."""
        end = self.metadata.end if self.metadata and not self.is_sample else None
        return end if end and end < 1 << 63 else LONG_AGO

    def rows(self, run: Run) -> Records | None:
        """The rows of a run of market records, or None if they are of a schema that is not in use."""
        schema = SCHEMAS.get(run.rtype)
        if schema and self.schema is None:
            mixed = self.metadata is not None and self.metadata.schema is None
            if schema.period and not mixed:
                check_fit(schema.period, self.builder.interval, f"{self.name} ({schema.name})")
            if not schema.period or self.builder.interval % schema.period == 0:
                self.schema = schema
        if schema is None or schema is not self.schema:
            self.ignored[RTYPE_NAMES[run.rtype]] += len(run.data) // run.size
            return None
        records = view(run)
        self._records += len(records)
        contracts = self.symbology.lookup(records["instrument_id"], stamps(schema, records)[0])
        return to_rows(schema, records, contracts, self.origin)

    def messages(self, run: Run) -> list[Any]:
        """A run as the library's objects, in their latest version."""
        version, ts_out = (self.metadata.version, self.metadata.ts_out) if self.metadata else (None, False)
        try:
            return dbn.DBNDecoder(False, ts_out, version).write_and_decode(bytes(run.data))
        except (dbn.DBNError, ValueError) as error:
            raise DataError(f"{self.name} has a damaged {RTYPE_NAMES[run.rtype]} record: {error}") from error

    def map_symbol(self, message: Any) -> None:
        """Take a `SymbolMappingMsg`."""
        self.symbology.announce(message.instrument_id, message.stype_in_symbol, message.stype_out_symbol)
