"""The data file: what a model's streams share, and a template of each series' own memory.

What is shared is found out rather than listed: it is whatever two streams of one series both reach.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from tickcast.compiled.backup import Backup
from tickcast.compiled.jit import entry
from tickcast.compiled.struct import Code
from tickcast.engine.network import QuantizedTemporalFusionTransformer
from tickcast.engine.planning import new_state, private_engine
from tickcast.engine.stream import Runner
from tickcast.errors import TickcastWarning
from tickcast.export.c.image import NUMBER, OWN, SHARED, Segment, Words, span_of, walk
from tickcast.export.c.layout import (
    HEADER_SIZE,
    Catalog,
    Handle,
    Header,
    Patches,
    Position,
    Template,
    c_string,
    checksum,
)
from tickcast.export.c.linker import Entries
from tickcast.export.c.state import lasting_arrays, model_identity, saved_size
from tickcast.forecaster.forecaster import Forecaster
from tickcast.serving.pipeline import Pipeline
from tickcast.serving.series import _stamp
from tickcast.serving.stream import SeriesSet, forecast_now, push_row


class _PrivateNetwork(QuantizedTemporalFusionTransformer):
    """A network's weights with working memory for one stream.

    Its streams are left for `tickcast_open` to start, since this CPU may be unable to run the engine.
    """

    def __init__(self, network: QuantizedTemporalFusionTransformer) -> None:
        self.config, self.tensors = network.config, network.tensors
        self._runner = Runner(network.config, private_engine(network._runner.engine.network))

    def stream(self, static: Any) -> Any:
        return SimpleNamespace(_state=new_state(self._runner.engine.network))


def _new_handle(pipeline: Pipeline, name: str) -> Handle:
    series, position = (
        SeriesSet(replace(pipeline, network=_PrivateNetwork(pipeline.network))),
        Position.blank(),
    )
    with warnings.catch_warnings(action="ignore", category=TickcastWarning):  # of an unknown series
        state = series._open(name, {})
    # Python leaves these unwritten, and its leftovers do not belong in a file.
    for array in (state.struct.backup.copy, *series._run.outcomes.views().values()):
        array[...] = 0 if array.ndim else array
    lasting = Backup.of(lasting_arrays(state, position))
    lasting.copy = np.zeros(0, np.int32)  # the caller's buffer serves
    return Handle.blank(
        pusher=series._pusher, position=position, series=state.struct, static=state.static, lasting=lasting
    )


def model_data(model: Forecaster, histories: Mapping[str, bytes], entries: Entries) -> bytes:
    """The file's contents. A series starts from its saved state in `histories`, if it has one."""
    pipeline, shared, templates = model.pipeline, Segment(SHARED, HEADER_SIZE), []
    names: list[str | None] = [*dict.fromkeys([*model.series, *histories]), *[None] * pipeline.any_series]
    base: Words | None = None
    stranger = "?" + max(model.series, key=len)  # a name that is longer than any fitted one

    def number(code: Code) -> int:
        assert isinstance(code, entry)
        return entries.number(code)

    for name in names:
        handle, twin = (_new_handle(pipeline, stranger if name is None else name) for _ in range(2))
        regions, common, own = walk(handle), walk(twin), Segment(OWN)
        shared.add({span: region for span, region in regions.items() if span in common})
        own.add({span: region for span, region in regions.items() if span not in common})
        words = own.words(shared, number)
        base = base or words
        templates.append(
            Template(
                name=None if name is None else c_string(name),
                size=words.values.nbytes,
                handle=own.offsets[span_of(handle)],
                changes=Patches.of(words.changes(base)),
                history=np.frombuffer(histories[name], np.int64)
                if name is not None and name in histories
                else None,
            )
        )
    assert base
    arrays = list(handle.lasting.parts)
    catalog = Catalog(
        identity=model_identity(model, arrays),
        ticks=pipeline.featurizer.kind.name == "ticks",
        state_size=saved_size(arrays),
        levels=np.array(model.levels),
        targets=[c_string(target) for target in model.targets],
        push=push_row,
        forecast=forecast_now,
        stamp=_stamp,
        base=Patches.of(base.changes()),
        count=len(templates),
        templates=templates,
    )
    shared.add(walk(catalog))
    words = shared.words(shared, number)
    content = np.concatenate([words.values, words.patches(np.flatnonzero(words.kinds != NUMBER)).ravel()])
    header = Header.blank(
        build=entries.build,
        size=content.nbytes,
        catalog=shared.offsets[span_of(catalog)],
        relocations=words.values.nbytes,
    )
    content[: len(header._slots)] = header._slots
    content[0] = checksum(content[1:])
    return content.tobytes()
