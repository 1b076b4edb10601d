"""A model's parts to and from the metadata and tensors of its one file."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from tickcast.calibration.heldout import Correction
from tickcast.config import TFTConfig, check_size
from tickcast.data.options import MAX_TIME, ReadOptions
from tickcast.engine.network import QuantizedTemporalFusionTransformer
from tickcast.errors import ModelError
from tickcast.features.featurizer import Featurizer
from tickcast.files import Tensors, prefixed, under
from tickcast.serving.pipeline import Pipeline


@dataclass(frozen=True)
class TrainingRecord:
    """How a model came to be. Nothing here changes a forecast."""

    first: int  # stamps, in nanoseconds: the first bar,
    split: int  # the start of the held-out span,
    last: int  # and the last bar
    bars: int
    steps: int
    stopped: str
    validation: dict[str, float | None]
    losses: list[dict[str, Any]]  # an entry for each validation
    options: dict[str, Any]
    versions: dict[str, str]

    def __post_init__(self) -> None:
        for name in ("first", "split", "last", "bars", "steps"):
            check_size(name, getattr(self, name), -MAX_TIME, MAX_TIME)
        if not all(isinstance(part, dict) for part in (self.validation, self.options, self.versions)):
            raise ModelError("its training record is not valid")


def pack_pipeline(pipeline: Pipeline) -> tuple[dict[str, Any], Tensors]:
    """All that decides an INT8 forecast."""
    features, tensors = pipeline.featurizer.save()
    meta = {
        "config": asdict(pipeline.network.config),
        "features": features,
        "pace": pipeline.pace,
        "until": pipeline.until,
        "targets": pipeline.targets,
    }
    return meta, (
        prefixed("features", tensors)
        | prefixed("int8", pipeline.network.tensors)
        | prefixed("calibration", pipeline.correction.save())
    )


def unpack_pipeline(meta: Mapping[str, Any], tensors: Tensors, record: TrainingRecord) -> Pipeline:
    """The inverse of `pack_pipeline`, for untrusted input."""
    config = TFTConfig(**meta["config"])
    featurizer = Featurizer.load(meta["features"], under("features", tensors))
    if replace(config, **featurizer.network_sizes) != config:
        raise ModelError("its network does not have the sizes of its inputs")
    return Pipeline(
        featurizer,
        QuantizedTemporalFusionTransformer(config, under("int8", tensors)),
        Correction.load(
            under("calibration", tensors),
            config.center,
            config.prediction_horizon * config.num_targets,
            config.num_quantiles,
        ),
        check_size("pace", meta["pace"], 1, 1 << 30),
        check_size("until", meta["until"], -MAX_TIME, MAX_TIME),
        tuple(map(str, meta["targets"])),
        (record.first, record.last),
    )


def pack(
    pipeline: Pipeline, read: ReadOptions, record: TrainingRecord, fp32: Tensors
) -> tuple[dict[str, Any], Tensors]:
    """A whole model."""
    meta, tensors = pack_pipeline(pipeline)
    return meta | {"read": asdict(read), "training": asdict(record)}, tensors | prefixed("fp32", fp32)


def unpack(
    meta: Mapping[str, Any], tensors: Tensors
) -> tuple[Pipeline, ReadOptions, TrainingRecord, Tensors]:
    """The inverse of `pack`, for untrusted input."""
    try:
        read, record = ReadOptions(**meta["read"]), TrainingRecord(**meta["training"])
        return unpack_pipeline(meta, tensors, record), read, record, under("fp32", tensors)
    except KeyError as error:
        raise ModelError(f"{error.args[0]} is missing") from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ModelError(str(error)) from error
