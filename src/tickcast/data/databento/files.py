"""DBN files to front-month bars."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from databento_dbn import Metadata, RType

from tickcast.data.bars.assemble import Assembly
from tickcast.data.bars.builder import BarBuilder, check_fit
from tickcast.data.bars.layout import LONG_AGO, NEVER, Records
from tickcast.data.bars.merge import Source, merged
from tickcast.data.databento.decoder import CONTROL_RTYPES, Decoder
from tickcast.data.databento.framing import USE_INSTEAD, Framer, Run
from tickcast.data.databento.schemas import SCHEMAS, Schema, stamps, view
from tickcast.data.options import format_interval
from tickcast.data.report import Report
from tickcast.data.resample import Built
from tickcast.errors import DataError

BLOCK_BYTES = 1 << 19
# Every file may overlap every other, so their blocks share this much, down to the smallest block.
SHARED_BYTES, SMALLEST_BLOCK = 1 << 24, 1 << 15


class Preview(NamedTuple):
    """What a file holds. `schema` is None if it has no records with prices."""

    path: Path | str
    label: str
    schema: Schema | None
    first: int


class Ending(NamedTuple):
    """How far a request's records are complete, and whether a limit on their number may have cut them."""

    complete_until: int
    is_sample: bool


def read_dbn(
    paths: Sequence[Path],
    interval: int | None,
    report: Report,
    keep: str | None = None,
    zone: str | None = None,
) -> Built:
    """Bars of `interval` ns from DBN files in any order, which may overlap.

    By default bars keep their size, and ticks give 1-minute bars. `keep` settles bars that conflict.
    Days end at midnight in `zone`, or UTC, unless the dataset is one of futures or US shares.
    """
    previews, schema, builder = plan([_preview(path) for path in paths], interval, report, zone)
    block = min(BLOCK_BYTES, max(SMALLEST_BLOCK, SHARED_BYTES // len(previews)))
    endings: list[Ending] = []
    assembly = Assembly(builder, "bars" if schema.is_bars else "records", schema.book, report, keep)
    chunks = (assembly.screened(_rows(Path(p.path), block, builder, report, endings)) for p in previews)
    assembly.take(merged([Source(p.first, rows) for p, rows in zip(previews, chunks, strict=True)]))
    close(assembly, endings, report)
    return Built(assembly.finish(describe(previews)), builder)


def close(assembly: Assembly, endings: Sequence[Ending], report: Report) -> None:
    """Close the bars that the requests cover. Samples that would give no bar give their unfinished ones."""
    assembly.close(max(ending.complete_until for ending in endings))
    if not len(assembly) and all(ending.is_sample for ending in endings):
        assembly.close(NEVER)
        report.keep("unfinished bars of a sample that ends inside its first bar", len(assembly))


def describe(previews: Sequence[Preview]) -> str:
    """Files and their schema, for a message."""
    first = previews[0]
    return f"{first.path} ({first.label})" + (f" with {len(previews) - 1} more" if previews[1:] else "")


def plan(
    previews: Sequence[Preview], interval: int | None, report: Report, zone: str | None = None
) -> tuple[list[Preview], Schema, BarBuilder]:
    """The files that carry prices, their one schema, and a builder for it."""
    usable = [preview for preview in previews if preview.schema]
    schemas = {preview.schema: preview for preview in usable if preview.schema}
    if not schemas:
        raise DataError(f"{describe(previews)} holds no records that give bars: {USE_INSTEAD}")
    if len(schemas) > 1:
        examples = " and ".join(describe([preview]) for preview in schemas.values())
        raise DataError(f"{examples} have different schemas: name the files of only one")
    (schema,) = schemas
    for preview in previews:
        if not preview.schema:
            report.note(f"skipped {describe([preview])}: it holds no records that give bars")
    builder = BarBuilder(interval or schema.natural_interval, zone)
    check_fit(schema.period or 1, builder.interval, describe(usable))
    files = "1 file" if len(usable) == 1 else f"{len(usable):,} files"
    basis = " of the mid price" if schema.period and not schema.is_bars else ""
    report.note(f"{files} of Databento {usable[0].label}, as {format_interval(builder.interval)} bars{basis}")
    return usable, schema, builder


def _frames(path: Path, block: int) -> Iterator[Metadata | Run]:
    framer, position = Framer(str(path), block), 0
    while True:
        # Opened for each block: thousands of files may be in use at once.
        try:
            with path.open("rb") as file:
                file.seek(position)
                data = file.read(block)
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}") from error
        if not data:
            return framer.finish()
        position += len(data)
        yield from framer.feed(data)


def _preview(path: Path) -> Preview:
    label = None
    for item in _frames(path, SMALLEST_BLOCK):
        if not isinstance(item, Run):
            label = item.schema and str(item.schema)
        elif schema := SCHEMAS.get(item.rtype):
            return Preview(path, label or schema.name, schema, int(stamps(schema, view(item))[0].min()))
        elif label and item.rtype not in CONTROL_RTYPES:
            break
    return Preview(path, label or "mixed schemas", None, LONG_AGO)


def _rows(
    path: Path, block: int, builder: BarBuilder, report: Report, endings: list[Ending]
) -> Iterator[Records | None]:
    decoder = Decoder(builder, str(path))
    for item in _frames(path, block):
        if not isinstance(item, Run):
            if decoder.metadata:
                endings.append(Ending(decoder.complete_until, decoder.is_sample))
                yield None
            schema = decoder.schema
            decoder.begin(item)
            decoder.schema = schema  # one file gives one set of columns
        elif item.rtype == RType.SYMBOL_MAPPING:
            for message in decoder.messages(item):
                decoder.map_symbol(message)
        elif item.rtype not in CONTROL_RTYPES and (rows := decoder.rows(item)) is not None:
            yield rows
    endings.append(Ending(decoder.complete_until, decoder.is_sample))
    for name, count in decoder.ignored.items():
        report.drop(f"{name} records, since only one schema is used", count)
