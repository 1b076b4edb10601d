"""What all reports share: one page with its charts inside, no scripts, and nothing to fetch."""

import base64
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from tickcast.evaluation.charts import Chart
from tickcast.evaluation.scores import percent
from tickcast.evaluation.value_at_risk import describe

_NAMED_SERIES = 4


def page(series: Sequence[str], sections: Mapping[str, Markup]) -> str:
    """The whole document around these named sections."""
    return str(fill("page.html", title=series_title(series), sections=sections))


def fill(template: str, **values: Any) -> Markup:
    """A template's HTML, with every value escaped."""
    return Markup(_environment().get_template(template).render(**values))


def series_title(series: Sequence[str]) -> str:
    """The first few names."""
    rest = len(series) - _NAMED_SERIES
    return ", ".join(series[:_NAMED_SERIES]) + f" and {rest:,} more" * (rest > 0)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tickcast.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(show=_show, picture=_picture, level=percent, describe=describe)
    return environment


def _show(value: float, spec: str = "#,.4g") -> str:
    if not np.isfinite(value):
        return "n/a"
    if spec == "p":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return format(value, ",.0f" if spec.endswith("g") and abs(value) >= 1000 else spec)


def _picture(chart: Chart) -> str:
    """A chart as the address of an image. A browser runs nothing inside an image."""
    return "data:image/svg+xml;base64," + base64.b64encode(chart.svg().encode()).decode()
