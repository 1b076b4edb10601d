"""The state of many lanes as a few arrays, each with a row per series, and back."""

from collections.abc import Sequence

import numpy as np
import orjson

from tickcast.errors import ModelError
from tickcast.features.state import restore_state, state_of
from tickcast.features.track import Track
from tickcast.files import Tensors, checked, prefixed, under
from tickcast.serving.lane import Lane
from tickcast.serving.pipeline import Pipeline

_NAMES = "names"


def pack(lanes: Sequence[Lane]) -> Tensors:
    """A copy of the lanes' state."""
    states = []
    for lane in lanes:
        state: Tensors = {
            "static": lane.track.static,
            "times": lane.times,
            **prefixed("network", lane.network.state()),
        }
        for name, struct in lane.states.items():
            state |= prefixed(name, state_of(struct))
        states.append(state)
    names = orjson.dumps([(lane.track.name, lane.track.contract) for lane in lanes])
    stacked = {name: np.stack([state[name] for state in states]) for name in (states[0] if states else ())}
    return stacked | {_NAMES: np.frombuffer(names, np.uint8)}


def unpack(pipeline: Pipeline, tensors: Tensors) -> list[Lane]:
    """The inverse of `pack`, for untrusted input."""
    try:
        names = dict(orjson.loads(checked(tensors, _NAMES, np.uint8, (None,)).tobytes()))
    except (TypeError, ValueError) as error:
        raise ModelError(f"the saved state does not name its series ({error})") from None
    stacked = {name: array for name, array in tensors.items() if name != _NAMES}
    if not all(
        isinstance(n, str) and isinstance(contract, str | None) for n, contract in names.items()
    ) or any(array.shape[:1] != (len(names),) for array in stacked.values()):
        raise ModelError("the saved state does not match the series that it names")
    lanes = []
    for i, (name, contract) in enumerate(names.items()):
        state: Tensors = {key: array[i, ...] for key, array in stacked.items()}
        track = Track(pipeline.featurizer, name)
        track.static, track.contract = checked(state, "static", np.float32, track.static.shape), contract
        lane = Lane(pipeline, track)
        lane.times[:] = checked(state, "times", np.int64, lane.times.shape)
        lane.network.restore(under("network", state))
        for key, struct in lane.states.items():
            restore_state(struct, under(key, state))
        lanes.append(lane)
    return lanes
