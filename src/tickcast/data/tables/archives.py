"""A zip of several files, such as a download from Databento's portal, as the folder that it holds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tickcast.data.report import Report
from tickcast.data.tables.compression import lone_table, open_zip
from tickcast.data.tables.paths import expand
from tickcast.errors import DataError


@contextmanager
def unpacked(items: Sequence[Any], report: Report) -> Iterator[list[Any]]:
    """`expand`'s items with each such zip replaced by its data files, which last as long as the context."""
    archives: dict[Path, Path] = {}
    with ExitStack() as stack:

        def contents(item: Any) -> list[Any]:
            if not isinstance(item, Path) or item.suffix.lower() != ".zip":
                return [item]
            with open_zip(item) as archive:
                if lone_table(archive):
                    return [item]
                # Files that are named by their dates alone take their series from this folder's name.
                folder = Path(stack.enter_context(TemporaryDirectory(prefix="tickcast-"))) / f"_{item.stem}"
                archives[folder] = item
                folder.mkdir()
                archive.extractall(folder)
            return expand(folder, report)

        try:
            yield [file for item in items for file in contents(item)]
        except DataError as error:
            for folder, archive in archives.items():
                error.args = (str(error).replace(str(folder), str(archive)),)
            raise
