"""`tickcast touch`."""

import math
from typing import Annotated, Any

import typer

from tickcast.cli.flags import AnySeries, Data, Events, Future, Model, flags
from tickcast.cli.output import emit, protect_inputs
from tickcast.cli.risk import Out, Since
from tickcast.data.options import ReadOptions
from tickcast.errors import ConfigError

Distance = Annotated[
    float, typer.Option(metavar="X", help="A barrier's distance from the close.", show_default=False)
]


@flags(read=ReadOptions)
def touch(
    model: Model,
    data: Data,
    below: Distance = math.inf,
    above: Distance = math.inf,
    since: Since = None,
    out: Out = None,
    future: Future = None,
    events: Events = None,
    any_series: AnySeries = False,
    *,
    read: dict[str, Any],
) -> None:
    """The chance that a stop or a target is touched, and which comes first."""
    from tickcast.data.write import check_output
    from tickcast.forecaster.forecaster import load
    from tickcast.forecaster.risk import touch_chunks

    if below == above == math.inf:
        raise ConfigError("give --below, --above or both, as distances from the close")
    if out is not None:
        check_output(out)
        protect_inputs(out, model, future, data=data)
    forecaster = load(model, any_series=any_series, events=events or None)
    emit(touch_chunks(forecaster, data, below, above, since, future=future, **read), out)
