"""Calibrated quantile forecasts for market data, served in INT8 in microseconds.

Names load on first use, so that serving never pays for importing torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "config": ("FitOptions", "TFTConfig"),
    "errors": ("ConfigError", "DataError", "InputError", "ModelError", "RejectedBar", "TickcastError"),
    "data.read": ("read",),
    "engine.lstm": ("Int8LSTM",),
    "engine.network": ("QuantizedTemporalFusionTransformer",),
    "engine.threads": ("get_num_threads", "set_num_threads"),
    "model.loss": ("quantile_loss",),
    "model.tft": ("TemporalFusionTransformer",),
    "forecaster.forecaster": ("Forecaster", "load"),
    "risk.distribution": ("Distribution",),
    "training.fit": ("fit",),
    "training.tune": ("tune",),
    "evaluation.backtest": ("backtest",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tickcast' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"tickcast.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
