"""Paths, folders and globs to the files that hold data, and a file's name to its series."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tickcast.data.report import Report
from tickcast.data.tables.compression import OPENERS
from tickcast.errors import DataError

DEFAULT_NAME = "data"
_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".feather", ".arrow", ".dbn", ".xlsx")
_DATABENTO_FILES = ("metadata.json", "manifest.json", "condition.json", "symbology.json", "symbology.csv")
_MONTH = (
    "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
)
_YEAR = r"(?:19|20)\d\d"
# What tells apart the files of one instrument: a period, a part's number, or a copy's.
_PIECE = re.compile(
    rf"(?i)[-_ .]+(?:{_YEAR}(?:[-_.]?\d\d){{0,6}}(?:[-_]?q[1-4])?|\d\d[-_.]\d\d[-_.]{_YEAR}"
    rf"|{_MONTH}(?:{_YEAR})?"
    r"|q[1-4]|(?:part|chunk)[-_]?\d+|\(\d+\)|copy|train|test|valid|val)(?=[-_ .]|$)"
)
_BAR_SIZE = re.compile(
    r"(?<=[^-_ .])[-_ .]+(?:\d{1,3}[-_ ]?(?:[smhd]|(?i:(?:sec|second|min|minute|hr|hour|day)s?))"
    r"|(?i:1d|\d\d?h|daily|hourly|weekly|minute))(?=[-_ .]|$)"
)


def expand(source: Any, report: Report) -> list[Any]:
    """Every file, as a Path, and every frame that `source` names, in order and once each."""
    if isinstance(source, list | tuple):
        items = [item for part in source for item in expand(part, report)]
        # A shell expands `download/*` to the side files too.
        items = [
            item for item in items if not (isinstance(item, Path) and item.name in _DATABENTO_FILES)
        ] or items
        if not items:
            raise DataError("no data was given")
        return list({item.resolve() if isinstance(item, Path) else id(item): item for item in items}.values())
    if not isinstance(source, str | os.PathLike):
        return [source]
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir() and os.fspath(source):
        return _data_files(path, (p for p in path.rglob("*") if not _hidden(p.relative_to(path))), report)
    if path.exists():
        raise DataError(f"{str(source)!r} is not a regular file or a folder")
    # Path.glob takes no absolute pattern.
    matches = [Path(match) for match in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
    if not matches:
        raise DataError(f"there is no file or folder at {source}, and none matches it as a pattern")
    if len(matches) > 1 and all(match.is_file() for match in matches):
        return _data_files(path, matches, report)
    return expand(matches, report)


def is_data(path: Path) -> bool:
    """Whether a file is named like a table or like DBN."""
    inner = Path(path.stem) if path.suffix.lower() in OPENERS else path
    return path.suffix.lower() == ".zip" or inner.suffix.lower() in _SUFFIXES


def as_text(path: Path | str) -> str:
    """A path as valid text, with any byte that is not UTF-8 spelled out."""
    return os.fsencode(path).decode(errors="backslashreplace")


def series_names(paths: Iterable[Path]) -> dict[Path, str]:
    """Each file's `series_name`. Files that only a size tells apart, as `SOFR_1m` and `SOFR_3m`, keep it."""
    sized = {path: _without_period(path) for path in paths}
    sizes = Counter(_BAR_SIZE.sub("", name) for name in set(sized.values()))
    return {
        path: short if sizes[short := _BAR_SIZE.sub("", name)] == 1 else name for path, name in sized.items()
    }


def series_name(path: Path) -> str:
    """A file's stem without its period and bar size, so `ES_2024-01.csv` and `ES_1min_2024-02.csv` are `ES`.

    Next month's file therefore continues a fitted series. If nothing is left, as in `ES/2024/01.csv`,
    the nearest folder with a name gives it.
    """
    return series_names([path])[path]


def _without_period(path: Path) -> str:
    extensions = r"(?i)(\.(csv|tsv|txt|parquet|pq|feather|arrow|xlsx|snappy|gz|bz2|xz|zip|zst))+$"
    stem = re.sub(extensions, "", as_text(path.name))
    # 2020.HK is a ticker, not a year.
    if re.fullmatch(r"\d+\.[A-Z]+", stem):
        return stem
    for part in (stem, *reversed(path.resolve().parent.parts)):
        part = as_text(part).removeprefix("symbol=")
        # A leading MAR is a ticker, and a leading mar a month.
        name = _PIECE.sub("", part if re.match(r"[A-Z]{2}", part) else f"_{part}").strip("-_ .")
        if name and not re.fullmatch(r"\d\d?|\w+=[\d-]+", name):
            return name
    return DEFAULT_NAME


def _hidden(path: Path) -> bool:
    return any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)


def _data_files(where: Path, paths: Iterable[Path], report: Report) -> list[Path]:
    """The data among the files of a folder or pattern."""
    files = sorted(path for path in paths if path.is_file())

    data = [path for path in files if is_data(path) and not _is_side_file(path)]
    # A workbook beside other data is a copy of it, or a report on it.
    data = [path for path in data if path.suffix.lower() != ".xlsx"] or data
    if not data:
        raise DataError(f"{where} holds no DBN, CSV, Parquet or Excel file")
    if skipped := sorted({path.name for path in set(files) - set(data)}):
        report.note(f"skipped {len(skipped):,} files that are not data: {', '.join(skipped[:5])}")
    return data


def _is_side_file(path: Path) -> bool:
    """Whether a file only describes the data beside it, as those of a Databento download do."""
    if path.suffix.lower() == ".txt":
        return bool(re.match(r"(?i)readme|licen[cs]e|notes", path.name)) or path.with_suffix(".csv").exists()
    return path.name in _DATABENTO_FILES
