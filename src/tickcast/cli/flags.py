"""Command-line options made from dataclass fields, so that each option is declared once."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import typer

from tickcast.errors import ConfigError

Data = Annotated[list[str], typer.Argument(help="Files, folders or globs.", show_default=False)]
Model = Annotated[Path, typer.Argument(help="A model file.", show_default=False)]
Future = Annotated[Path | None, typer.Option(help="A table of the known columns beyond the data.")]
Events = Annotated[
    list[str] | None,
    typer.Option(metavar="TEXT...", help="New dates of releases: tables, .ics files, us or none."),
]
AnySeries = Annotated[
    bool, typer.Option("--any-series", help="Also serve instruments that the model never saw.")
]
Ray = Annotated[str | None, typer.Option(metavar="[ADDRESS]", help="Run on Ray: a local one, or at ADDRESS.")]

_STEP = re.compile(r"(\d+[a-z]*,?|close,?)+")
_METAVARS = {int: "N", float: "X", str: "TEXT"}


def flags(**groups: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command an option for each field of each dataclass.

    The command's parameter named after a group receives a dict of the options that the user gave.
    """

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        own = {name: p for name, p in inspect.signature(command).parameters.items() if name not in groups}
        added = {
            field.name: (group, field, _listed(get_type_hints(kind)[field.name]))
            for group, kind in groups.items()
            for field in fields(kind)
            if field.name not in own
        }

        @functools.wraps(command)
        def wrapper(**given: Any) -> Any:
            options: dict[str, dict[str, Any]] = {group: {} for group in groups}
            for name, (group, _, hint) in added.items():
                if (value := given.pop(name)) not in (None, []):
                    options[group][name] = _items(name, value, hint) if get_origin(hint) is tuple else value
            return command(**given, **options)

        parameters = [*own.values(), *(_parameter(*spec) for spec in added.values())]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
        return wrapper

    return decorate


def _listed(hint: Any) -> Any:
    """The tuple among the types of a union, if it has one: the command line then takes a list."""
    return next((kind for kind in get_args(hint) if get_origin(kind) is tuple), hint)


def _parameter(group: str, field: Field[Any], hint: Any) -> inspect.Parameter:
    many = get_origin(hint) is tuple
    kind = (get_args(hint) or (hint,))[0]
    shown = not many and kind is not bool and field.default is not None
    option = typer.Option(
        help=field.metadata["help"] + (f" Default: {field.default}." if shown else ""),
        metavar=None if kind is bool else _METAVARS[kind] + "..." * many,
        show_default=False,
        rich_help_panel=f"{group.capitalize()} options",
    )
    annotation: Any = Annotated[(list[str] if many else kind) | None, option]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _items(name: str, values: list[str], hint: Any) -> tuple[Any, ...]:
    try:
        return tuple(get_args(hint)[0](item) for value in values for item in value.split(","))
    except ValueError as error:
        raise ConfigError(f"--{name} takes numbers, not {' '.join(values)}") from error


def respell(arguments: list[str], *groups: type) -> list[str]:
    """Rewrite what Typer cannot parse: `--target a b` as `--target a --target b`, and a bare `--ray`."""
    lists = {f"--{f.name}" for kind in groups for f in fields(kind) if get_origin(_listed(f.type)) is tuple}
    result: list[str] = []
    current = None
    for argument, following in zip(arguments, [*arguments[1:], "-"], strict=False):
        if argument.startswith("-"):
            current = argument if argument in (*lists, "--history") else None
        elif current == "--horizon" and not _STEP.fullmatch(argument):  # DATA may follow
            current = None
        elif current and result[-1] != current:
            result.append(current)
        result.append("--ray=local" if argument == "--ray" and following.startswith("-") else argument)
    return result
