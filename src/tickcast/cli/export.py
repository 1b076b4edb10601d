"""`tickcast export`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tickcast.cli.flags import AnySeries, Events, Model, flags
from tickcast.cli.output import check_not_data, protect_inputs
from tickcast.data.options import ReadOptions
from tickcast.errors import ConfigError

_FORMATS = "c: a shared library. onnx: graphs for other runtimes. int8: a serving-only model file."
_CPUS = "native, x86-64, x86-64-v2, x86-64-v3 (AVX2), x86-64-v4, avx-vnni or avx512-vnni"


@flags(read=ReadOptions)
def export(
    model: Model,
    form: Annotated[Literal["c", "onnx", "int8"], typer.Option("--format", help=_FORMATS)],
    out: Annotated[Path, typer.Option("--out", "-o", help="The file to write; for c, the folder.")],
    cpu: Annotated[str, typer.Option(metavar="LEVEL", help=f"For c: {_CPUS}.")] = "native",
    history: Annotated[
        list[str] | None, typer.Option(metavar="DATA...", help="For c: data that streams open warm from.")
    ] = None,
    state: Annotated[Path | None, typer.Option(help="For c: a snapshot that streams open warm from.")] = None,
    any_series: AnySeries = False,
    events: Events = None,
    *,
    read: dict[str, Any],
) -> None:
    """Write a model for deployment."""
    from tickcast.forecaster.forecaster import load

    if form == "c":
        from tickcast.export.c.folder import export_c

        forecaster = load(model, any_series=any_series, events=events or None)
        files = export_c(forecaster, out, cpu=cpu, history=history or None, state=state, **read)
        print(f"wrote {files.header}, {files.library} (for {files.cpu}) and {files.data}")
        return
    if cpu != "native" or history or state or any_series or events or read:
        raise ConfigError("all options but --out go with --format c")
    protect_inputs(out, model)
    check_not_data(out)
    forecaster = load(model)
    if form == "int8":
        forecaster.save(out, fp32=False)
        print(f"wrote {out}: {out.stat().st_size:,} bytes, against {model.stat().st_size:,} in {model}")
    else:
        from tickcast.export.onnx import export_onnx

        written = export_onnx(forecaster, out)
        print(f"wrote {written.window} (window graph) and {written.step} (step graph)")
        print(f"ONNX Runtime matches PyTorch to {written.error:.1e} of the largest output")
