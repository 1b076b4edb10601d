"""`tickcast inspect`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from tickcast.cli.flags import Model
from tickcast.cli.output import printable
from tickcast.data.options import format_time


def validation_line(scores: Mapping[str, Any]) -> str:
    """A model's held-out scores in words."""
    labels = {"loss": "loss", "baseline_loss": "untrained", "coverage_90": "coverage of the 90% band"}
    return ", ".join(
        f"{label} {scores[key]:.4f}" for key, label in labels.items() if isinstance(scores.get(key), float)
    )


def inspect(model: Model) -> None:
    """Describe a model: sizes, inputs, training span, validation scores and versions."""
    from tickcast.data.intervals import describe
    from tickcast.errors import listed
    from tickcast.files import FORMAT_VERSION
    from tickcast.forecaster.forecaster import load

    fitted = load(model)
    config, record, schedules = fitted.config, fitted.training, fitted.pipeline.featurizer.schedules
    int8, fp32 = (sum(a.nbytes for a in part.values()) for part in (fitted.int8.tensors, fitted.weights))
    calendars = dict.fromkeys(f"{s.calendar or 'weekly pattern'} ({s.zone})" for s in schedules)
    lines = {
        "target": ", ".join(fitted.pipeline.targets or fitted.targets),
        "series": listed(fitted.series),
        "interval": describe(fitted.interval, schedules[0].months) if schedules else "tick",
        "schedule": (listed(calendars) or "none") if fitted.pipeline.dated else "step numbers",
        "horizon": " ".join(steps)
        if isinstance(steps := record.options.get("horizon"), list)
        else fitted.horizon,
        "lookback": config.lookback,
        "levels": " ".join(f"{level:g}" for level in fitted.levels),
        "network": f"hidden {config.hidden_dim}, {config.num_layers} layers, {config.num_heads} heads",
        "weights": f"INT8 {int8:,} bytes, FP32 {f'{fp32:,} bytes' if fp32 else 'left out'}",
        **{
            f"{kind} inputs": f"{len(names)}: {listed(names, 60)}"
            for kind, names in asdict(fitted.input_names).items()
        },
        "reading": ", ".join(
            f"{k}={v}" for k, v in asdict(fitted.read_options).items() if v not in (None, ())
        )
        or "defaults",
        "training span": f"{format_time(record.first)} to {format_time(record.last)}, {record.bars:,} rows",
        "held out from": format_time(record.split),
        "in sample until": format_time(fitted.until),
        "training": f"{record.steps:,} steps; {record.stopped}",
        "validation": validation_line(fitted.validation),
        "recommended history": f"{fitted.history:,} {'bars' if schedules else 'stamps'}",
        "versions": ", ".join(f"{name} {number}" for name, number in record.versions.items()),
        "format version": FORMAT_VERSION,
        "checksum": fitted.checksum,
    }
    for label, text in lines.items():
        print(f"{label:<20} {printable(str(text))}")
