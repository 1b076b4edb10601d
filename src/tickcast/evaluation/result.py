"""The result of a backtest, and the files that it can be saved as."""

from dataclasses import dataclass
from typing import Any

import orjson

from tickcast.evaluation.report import render
from tickcast.evaluation.summary import Summary
from tickcast.files import PathLike, atomic


@dataclass(frozen=True, repr=False)
class Backtest(Summary):
    """A backtest's figures. `to_dict` and `save_json` give the fields under the same names."""

    def __repr__(self) -> str:
        return self.verdict

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain dicts and lists. One that is undefined is None."""
        return orjson.loads(orjson.dumps(self))

    def save_json(self, path: PathLike) -> None:
        """Write the figures as JSON."""
        with atomic(path) as partial:
            partial.write_bytes(orjson.dumps(self, option=orjson.OPT_INDENT_2))

    def save_html(self, path: PathLike) -> None:
        """Write the report: one page that needs no other file and no network."""
        page = render(self)
        with atomic(path) as partial:
            partial.write_text(page, encoding="utf-8")
