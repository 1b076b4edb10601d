"""The buffers that a run of one series' rows passes through. A stream uses one row, and a batch many."""

import numpy as np

from tickcast.compiled.struct import F32, F64, I64, Struct
from tickcast.features.featurizer import Featurizer
from tickcast.features.outcomes import Outcomes
from tickcast.features.rows import MEASURES, SCALES, Row
from tickcast.features.units import Origins

FORECAST, LEARNS, DOUBTED = 16, 32, 64  # an origin's flags, beside the kind's own
REPLAYED = -1  # the source of a held row that is taken again
_RUN_VALUES = 1 << 21  # numbers in the largest buffer
_RUN_ROWS = 8192


class Run(Struct):
    """Rows in, and an *origin* out for each one that the encoder takes or that gets a forecast."""

    # The rows.
    first: int  # the caller's number for the first
    width: int
    time: I64
    contract: I64
    values: F64  # [row, width]
    wanted: I64  # 1 for a forecast
    status: I64
    needs_known: int  # 1 to reject a row whose steps lie beyond the table of known inputs
    row: Row
    # The origins.
    count: int
    room: int
    source: I64  # the number of its row
    flags: I64
    slot: I64  # its place among those that wait for outcomes, or -1
    last: F64
    origins: Origins
    coverage: I64  # [origin, step]
    historical: F32  # [origin, input]
    future: F32  # [origin, step, input]
    raw: F32  # [origin, step, output], from the network
    standardized: F64  # [step, target, level], of the latest
    quantiles: F64  # [origin, target, step, level], as served
    extras: F64  # [origin, step, extra]: for ticks the mean, and the chances of a fall and of a rise
    outcomes: Outcomes
    # How many origins have been through the network and calibration, and how many outcomes learnt from.
    finished: int
    learnt: int
    network_hook: int  # a C function to run the network from one origin up to another, or 0

    @classmethod
    def of(cls, featurizer: Featurizer, rows: int, waiting: int, levels: int = 0, outputs: int = 0) -> Run:
        """Room for up to `rows` rows at a time: fewer, if that would take much memory."""
        names, horizon, targets = featurizer.names, featurizer.horizon, len(featurizer.targets)
        widest = max(len(names.historical), horizon * max(len(names.known), outputs, targets))
        rows = max(1, min(rows, _RUN_ROWS, _RUN_VALUES // widest))
        room, steps = rows + 1, (rows + 1, horizon)
        origins = Origins(
            times=np.zeros(steps, np.int64),
            released=np.zeros(steps),
            **{name: np.zeros((*steps, targets)) for name in ("center", "scale")},
            **{name: np.zeros(room) for name in ("least", "tick", "nearest")},
        )
        return cls.blank(
            width=featurizer.width,
            **{name: np.zeros(rows, np.int64) for name in ("time", "contract", "wanted", "status")},
            values=np.zeros((rows, featurizer.width)),
            row=_new_row(featurizer),
            room=room,
            **{name: np.zeros(room, np.int64) for name in ("source", "flags", "slot")},
            last=np.zeros(room),
            origins=origins,
            coverage=np.zeros(steps, np.int64),
            historical=np.zeros((room, len(names.historical)), np.float32),
            future=np.zeros((*steps, len(names.known)), np.float32),
            raw=np.zeros((*steps, outputs), np.float32),
            standardized=np.zeros((horizon, targets, levels)),
            quantiles=np.zeros((room, targets, horizon, levels)),
            extras=np.zeros((*steps, len(featurizer.kind.extras))),
            outcomes=Outcomes.allocate((room + waiting) * horizon * targets),
        )

    def flagged(self, flag: int) -> I64:
        """The origins that have a flag."""
        return np.flatnonzero(self.flags[: self.count] & flag)


def _new_row(featurizer: Featurizer) -> Row:
    catalog, horizon, known = featurizer.kind.catalog, featurizer.horizon, len(featurizer.columns.known.names)
    past = np.zeros(len(catalog.historical) + len(featurizer.columns.order), np.float32)
    arrays = {
        **{name: np.zeros(horizon, np.int64) for name in ("times", "local_times", "coverage")},
        "past": past,
        "known": past[len(past) - known :],
        "observed": past[len(catalog.historical) :],
        "ahead": np.zeros((horizon, len(catalog.known) + known), np.float32),
        "measures": np.zeros(MEASURES),
        **{name: np.zeros(horizon) for name in ("center", "released")},
        "scales": np.ones((SCALES, horizon)),
    }
    return Row.blank(horizon=horizon, ahead_width=len(catalog.known) + known, **arrays)
