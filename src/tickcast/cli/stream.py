"""`tickcast stream`: a forecast for every bar or quote of a live feed."""

import os
import select
import signal
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Event
from typing import Annotated, Any

import typer

from tickcast.cli.flags import AnySeries, Events, Future, Model, flags
from tickcast.cli.risk import BookOptions
from tickcast.data.options import ReadOptions
from tickcast.errors import ConfigError, DataError

STALLED_SECONDS = 3


def _stop_on_signals() -> Event:
    """An event that the signals to stop set. A reader that then takes no output is treated as gone."""
    stop = Event()

    def give_up(*_: Any) -> None:
        if not select.select([], [sys.stdout], [], 0)[1]:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise BrokenPipeError
        signal.alarm(STALLED_SECONDS)

    def ask_to_stop(*_: Any) -> None:
        stop.set()
        if hasattr(signal, "alarm"):  # not on Windows
            signal.signal(signal.SIGALRM, give_up)
            signal.alarm(STALLED_SECONDS)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, ask_to_stop)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # not under nohup
        signal.signal(signal.SIGHUP, ask_to_stop)
    return stop


@flags(book=BookOptions, read=ReadOptions)
def stream(
    model: Model,
    symbols: Annotated[list[str] | None, typer.Argument(help="With --live: such as ES.FUT.")] = None,
    history: Annotated[list[str] | None, typer.Option(metavar="DATA...", help="Data to warm up on.")] = None,
    state: Annotated[Path | None, typer.Option(help="A snapshot to keep, and to restart from.")] = None,
    live: Annotated[str | None, typer.Option(metavar="DATASET", help="Subscribe to Databento.")] = None,
    schema: Annotated[str | None, typer.Option(help="With --live. Default: what the model needs.")] = None,
    gateway: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="With --live: a proxy.")] = None,
    every: Annotated[
        str | None, typer.Option(help="Thin a tick model's lines to one in, say, 100ms.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Change to a new model when its file does.")] = False,
    metrics: Annotated[str | None, typer.Option(metavar="[HOST:]PORT", help="Serve Prometheus.")] = None,
    events: Events = None,
    future: Future = None,
    any_series: AnySeries = False,
    *,
    book: dict[str, Any],
    read: dict[str, Any],
) -> None:
    """Read DBN or JSON lines from stdin, or Databento live, and write each forecast as a JSON line."""
    stop = _stop_on_signals()
    if live is None and (symbols or schema or gateway):
        raise ConfigError("symbols, --schema and --gateway go with --live DATASET; pipe files to stdin")

    import logging

    from tickcast.files import exclusive
    from tickcast.forecaster.forecaster import load
    from tickcast.live.gateway import Subscription, relay
    from tickcast.live.loop import read_stdin, run_stream
    from tickcast.live.messages import log, short
    from tickcast.live.metrics import serve_metrics
    from tickcast.live.watch import ModelWatcher

    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    with ExitStack() as stack:
        if state:
            stack.enter_context(exclusive(state))
        resumed = state if state is not None and state.exists() else None
        opener = partial(load, any_series=any_series, events=events or None)
        watcher, first = ModelWatcher(model, opener) if watch else None, opener(model)
        running = first.stream(
            history or None, resumed, future=future, positions=book.get("positions"), every=every, **read
        )
        if metrics is not None:
            stack.enter_context(serve_metrics(metrics, running.health))
        produce: Any = read_stdin
        if live is not None:
            subscription = Subscription(live, schema or running.intake.schema(), symbols or (), gateway)
            running.feed  # noqa: B018  # made here, since the gateway's thread asks it where to resume
            produce = partial(relay, subscription, running.intake.resume_time, stop=stop)
        source = f"the snapshot {state}" if resumed else "history" if history else "cold"
        log.info("starting from %s, with model %s: %s", source, short(running.model), running.describe())
        try:
            # Buffered even under PYTHONUNBUFFERED: a raw write that a signal interrupts stops mid-line.
            with open(sys.stdout.fileno(), "wb", 1 << 16, closefd=False) as out:
                run_stream(running, produce, out, state, stop, watcher)
        except BrokenPipeError:
            log.info("stopping: nothing reads the output any more")
        finally:
            if hasattr(signal, "alarm"):
                signal.alarm(0)
            log.info("%s", running.tally)
    if running.tally.rejected and not (running.tally.served or running.tally.replayed):
        raise DataError(f"every {running.tally.noun.removesuffix('s')} was rejected")
