"""`tickcast fit`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tickcast.cli.flags import Data, flags
from tickcast.cli.output import check_not_data, protect_inputs
from tickcast.config import FitOptions
from tickcast.data.options import ReadOptions
from tickcast.errors import ConfigError


@flags(fit=FitOptions, read=ReadOptions)
def fit(
    data: Data,
    out: Annotated[Path, typer.Option("--out", "-o", help="The model file to write.", show_default=False)],
    config: Annotated[Path | None, typer.Option(help="A TOML file of options; those given here win.")] = None,
    *,
    fit: dict[str, Any],
    read: dict[str, Any],
) -> None:
    """Fit a model. Ctrl-C stops early and keeps the best one so far."""

    protect_inputs(out, config, data=data)
    check_not_data(out)
    own_checkpoint = Path(f"{out}.checkpoint")
    options: dict[str, Any] = {"checkpoint": str(own_checkpoint)} | _from_file(config) | fit | read

    from tickcast.cli.inspect import validation_line
    from tickcast.training.distributed import is_main
    from tickcast.training.fit import fit as fit_model
    from tickcast.training.loop import INTERRUPTED

    model = fit_model(data, **options)
    if is_main():
        model.save(out)
        if model.training.stopped != INTERRUPTED:
            own_checkpoint.unlink(missing_ok=True)
        print(f"wrote {out} after {model.training.steps:,} steps: {model.training.stopped}", file=sys.stderr)
        print(f"validation {validation_line(model.validation)}")


def _from_file(path: Path | None) -> dict[str, Any]:
    import tomllib

    try:
        return {} if path is None else tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{path} is not a TOML file: {error}") from None
