"""The series that the user chose."""

import warnings
from collections.abc import Sequence

import polars as pl

from tickcast.data.options import ReadOptions
from tickcast.data.report import Report
from tickcast.data.tables.rows import LEFT_OUT
from tickcast.data.tables.sources import Source
from tickcast.errors import ConfigError, DataError, TickcastWarning, listed


def check_not_a_filter(frame: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> None:
    """Data that names its series has no use for `series` or `name`: refuse one that is meant to choose."""
    for option, value in (("series", options.series), ("name", options.name)):
        if value and not options.only and not any(source.has(value) for source in sources):
            chosen = frame["series"].is_in(value.split(","))
            if chosen.any() and not chosen.all():
                raise ConfigError(f"--{option} does not choose among series: give --only {value} (only=)")


def only(frame: pl.DataFrame, options: ReadOptions, report: Report) -> pl.DataFrame:
    """The series that the options keep. One that has only its file's name may be any of them."""
    names = frame["series"].unique(maintain_order=True).to_list() if options.only else []
    if not names or (len(names) == 1 and names[0] in report.unnamed and not report.left_out):
        return frame
    kept = list(filter(options.keeps, names))
    absent = [name for name in options.only if not any(f"{k}/".startswith(f"{name}/") for k in kept)]
    text = absence(absent, sorted({*names, *report.left_out}))
    if not kept:
        raise DataError(text)
    if absent:
        warnings.warn(text, TickcastWarning, stacklevel=2)
    chosen = frame.filter(pl.col("series").is_in(kept))
    report.drop(LEFT_OUT, frame.height - chosen.height)
    return chosen


def absence(absent: Sequence[str], present: Sequence[str]) -> str:
    """What to say of series that `only` names and the data lacks."""
    return f"the data has no series {listed(absent)}, which --only names; it has {listed(present)}"
