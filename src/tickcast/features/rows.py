"""The buffers that a run of one series' bars passes through, and what a source of inputs must offer.

A stream uses one row and a batch many. Every stage loops over rows, so both get the same bits.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tickcast.compiled.jit import entry, inline
from tickcast.compiled.struct import F32, F64, I64, Struct
from tickcast.config import MARKET_TARGETS
from tickcast.files import Tensors

PRICE, LOW, HIGH, VOLATILITY, VOLUME, COLUMN = range(6)
TARGETS = (*MARKET_TARGETS, "column")
INPUT_LIMIT = 8.0  # no input goes past this, so that one outlier cannot use up a row's INT8 range


class Rows(Struct):
    """Bars, and what each stage makes of them. A panel's value stands in `close`, and may be NaN."""

    horizon: int
    width: int  # of `historical`; a source of inputs fills the first columns
    known_width: int  # of `future`, likewise
    # The bars.
    time: I64
    open: F64
    high: F64
    low: F64
    close: F64
    volume: F64
    rolled: I64  # 1 on a new contract's first bar
    known: F32  # [row, input]: the user's known inputs at the bar's own time
    # From the clock. Local times count from a Monday 00:00.
    elapsed: I64  # since the bar before; 0 on the first
    local: I64
    times: I64  # [row, step]
    local_times: I64  # [row, step]
    standing: I64  # [row, step]: of its time to the table of known inputs
    # From the source of inputs. The network forecasts (outcome - center) / scale, or for prices
    # log(outcome / center) / scale.
    historical: F32  # [row, width]
    future: F32  # [row, step, known_width]
    center: F64  # [row, step]
    scale: F64  # [row, step], positive
    least: F64  # [row]: no forecast goes below it

    @classmethod
    def allocate(cls, count: int, horizon: int, width: int, known_width: int, given: int = 0) -> Rows:
        """Room for `count` bars. The last `given` of the known inputs are the user's."""
        return cls(
            horizon=horizon,
            width=width,
            known_width=known_width,
            **{name: np.zeros(count, np.int64) for name in ("time", "rolled", "elapsed", "local")},
            **{name: np.zeros(count) for name in ("open", "high", "low", "close", "volume")},
            **{name: np.zeros((count, horizon), np.int64) for name in ("times", "local_times", "standing")},
            **{name: np.zeros((count, horizon)) for name in ("center", "scale")},
            known=np.zeros((count, given), np.float32),
            least=np.full(count, -np.inf),
            historical=np.zeros((count, width), np.float32),
            future=np.zeros((count, horizon, known_width), np.float32),
        )


@inline
def bounded(value: float) -> float:
    """`value`, held within the limit of an input."""
    return min(max(value, -INPUT_LIMIT), INPUT_LIMIT)


@dataclass(frozen=True)
class InputNames:
    """The name of each column of the network's three inputs."""

    static: tuple[str, ...]
    historical: tuple[str, ...]
    known: tuple[str, ...]


@dataclass(frozen=True)
class Updater:
    """One series' running inputs. `update(struct.address, rows.address, count)` takes in `count` rows."""

    update: entry
    struct: Struct
    state: Struct  # all that changes, and nothing else: snapshots hold it. Finite, and safe at any value.


class Source(Protocol):
    """Fitted constants of the built-in inputs. A series' code is its place from 1, or 0 if it is unknown."""

    @property
    def names(self) -> InputNames:
        """The built-in columns, all real."""

    @property
    def memory(self) -> int:
        """Bars after which the running state has forgotten its start."""

    def static(self, code: int) -> F32:
        """A series' static inputs."""

    def tick(self, code: int) -> float:
        """The grid that a series' prices lie on, or 0."""

    def start(self, code: int) -> Updater:
        """A series' state before its first bar."""

    def save(self) -> tuple[Mapping[str, Any], Tensors]:
        """Metadata and tensors for a model file."""
