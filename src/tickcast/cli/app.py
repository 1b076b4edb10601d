"""The `tickcast` command: its subcommands, and one clear message for each mistake."""

import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from tickcast import __version__
from tickcast.cli.flags import respell
from tickcast.cli.output import check_stdout, standard_streams
from tickcast.cli.risk import BookOptions
from tickcast.config import FitOptions
from tickcast.data.options import ReadOptions
from tickcast.errors import TickcastError

COMMANDS = (
    *("demo", "bars", "fit", "predict", "risk", "touch", "backtest"),
    *("stream", "export", "tune", "inspect", "bench"),
)

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for _name in COMMANDS:
    app.command()(getattr(import_module(f"tickcast.cli.{_name}"), _name))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tickcast {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Calibrated quantile forecasts for market data, served in INT8 in microseconds."""
    if context.invoked_subcommand == "stream":
        check_stdout()


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. Results go to stdout; progress, warnings and errors go to stderr."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with standard_streams(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            app(respell(arguments, FitOptions, ReadOptions, BookOptions), prog_name="tickcast")
    except BrokenPipeError:
        pass  # the reader has seen enough
    except (TickcastError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except UnicodeEncodeError as error:  # Python keeps such bytes in a str, which libraries then refuse
        cause = "is not text in this locale's encoding: rename it, or set PYTHONUTF8=1"
        print(f"error: {error.object[:200]!a} {cause}", file=sys.stderr)
        raise SystemExit(1) from None
    except ModuleNotFoundError as error:  # a serving install leaves out what only fitting needs
        print(f"error: this needs {error.name}, which is missing: install tickcast in full", file=sys.stderr)
        raise SystemExit(1) from None
