import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.market import bars_from, session_minutes
from tickcast.data.calendars import calendar_of
from tickcast.data.frames import split_series, stamps_of
from tickcast.data.identity import check_hours, check_instrument, trading_day
from tickcast.data.options import DAY, HOUR, parse_time
from tickcast.data.schedule_fit import fit_schedule, infer_interval
from tickcast.data.symbols import Session
from tickcast.errors import DataError

WINTER, SPRING = session_minutes("2025-01-06", "2025-01-18"), session_minutes("2025-02-24", "2025-03-22")


def hours(times, first, last):
    """Those of the times that are between two hours of a weekday in New York."""
    local = times.dt.convert_time_zone("America/New_York")
    hour = local.dt.hour() + local.dt.minute() / 60
    return times.filter((hour >= first) & (hour < last) & (local.dt.weekday() <= 5))


def naive(times, zone):
    return times.dt.convert_time_zone(zone).dt.replace_time_zone("UTC")


def stamps(times):
    return times.dt.epoch("ns").to_numpy()


def schedule_of(times, **options):
    return fit_schedule([times], *infer_interval({"x": times}), market=True, **options)


def bars(times=WINTER, price=5000.0, tick=0.25, contract=None):
    close = price * np.exp(np.random.default_rng(0).normal(0, 3e-4, len(times)).cumsum())
    return bars_from("x", times, close, tick=tick, contract=contract)


@pytest.mark.parametrize("zone", ["America/Chicago", "America/New_York", "Asia/Tokyo", "Asia/Kolkata"])
@pytest.mark.parametrize("every", [1, 60])
@pytest.mark.parametrize("session", [lambda times: times, lambda times: hours(times, 9, 16)])
def test_stamps_in_another_zone_are_refused(zone, every, session):
    fitted, later = (session(times).gather_every(every) for times in (WINTER, SPRING))
    schedule = schedule_of(stamps(fitted), zone="America/New_York")
    check_hours("ES", schedule, stamps(later))
    with pytest.raises(DataError, match=r"hours of ES.*--tz"):
        check_hours("ES", schedule, stamps(naive(later, zone)))
    with pytest.raises(DataError, match="--tz"):
        check_hours("ES", schedule_of(stamps(naive(fitted, zone))), stamps(later))


def test_one_day_in_another_zone_is_refused():
    with pytest.raises(DataError, match="about 6h early"):
        check_hours("ES", schedule_of(stamps(WINTER)), stamps(naive(SPRING[:1500], "America/Chicago")))


@pytest.mark.parametrize("fitted", [WINTER, hours(WINTER, 9.5, 16)])
def test_short_sparse_partial_and_longer_hours_pass(fitted):
    schedule, rng, later = schedule_of(stamps(fitted)), np.random.default_rng(0), stamps(SPRING)
    for start in range(0, 7000, 170):
        for count in (0, 1, 60, 200, 1400):
            check_hours("ES", schedule, later[start : start + count])
    for share in (0.001, 0.01, 0.3):
        check_hours("ES", schedule, later[rng.random(len(later)) < share])
    for first, last in ((9.5, 16), (4, 17), (9.5, 12), (8, 16), (4, 9.5), (18, 22)):
        check_hours("ES", schedule, stamps(hours(SPRING, first, last)))


def test_unforeseen_daylight_saving_passes():
    winter = stamps(hours(WINTER, 3, 11.5))
    check_hours("DAX", schedule_of(winter), winter + 182 * DAY - HOUR)


def test_weeks_stamped_on_another_day_are_refused():
    mondays = parse_time("2024-01-01") + 7 * DAY * np.arange(30)
    check_hours("x", schedule_of(mondays), np.r_[mondays, mondays[-1] + 4 * DAY])
    with pytest.raises(DataError, match="fall between"):
        check_hours("x", schedule_of(mondays), mondays + 4 * DAY)


@pytest.mark.parametrize(
    "path", ["dbn/es-nq-1m", "bars/SPXUSD_histdata_1m.parquet", "bars/ZN_topstep_1m.parquet"]
)
@pytest.mark.filterwarnings("ignore::tickcast.errors.TickcastWarning")
def test_real_hours_pass(shared_data, path):
    for name, frame in split_series(tc.read(shared_data / path, keep="last")).items():
        times = stamps_of(frame)
        schedule = schedule_of(times[:20_000], calendar=calendar_of(name, frame))
        for end in range(1000, len(times), 7919):
            for count in (300, 3000, end):
                check_hours(name, schedule, times[max(end - count, 0) : end])


def check(name, frame, fitted="ES", tick=0.25, price=5000.0, years_ago=0):
    end = parse_time("2025-01-01") - years_ago * 365 * DAY
    check_instrument(name, frame, fitted, tick, price, (end - 200 * DAY, end))


@pytest.mark.parametrize("name", ["ES", "data", "es_new", "ESH5", "ES_1min", "LIVE", "CME_MINI_ES1!, 5"])
def test_the_same_instrument_passes(name):
    check(name, bars(price=6500))
    check(name, bars(tick=0))  # adjusted prices
    check(name, bars().head(3))
    check(name, bars(), price=1100, years_ago=14)


@pytest.mark.parametrize(
    ("name", "frame", "cause"),
    [
        ("ZN", bars(), "name says ZN"),
        ("topstep_NQ_1min", bars(), "name says NQ"),
        ("SPY", bars(), "name says SPY"),
        ("data", bars(tick=0.1), "tick is 0.1, not 0.25"),
        ("data", bars(tick=1.0), "tick is 1, not 0.25"),
        ("data", bars(price=18_000), "price is near"),
        ("ES", bars(price=60, tick=0), "price is near"),
    ],
)
def test_another_instrument_is_refused(name, frame, cause):
    with pytest.raises(DataError, match=f"{cause}.*--name.*--any-series"):
        check(name, frame)


def test_tickers_are_compared():
    for name, fitted in (
        ("EURUSD60", "EURUSD"),
        ("DAT_ASCII_SPXUSD_M1", "SPXUSD"),
        ("F_new", "F"),
        ("F", "data"),
    ):
        check(name, bars(), fitted)
    with pytest.raises(DataError, match="name says MSFT"):
        check("MSFT_5m", bars(), "AAPL_5m")


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("CL_1min", bars(price=70, tick=0.01)),
        ("cl-5m", bars(naive(WINTER, "America/Chicago"), 70, 0.01)),
        ("CL", bars(hours(WINTER, 9.5, 16), 70, 0.01, "CLH5")),
        ("yahoo_CL=F", bars(hours(WINTER, 9.5, 16), 70, 0.01)),
        ("QM", bars(hours(WINTER, 9.5, 16), 70, 0.025)),
    ],
)
def test_futures_keep_their_calendar_and_trading_day(name, frame):
    assert (calendar_of(name, frame), trading_day(name, frame)) == ("CMEGlobex_Energy", Session.FUTURES)


@pytest.mark.parametrize("name", ["CL", "ES", "ZM", "CL_1min"])
def test_shares_named_like_futures_get_neither(name):
    extended = pl.concat([hours(SPRING, 4, 17), hours(SPRING, 14, 17).dt.offset_by("3h")]).sort()
    for times in (hours(SPRING, 9.5, 16), extended, naive(extended, "America/New_York")):
        frame = bars(times, 70, 0.01)
        assert (calendar_of(name, frame), trading_day(name, frame)) == (None, Session.LOCAL)
    assert calendar_of(name, bars(hours(SPRING, 16, 16.01), 70, 0.01)) == "NYSE"


def test_a_coin_is_not_its_future():
    always = pl.datetime_range(WINTER[0], WINTER[-1], "5m", time_unit="ns", eager=True)
    assert calendar_of("BTC_5m", bars(always, tick=0.1)) is None
    assert calendar_of("BTC_5m", bars(tick=5)) == "CME Globex Crypto"


def test_a_shares_evening_stays_in_its_day():
    evenings = pl.concat([hours(WINTER, 9.5, 17), hours(WINTER, 15, 17).dt.offset_by("3h")]).sort()
    share, future = (bars(times, 70, 0.01).drop("series", "contract") for times in (evenings, WINTER))

    def days(frame, name):
        return tc.read(frame, name=name, interval="1d", tz="America/New_York").drop("series")

    assert days(share, "CL").equals(days(share, "KO"))
    assert days(future, "CL_1min").equals(days(future, "CL=F"))
    assert not days(future, "CL_1min").equals(days(future, "KO"))
