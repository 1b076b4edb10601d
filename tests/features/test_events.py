import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.market import generate
from tickcast.data.frames import UTC
from tickcast.data.options import MINUTE, parse_time
from tickcast.errors import TickcastWarning
from tickcast.features.events import Events


def calendar(*rows):
    frame = pl.DataFrame([(parse_time(time), *rest) for time, *rest in rows], ["time", "event"], orient="row")
    return frame.cast({"time": UTC})


def band(model, bars, end):
    """The width of step 1's 90% band, for the bar stamped `end`."""
    table = model.predict(
        bars.filter(pl.col("series") == "ES", pl.col("time").dt.epoch("ns") < parse_time(end))
    )
    return table["q0.95"][0] - table["q0.05"][0]


def test_new_dates_replace_those_that_lie_among_them():
    moved = calendar(("2025-01-15T13:30", "cpi"), ("2025-02-20T13:30", "cpi"))
    events = Events.of([moved], ["ES"], [True, True], None, daily=False)
    time, kind = events.listed(1)
    cpi = time[(kind == events.kinds.index("cpi")) & (time > parse_time("2025-01-01"))][:3]
    assert cpi.tolist() == list(map(parse_time, ("2025-01-15T13:30", "2025-02-20T13:30", "2025-03-12T12:30")))


def test_none_leaves_only_what_follows_it():
    events = Events.of(
        ["none", calendar(("2025-01-08T15:30", "eia"))], ["CL"], [True, True], None, daily=False
    )
    assert events.kinds == ("eia",) and not events.possible(1)


def test_events_of_other_series_alone_are_refused():
    other = calendar(("2025-01-30T21:30", "earnings")).with_columns(series=pl.lit("AAPL"))
    with pytest.raises(tc.DataError, match="for AAPL, and none is for ES"):
        Events.of([other], ["ES"], [True, True], None, daily=False)


def test_a_calendar_is_renewed_without_a_refit(model, bars, tmp_path):
    model.save(tmp_path / "model")
    renewed = tc.load(tmp_path / "model", events=calendar(("2025-01-22T15:30", "eia")))
    assert band(renewed, bars, "2025-01-22T15:30") > 2 * band(model, bars, "2025-01-22T15:30")
    assert band(renewed, bars, "2025-01-22T15:00") == band(model, bars, "2025-01-22T15:00")
    assert renewed.checksum == model.checksum  # so a running stream's snapshot goes on
    renewed.save(tmp_path / "model")
    np.testing.assert_array_equal(tc.load(tmp_path / "model").releases("NQ"), renewed.releases("NQ"))
    assert not len(model.with_events("none").releases("ES"))


def test_a_step_crosses_a_release_from_the_bar_that_holds_it(model):
    origin = parse_time("2025-01-15T13:30") + MINUTE * np.array([-3, -1, 0])
    crosses = model.crosses_release("ES", origin, origin[:, None] + MINUTE * np.arange(1, 4))
    assert crosses.tolist() == [[False, False, True], [True] * 3, [False] * 3]


@pytest.mark.filterwarnings("error")
def test_a_forecast_past_the_calendar_says_so(model):
    later = generate("2027-01-11", "2027-01-12", series=["ES"])
    with pytest.warns(
        TickcastWarning, match=r"run out for payrolls \(2026-12-04\), cpi \(2026-12-10\), ppi"
    ) as said:
        model.predict(later, since="2027-01-11")
    assert len(said) == 1
    with pytest.warns(TickcastWarning, match="run out"):
        model.stream(later)
    model.with_events(calendar(*(("2027-01-29T13:30", kind) for kind in ("cpi", "ppi", "payrolls")))).predict(
        later
    )
