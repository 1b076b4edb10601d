import pytest

from tickcast.data.options import ReadOptions
from tickcast.data.read import load
from tickcast.errors import ConfigError, DataError

ODD = "Date,Erst,Schl,Stk,Extra,Close\n2024-01-02,1,2,30,4,9\n2024-01-03,2,3,40,5,9\n"


@pytest.mark.parametrize(
    "columns",
    [{"open": "Erst", "close": "schl", "volume": "Stk+Extra"}, ["open=Erst", "close=Schl", "size=Stk+Extra"]],
)
def test_columns_names_each_role(load_text, columns):
    frame = load_text(ODD, columns=columns).frame
    assert frame.select("open", "close", "volume").rows() == [(1, 2, 34), (2, 3, 45)]
    assert load(frame, ReadOptions(columns=columns)).frame.equals(frame)


def test_a_named_close_is_the_close(load_text):
    text = "Date,Open,Close,Adj Close\n2024-01-02,8,10,5\n"
    assert load_text(text, columns="close=Close").frame.select("open", "close").row(0) == (8, 10)
    assert load_text(text, columns="close=Adj Close").frame.select("open", "close").row(0) == (4, 5)


def test_mistakes_in_columns_name_their_cause(load_text):
    with pytest.raises(DataError, match="no column 'Last', which --columns names for the close"):
        load_text(ODD, columns="close=Last")
    for columns, message in (("last=A", "roles are open"), ("close", "ROLE=NAME"), ("time=A", "--time")):
        with pytest.raises(ConfigError, match=message):
            ReadOptions(columns=columns)


@pytest.mark.parametrize(
    ("name", "options", "rows", "first"),
    [
        ("daily-quotes.csv", {}, 8, ("ZZA", 40.73, 38548)),
        ("symbol-and-series.csv", {}, 12, ("ZZAAA", 119.81, 5292)),
        ("prefixed-names.csv", {}, 8, ("prefixed-names", 100.21, 6472)),
        ("volume-unread.csv", {}, 8, ("volume-unread", 99.77, 3344 + 2704)),
        ("volume-minus-one.csv", {}, 8, ("volume-minus-one", 148.53, 0)),
        ("asian-encoding.csv", {"encoding": "gbk"}, 8, ("asian-encoding", 12.05, 1923)),
        ("ticker-columns.csv", {"columns": "close=V"}, 10, ("ticker-columns", 275.79, 0)),
        ("odd-stamps.csv", {}, 3, ("ZZUSD", 201, 6)),
        ("only-conflict.csv", {"only": "GOOD"}, 3, ("GOOD", 10, 0)),
    ],
)
def test_users_files_give_the_right_bars(load_case, name, options, rows, first):
    frame = load_case(name, **options).frame
    assert (len(frame), frame.select("series", "close", "volume").row(0)) == (rows, first)


@pytest.mark.parametrize(
    ("name", "target", "advice"),
    [
        ("ticker-columns.csv", (), "--columns close=NAME.*name it with --target"),
        ("asian-encoding.csv", (), "--encoding.*UTF-8"),
        ("wide-rows.csv", ["sales"], "unpivot"),
        ("one-column.csv", ["Y"], "needs a column of stamps"),
    ],
)
def test_users_files_get_advice_that_works(load_case, name, target, advice):
    with pytest.raises(DataError, match=advice):
        load_case(name, target)


def test_dates_as_names_get_the_advice_to_unpivot(load_text):
    header = "id," + ",".join(f"2024-01-0{day}" for day in range(1, 7))
    with pytest.raises(DataError, match="unpivot"):
        load_text(f"{header}\na,1,2,3,4,5,6\nb,1,2,3,4,5,6\n", target=["sales"])


def test_letters_are_roles_only_as_a_set(load_text):
    assert load_text("t,o,h,l,c,v,n\n2024-01-02,1,3,1,2,7,9\n").frame.select("close", "volume").row(0) == (
        2,
        7,
    )
    with pytest.raises(DataError, match="has no close"):
        load_text("Date,C,V\n2024-01-02,54.5,275.5\n")


def test_a_portal_zip_is_its_folder(load_case):
    assert load_case("portal.zip").frame["series"].to_list() == ["ZZZA"] * 5


def test_labels_that_look_like_numbers_stay_labels(load_case):
    grades = load_case("suffix-labels.csv", observed="grade").frame["grade"]
    holidays = load_case("mixed-labels.csv", ["Sales"], observed="Holiday").frame["Holiday"]
    assert (set(grades), set(holidays)) == ({"1", "2", "3", "3B"}, {"0", "a"})


def test_rounded_amounts_stay_numbers(load_text):
    frame = load_text("ds,y,cap\n2024-01-01,1,1.5B\n2024-01-02,2,950M\n", observed="cap").frame
    assert frame["cap"].to_list() == [1.5e9, 9.5e8]
