"""The state of many series as a few arrays, each with a row per series, and back."""

from collections.abc import Sequence

import numpy as np
import orjson

from tickcast.errors import ConfigError, ModelError
from tickcast.files import Tensors, checked, prefixed, under
from tickcast.serving.series import SeriesFactory, SeriesState


def stack(states: dict[str, Tensors], contracts: dict[str, list[str | None]]) -> Tensors:
    """Some series' states, with their names and contracts."""
    arrays = {key: np.stack([own[key] for own in states.values()]) for key in next(iter(states.values()), ())}
    return arrays | {
        "names": np.frombuffer(orjson.dumps([(name, contracts[name]) for name in states]), np.uint8)
    }


def unstack(tensors: Tensors) -> tuple[dict[str, Tensors], dict[str, list[str | None]]]:
    """The inverse of `stack`, for untrusted input. The contracts are left to be checked."""
    try:
        contracts = dict(orjson.loads(checked(tensors, "names", np.uint8, (None,)).tobytes()))
    except (TypeError, ValueError) as error:
        raise ModelError(f"the saved state does not name its series ({error})") from None
    arrays = {key: array for key, array in tensors.items() if key != "names"}
    if any(not isinstance(name, str) for name in contracts) or any(
        array.shape[:1] != (len(contracts),) for array in arrays.values()
    ):
        raise ModelError("the saved state does not match the series that it names")
    return {
        name: {key: x[i, ...] for key, x in arrays.items()} for i, name in enumerate(contracts)
    }, contracts


def pack(series: Sequence[SeriesState]) -> Tensors:
    """A copy of the series' state, and the backups of those whose guard holds a row."""
    contracts = {own.name: own.contracts for own in series}
    backups = {own.name: backup for own in series if (backup := own.backup())}
    states = {own.name: own.state() for own in series}
    return prefixed("now", stack(states, contracts)) | prefixed("backup", stack(backups, contracts))


def unpack(factory: SeriesFactory, tensors: Tensors) -> list[SeriesState]:
    """The inverse of `pack`, for untrusted input."""
    (states, contracts), (backups, _) = (unstack(under(part, tensors)) for part in ("now", "backup"))
    series = [SeriesState(factory, name) for name in states]
    for own in series:
        own.contracts = contracts[own.name]
        if not (own.contracts and isinstance(own.contracts, list)) or not all(
            isinstance(contract, str | None) for contract in own.contracts
        ):
            raise ModelError("the saved state does not name its contracts")
        try:
            own.restore(states[own.name], backups.get(own.name))
        except ConfigError as error:
            raise ModelError(f"the saved state is damaged: {error}") from None
    return series
