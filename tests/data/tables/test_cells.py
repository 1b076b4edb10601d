import math

import polars as pl
import pytest

from tickcast.errors import DataError


def column(cells, separator=",", name="y"):
    rows = (f'2024-01-{day:02}{separator}"{cell}"' for day, cell in enumerate(cells, 1))
    return "\n".join([f"date{separator}{name}", *rows])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["4,786.00", "1,234"], [4786, 1234]),
        (["4.786,25", "1.234"], [4786.25, 1234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["151.234", "151.250"], [151.234, 151.25]),
        (["12,34,567.5", "1\u00a0234\u202f567.5", "1'234.5"], [1234567.5, 1234567.5, 1234.5]),
        (["1.32M", "954.08K", "2B", "4.35k"], [1_320_000, 954_080, 2e9, 4350]),
        (["1,32M", "954,08K"], [1_320_000, 954_080]),
        (["$185.64", "12.5 €", "-$3.5", "0.5%"], [185.64, 12.5, -3.5, 0.5]),
        (["(37.63)", "37.63-", "\u221237.63", "+1E2"], [-37.63, -37.63, -37.63, 100]),
        (["112.859375", "103.00390625"], [112 + 55 / 64, 103 + 1 / 256]),
    ],
)
def test_numbers_as_people_write_them(load_text, cells, expected):
    assert load_text(column(cells), target=["y"]).frame["value"].to_list() == expected


@pytest.mark.parametrize("cell", ["", "-", "n/a", "#N/A", "#DIV/0!", "NaN", "null", "inf"])
def test_missing_values_are_masked(load_text, cell):
    values = load_text(column(["1.5", cell, "2.5"]), target=["y"]).frame["value"]
    assert values.is_nan().to_list() == [False, True, False]


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_a_lone_mark_needs_the_option(load_text, cell, separator):
    text = column([cell, cell], separator)
    with pytest.raises(DataError, match=f"line 2: '{cell}'.*--decimal"):
        load_text(text, target=["y"])
    for mark in ".,":
        value = load_text(text, target=["y"], decimal=mark).frame["value"][0]
        assert value == (1.234 if mark in cell else 1234)


def test_other_columns_settle_the_mark(load_text):
    frame = load_text("date;close;volume\n2024-01-02;12,5;1.234\n2024-01-03;13;2.500\n").frame
    assert frame["volume"].to_list() == [1234, 2500]


@pytest.mark.parametrize("cell", ["about 3", "112'275", "112-27", "1.2.3", "12,5"])
def test_other_text_is_refused_with_its_line(load_text, cell):
    with pytest.raises(DataError, match=r"line 3: .* in 'y'"):
        load_text(column(["1.5", cell, "2.5"]), target=["y"])


def test_input_columns_are_real_or_categorical(load_text):
    text = "date,y,heat,open,zone,shop\n2024-01-01,1,1.5,true,NA,007\n2024-01-02,2,,False,,7\n"
    text += "2024-01-03,2,3,true,EU,7"
    names = ["heat", "open", "zone", "shop"]
    frame = load_text(text, target=["y"], observed=names, categorical=["shop"]).frame
    assert frame.select(names).dtypes == [pl.Float64, pl.Float64, pl.String, pl.String]
    assert frame.select(names[1:]).rows() == [(1, "NA", "007"), (0, None, "7"), (1, "EU", "7")]
    assert math.isnan(frame["heat"][1])


def test_one_stray_word_does_not_make_a_category(load_text):
    text = "date,y,heat\n2024-01-01,1,1.5\n2024-01-02,2,warm\n2024-01-03,2,3\n"
    with pytest.raises(DataError, match=r"line 3: 'warm'.*--categorical heat"):
        load_text(text, target=["y"], observed=["heat"])
