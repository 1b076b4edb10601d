"""Model files of earlier format versions, brought to the present one.

What a version meant is written out here, so that later changes to the built-in inputs leave it alone.
"""

from typing import Any

import numpy as np

from tickcast.files import Migration, Tensors, checksum

_BAR_INPUTS = (
    *("return", "previous_return", "move", "size", "position", "upper_wick", "lower_wick", "opening_gap"),
    *("last_direction", "volume", "elapsed", "after_closure", "new_contract", "tick", "profile"),
    *("day_sin", "day_cos", "volatility_level", "week_sin", "week_cos"),
)
_BAR_STEP_INPUTS = (
    *("step", "profile_ahead", "step_profile", "recent_size", "step_volume_profile", "recent_volume"),
    *("closure_share", "step_tick", "step_day_sin", "step_day_cos"),
)
_SIGNALS = ("size", "move", "volume", "trend", "skew", "bounce", "position", "flow", "surprise", "still")
_COMPACT_MEANS = {
    "size": (1.5, 4, 12, 40, 150, 600),
    "move": (8, 120),
    "volume": (2, 8, 40),
    "trend": (3, 12, 60),
    "bounce": (60,),
    "position": (5,),
    "still": (60,),
}


def _bars_of_version_1(source: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    from tickcast.features.bars.kind import mean_name

    wide = {"compact": False, "wide": True}[source["features"]]
    lives = dict.fromkeys(_SIGNALS, np.geomspace(1, 3000, 19).tolist()) if wide else _COMPACT_MEANS
    means = [(signal, life) for signal, own in lives.items() for life in own]
    inputs = {
        "static": ("typical_size", "typical_tick", "typical_volume", "interval"),
        "historical": (
            *_BAR_INPUTS[: None if wide else 17],
            *(mean_name(*m, source["longest"]) for m in means),
        ),
        "known": _BAR_STEP_INPUTS,
    }
    return {"means": means, "longest": source["longest"]}, inputs


def _panel_of_version_1(source: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    seasons = [season[0] for season in source["seasons"]]
    inputs = {
        "static": ("typical_change", "typical_level"),
        "historical": (
            *("change", "surprise", "missing", "zero", "elapsed", "unrest", "roughness", "level"),
            *(f"above_mean_{life:.3g}" for life in np.geomspace(1.0, source["longest"], 6)),
            *(f"{s}_{name}" for s in seasons for name in ("sin", "cos", "anomaly", "recent_anomaly")),
        ),
        "known": (
            *("step", "expected_change", "relative_scale", "distance_to_zero", "gap"),
            *(
                f"step_{s}_{name}"
                for s in seasons
                for name in ("sin", "cos", "last", "usual", "typical", "miss")
            ),
        ),
    }
    return source | {"varying": []}, inputs


def _from_version_1(meta: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """Version 1 had one target, consecutive steps, and built-in inputs that were known by their place."""
    served = {name: meta[name] for name in ("config", "features", "pace", "until", "targets")}
    former = checksum(served, {name: x for name, x in tensors.items() if not name.startswith("fp32/")})
    features = dict(meta["features"])
    kind = "panel" if features["target"] == "column" else "bars"
    source, inputs = (_panel_of_version_1 if kind == "panel" else _bars_of_version_1)(features["source"])
    offsets = list(range(1, min(meta["config"]["prediction_horizon"], 1025) + 1))
    features |= {"kind": kind, "targets": [features.pop("target")], "offsets": offsets}
    return meta | {
        "features": features | {"source": source, "inputs": inputs},
        "former_checksum": former,
    }, tensors


MIGRATIONS: dict[int, Migration] = {1: _from_version_1}
