"""Series' states as earlier format versions saved them, brought to the present one."""

from typing import Any

import numpy as np

from tickcast.features.outcomes import MASKED
from tickcast.files import Tensors, prefixed, under
from tickcast.serving.guard import GuardState
from tickcast.serving.snapshot import stack, unstack

_KEPT = (
    "static",
    "network/",
    "inputs/",
    "tracker/",
    "clock/count",
    "clock/time",
    "clock/stride",
    "clock/run",
)


def upgrade_series(tensors: Tensors, width: int) -> Tensors:
    """From version 1, for rows of `width` values. A leap that was in doubt there stays so."""
    states, contracts = unstack({name: x for name, x in tensors.items() if not name.startswith("leaps/")})
    leaps = under("leaps/before", tensors)
    before, earlier = unstack(leaps) if leaps else ({}, {})
    leapt_to = dict(zip(before, tensors["leaps/time"], strict=True)) if leaps else {}
    names: dict[str, Any] = {
        n: list(dict.fromkeys([own, earlier.get(n, own)])) for n, own in contracts.items()
    }
    now = {name: _upgrade(state, 0, width) for name, state in states.items()}
    backups = {name: _upgrade(state, len(names[name]) - 1, width) for name, state in before.items()}
    for name, backup in backups.items():
        age = now[name]["clock/count"] - backup["clock/count"] - 1
        leap = {"time": leapt_to[name], "trusted": backup["clock/time"], "due": backup["clock/due"]}
        doubt = leap | {"age": age, "chances": 10 - age, "suspect": age == 0}
        now[name] |= prefixed("guard", {key: np.array(value, np.int64) for key, value in doubt.items()})
        # Version 1 kept no values of the leaping row, so it can only be dropped.
        now[name]["guard/bits"] = np.full(width, np.inf).view(np.int64)
    return prefixed("now", stack(now, names)) | prefixed("backup", stack(backups, names))


def _upgrade(old: Tensors, contract: int, width: int) -> Tensors:
    size, horizon = old["pending/due"].shape
    decided = np.arange(horizon) < horizon - old["pending/waiting"][:, None]
    whole = {
        **{"clock/contract": contract, "clock/skipped": 0, "clock/due": old["times"][0]},
        **{
            "progress/encoded": old["clock/count"],
            "progress/flags": 7,
            "pending/count": old["pending/count"],
        },
        "pending/resolved": np.full(horizon, max(old["pending/count"] - size, 0)),
        "pending/due": np.where(decided, MASKED, old["pending/due"]),
        **{f"{extent}/count": 0 for extent in ("moves", "volumes", "skips")},
    }
    real = {
        "tracker/log_width": np.zeros(horizon),
        "pending/last": old["pending/close"],
        "pending/running": old["pending/running"][None],
        **{f"pending/{name}": old[f"pending/{name}"][..., None] for name in ("center", "scale")},
        **{f"{extent}/{name}": 0 for extent in ("moves", "volumes", "skips") for name in ("usual", "peak")},
    }
    guard = GuardState.blank(bits=np.zeros(width, np.int64))
    guard.priced, guard.reference = 1, float(old["inputs/close" if "inputs/close" in old else "inputs/value"])
    return (
        {name: x for name, x in old.items() if name.startswith(_KEPT)}
        | {name: np.array(x, np.int64) for name, x in whole.items()}
        | {name: np.array(x, np.float64) for name, x in real.items()}
        | prefixed("guard", guard.views())
    )
