"""The result of a backtest, and the files that it can be saved as."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import orjson

from tickcast.evaluation.report import render
from tickcast.evaluation.summary import Summary
from tickcast.files import PathLike, atomic


class Result(ABC):
    """A dataclass of figures, with a verdict."""

    verdict: str

    def __repr__(self) -> str:
        return self.verdict

    @abstractmethod
    def html(self) -> str:
        """The report: one page that needs no other file and no network."""

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain dicts and lists. One that is undefined is None."""
        return orjson.loads(orjson.dumps(self))

    def save_json(self, path: PathLike) -> None:
        """Write the figures as JSON."""
        with atomic(path) as partial:
            partial.write_bytes(orjson.dumps(self, option=orjson.OPT_INDENT_2))

    def save_html(self, path: PathLike) -> None:
        """Write the report."""
        page = self.html()
        with atomic(path) as partial:
            partial.write_text(page, encoding="utf-8")


@dataclass(frozen=True, repr=False)
class Backtest(Result, Summary):
    """A backtest's figures. `to_dict` and `save_json` give the fields under the same names."""

    def html(self) -> str:
        return render(self)
