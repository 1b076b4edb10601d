"""DBN files as sources of rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tickcast.data.bars.layout import LONG_AGO, Records
from tickcast.data.databento.decoder import CONTROL_RTYPES
from tickcast.data.databento.files import BLOCK_BYTES, SHARED_BYTES, SMALLEST_BLOCK, _frames
from tickcast.data.databento.framing import RTYPE_NAMES, Run
from tickcast.data.report import Report
from tickcast.data.ticks.dbn import FORMATS, STATUS_RTYPE, USE_INSTEAD, RecordReader, view
from tickcast.data.ticks.front import Contracts
from tickcast.data.ticks.merge import RowSource
from tickcast.errors import DataError


class Preview(NamedTuple):
    """What a file or table of Databento's holds. `rtype` is None if it has no quotes, orders or status."""

    name: str
    schema: str
    rtype: int | None
    first: int = LONG_AGO

    def __str__(self) -> str:
        return f"{self.name} ({self.schema})"


def preview(path: Path) -> Preview:
    """A glance at the start of a file."""
    label, found = None, None
    for item in _frames(path, SMALLEST_BLOCK):
        if not isinstance(item, Run):
            label = item.schema and str(item.schema)
        elif item.rtype in FORMATS:
            first = found.first if found else earliest(view(item))
            found = Preview(str(path), label or RTYPE_NAMES[item.rtype], item.rtype, first)
            if label or item.rtype != STATUS_RTYPE:
                break
        elif label and item.rtype not in CONTROL_RTYPES:
            break
    return found or Preview(str(path), label or "mixed schemas", None)


def earliest(records: Records) -> int:
    """The earliest stamp. One that is undefined counts as long ago, which only opens its file early."""
    return int(records["ts_recv"].astype(np.int64).min())


def check_schemas(previews: Sequence[Preview], report: Report) -> None:
    """Refuse Databento's files unless those that give quotes have one schema. The others are skipped."""
    quoted = [one for one in previews if one.rtype not in (None, STATUS_RTYPE)]
    schemas = {one.rtype: one for one in quoted}
    if not schemas:
        more = f" with {len(previews) - 1:,} more" * (len(previews) > 1)
        raise DataError(f"{previews[0]}{more} holds no quotes: {USE_INSTEAD}")
    if len(schemas) > 1:
        examples = " and ".join(map(str, schemas.values()))
        raise DataError(f"{examples} have different schemas: name the files of only one")
    for one in previews:
        if one.rtype is None:
            report.note(f"skipped {one}: it holds no quotes")
    report.note(f"{len(quoted):,} file{'s' * (len(quoted) > 1)} of Databento {quoted[0].schema}")


def row_sources(previews: Sequence[Preview], contracts: Contracts, report: Report) -> list[RowSource]:
    """A source for each of the files that has rows."""
    usable = [one for one in previews if one.rtype is not None]
    block = min(BLOCK_BYTES, max(SMALLEST_BLOCK, SHARED_BYTES // max(len(usable), 1)))
    return [RowSource(one.first, _rows(Path(one.name), block, contracts, report)) for one in usable]


def _rows(path: Path, block: int, contracts: Contracts, report: Report) -> Iterator[Records]:
    reader = RecordReader(contracts, str(path))
    for item in _frames(path, block):
        if (rows := reader.rows(item)) is not None:
            yield rows
    reader.account(report)
