"""What the user sees of a run, and how they stop it."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tickcast.config import FitOptions
from tickcast.training.record import Record

LOG_SECONDS = 10.0  # between lines when stderr is a file or a pipe, where no bar can be drawn


@contextmanager
def progress_bar(options: FitOptions, started: float, *, shown: bool) -> Iterator[Callable[[Record], None]]:
    """Yield a function that shows a record on stderr. The bar fills towards the nearer limit."""
    console = Console(stderr=True, quiet=not shown)
    columns = TextColumn("training"), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    drawn = shown and console.is_interactive
    with Progress(
        *columns, console=console, disable=not drawn, refresh_per_second=4, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=1.0)
        due = 0.0

        def show(record: Record) -> None:
            nonlocal due
            elapsed = time.monotonic() - started
            text = f"step {record.step:,}, validation loss {record.history[-1]['validation_loss']:.5f}"
            done = max(elapsed / options.time_limit, record.step / (options.max_steps or float("inf")))
            bar.update(task, completed=done, description=text)
            if not drawn and elapsed >= due:
                console.print(f"training: {elapsed:.0f} s, {text}", highlight=False)
                due = elapsed + LOG_SECONDS

        yield show


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into an event, so that a run stops between steps. A second one raises."""
    pressed = threading.Event()
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield pressed  # signals cannot reach this thread, or the program has its own plans for them
        return

    def press(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pressed.set()

    signal.signal(signal.SIGINT, press)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
