"""`tickcast export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tickcast.cli.flags import Model
from tickcast.cli.output import check_not_data, protect_inputs


def export(
    model: Model,
    form: Annotated[
        Literal["onnx", "int8"],
        typer.Option("--format", help="onnx: graphs for other runtimes. int8: a serving-only model file."),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The file to write.")],
) -> None:
    """Write a model for deployment."""
    from tickcast.export.onnx import export_onnx
    from tickcast.forecaster.forecaster import load

    protect_inputs(out, model)
    check_not_data(out)
    forecaster = load(model)
    if form == "int8":
        forecaster.save(out, fp32=False)
        print(f"wrote {out}: {out.stat().st_size:,} bytes, against {model.stat().st_size:,} in {model}")
    else:
        written = export_onnx(forecaster, out)
        print(f"wrote {written.window} (window graph) and {written.step} (step graph)")
        print(f"ONNX Runtime matches PyTorch to {written.error:.1e} of the largest output")
