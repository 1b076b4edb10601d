"""The errors that tickcast raises on purpose. Each message names its cause."""

from collections.abc import Iterable


class TickcastError(Exception):
    """Base of every error that a user can mend."""


class ConfigError(TickcastError, ValueError):
    """An option or size is out of range, or an optional package is missing."""


class DataError(TickcastError, ValueError):
    """Data is damaged, ambiguous, too short, or not what the model was fitted on."""


class InputError(TickcastError, ValueError):
    """An array has the wrong shape or type, or holds NaN or Inf."""


class RejectedBar(DataError):  # noqa: N818
    """A stream refused a bar. Its state is as it was before the call."""


class ModelError(TickcastError, ValueError):
    """Weights, a model file, a snapshot or a checkpoint is missing, damaged or foreign."""


class TrainingError(TickcastError, RuntimeError):
    """Training could not produce a model."""


class TickcastWarning(UserWarning):
    """The result is sound, and something about it is worth knowing."""


def listed(names: Iterable[str], most: int = 8) -> str:
    """Names for a message."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def missing_extra(purpose: str, extra: str) -> str:
    """What to say when `purpose` needs the packages of an extra."""
    return f"{purpose} needs tickcast's {extra} extra: in its clone, run pip install '.[{extra}]'"
