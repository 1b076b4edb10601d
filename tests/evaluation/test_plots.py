import numpy as np
import pytest

import tickcast as tc
from tickcast.evaluation import plots


def test_a_fan_chart_draws_the_forecast_and_what_followed(bars, model):
    nq = bars.filter(series="NQ")
    chart = plots.fan_chart(model, bars, "NQ", origin=nq["time"][-50])
    median, history, outcome = (line.get_ydata() for line in chart.axes[0].lines)
    np.testing.assert_allclose(median[1:], model.predict(nq[:-49])["q0.5"])
    np.testing.assert_allclose(history[-5:], nq["close"][-54:-49])
    np.testing.assert_allclose(outcome, nq["close"][-50 : -49 + model.horizon])
    assert "<svg" in chart._repr_svg_()


def test_the_latest_fan_has_no_outcome_yet(bars, model):
    assert len(plots.fan_chart(model, bars).axes[0].lines) == 2


@pytest.mark.parametrize(
    ("series", "row", "cause"), [("ZN", -1, "no bar of 'ZN'"), ("ES", 2, "too little history")]
)
def test_a_fan_that_cannot_be_drawn_says_why(bars, model, series, row, cause):
    with pytest.raises(tc.DataError, match=cause):
        plots.fan_chart(model, bars, series, origin=bars["time"][row])


def test_explanations_are_drawn_to_scale(bars, model):
    explanation = model.explain(bars, since=bars["time"][-100])
    top = explanation.importance.filter(kind="historical").sort("weight").row(-1, named=True)
    axes = plots.importance(explanation).axes[0]
    assert (axes.get_yticklabels()[0].get_text(), axes.patches[0].get_width()) == (
        top["input"],
        top["weight"],
    )
    heights = [bar.get_height() for bar in plots.attention(explanation).axes[0].patches]
    assert heights == explanation.attention["weight"].to_list()
