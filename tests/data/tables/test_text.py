import bz2
import gzip
import io
import lzma
import zipfile
from compression import zstd
from datetime import UTC, datetime

import pytest

from tickcast.data.tables import compression, layout, text
from tickcast.errors import DataError

HEADER = "time,open,high,low,close,volume\n"
ROWS = "".join(f"2024-01-15 09:3{i}:00,4780.2{i},4790.5,4770.75,478{i}.5,120{i}\n" for i in range(6))
PLAIN = HEADER + ROWS
EXPECTED = [
    (datetime(2024, 1, 15, 9, 30 + i, tzinfo=UTC), float(f"4780.2{i}"), 4790.5, 4770.75, 4780.5 + i, 1200 + i)
    for i in range(6)
]
LINES = ROWS.splitlines(keepends=True)


def values(loaded):
    return loaded.frame.select("time", "open", "high", "low", "close", "volume").rows()


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bars.csv", data)
        archive.writestr("status.txt", "ok")
    return buffer.getvalue()


FORMS = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.strip(),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "spaces": "date " + PLAIN.replace(",", "   "),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "quotes and spaces": "".join('"' + line.replace(",", '", "') + '"\n' for line in PLAIN.splitlines()),
    "titles": "ES, 1 minute\nExported,2024-02-01,,,,\n\n" + PLAIN,
    "units": HEADER + ",USD,USD,USD,USD,lots\n" + ROWS,
    "footers": PLAIN + 'Total,,,,,7215\n,,,,,\n\n6 rows\n"Downloaded 01-16-2024, 11:04am"\n',
    "joined files": HEADER + "".join(LINES[:3]) + "  \n" + HEADER + "".join(LINES[3:]),
    "newest first": HEADER + "".join(reversed(LINES)),
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "no header": ROWS,
    "no header, two columns of time": ROWS.replace("2024-01-15 ", "2024.01.15,"),
    "no header, a symbol": "".join("ES," + line for line in LINES),
    "brackets": "<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>\n" + ROWS.replace(" ", ","),
    "german": "Datum,Eröffnung,Hoch,Tief,Schluss,Volumen\n" + ROWS,
    "numbered, with units": "Time (UTC),1. open,2. high,3. low,Close (USD),Vol.\n" + ROWS,
    "repeated names": HEADER.replace("\n", ",close,close\n") + ROWS.replace("\n", ",1,2\n"),
    "row numbers": "," + HEADER + "".join(f"{i},{line}" for i, line in enumerate(LINES)),
    "two lines in a cell": HEADER.replace("\n", ",note\n") + ROWS.replace("\n", ',"a\nb"\n'),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_bars(load_text, form):
    assert values(load_text(FORMS[form])) == EXPECTED


@pytest.mark.parametrize("form", ["windows", "footers", "newest first", "two lines in a cell"])
def test_blocks_may_end_anywhere(load_text, monkeypatch, form):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 70)
    assert values(load_text(FORMS[form])) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-8", "Zürich"),
        ("utf-8", "沪深300"),
        ("utf-8", "É"),
        ("utf-8", "\u2212€™"),
        ("utf-8", "Société Générale"),
        ("cp1252", "São Paulo"),
        ("utf-16", "沪深300"),
        ("cp1252", "Zürich €"),
    ],
)
def test_names_survive_each_encoding(load_text, encoding, name):
    loaded = load_text("symbol," + HEADER + "".join(f"{name},{line}" for line in LINES), encoding=encoding)
    assert values(loaded) == EXPECTED
    assert set(loaded.frame["series"]) == {name}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("head", range(300, 304))
def test_the_head_may_end_inside_a_character(load_text, monkeypatch, encoding, head):
    monkeypatch.setattr(layout, "MAX_LINE", head)
    table = "\ufeff" * (encoding == "utf-16-be") + "date,close,symbol\n"
    table += "".join(f"2024-01-{day:02},1.5,沪深沪深沪深\n" for day in range(1, 29))
    assert load_text(table, encoding=encoding).frame["series"].to_list() == ["沪深沪深沪深"] * 28


def test_a_late_byte_of_another_encoding_names_the_option(load_text, monkeypatch):
    monkeypatch.setattr(layout, "MAX_LINE", 200)
    with pytest.raises(DataError, match="--encoding"):
        load_text(PLAIN + "Börse\n", encoding="cp1252")


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstd.compress,
    "zip": zipped,
}


@pytest.mark.parametrize("extension", PACKERS)
def test_compressed_files_read_whole_or_not_at_all(load_text, extension):
    packed = PACKERS[extension](PLAIN.encode())
    assert values(load_text(packed, f"ES.csv.{extension}")) == EXPECTED
    for cut in (20, len(packed) // 2, len(packed) - 3):
        with pytest.raises(DataError, match="truncated"):
            load_text(packed[:cut], f"ES.csv.{extension}")


@pytest.mark.parametrize("extension", PACKERS)
def test_a_file_that_expands_past_the_limit_is_refused(load_text, monkeypatch, extension):
    monkeypatch.setattr(compression, "ALWAYS_ALLOWED_BYTES", 1000)
    with pytest.raises(DataError, match="over 200 times its size"):
        load_text(PACKERS[extension]((HEADER + LINES[0] * 10_000).encode()), f"ES.csv.{extension}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (HEADER, "no rows"),
        (bytes(range(256)) * 4, "not a table"),
        (PLAIN.replace("4783.5", "4,783.5"), "line 5: more cells"),
        (PLAIN[:-9], "line 7: the file is truncated"),
        (PLAIN.replace("4783.5", '"4783.5'), "line 5: a quote"),
        (ROWS.replace("4790.5,4770.75", "4770.75,4790.5"), "has no header, and is not open, high"),
        ("2024-01-15,1.5\n2024-01-16,2.5\n", "has no header, and too few columns"),
        ("day,apples\n2024-01-15,1\n2024-01-16,2\n", "--target; its columns are 'day', 'apples'"),
    ],
)
def test_faults_name_their_cause(load_text, content, message):
    with pytest.raises(DataError, match=message):
        load_text(content)


def test_everything_dropped_is_counted(load_text):
    report = load_text("ES\n" + PLAIN + LINES[0] + "2024-01-15 09:40:00,1,1,1,,5\nTotal,,,,,9\n").report
    assert dict(report.dropped) == {
        "title lines": 1,
        "rows with no stamp, such as units, totals and footers": 1,
        "bars with a missing or infinite price": 1,
        "repeated rows": 1,
    }


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_instruments_side_by_side_become_series(load_text, order):
    levels = ("Price,Close,Close,Volume,Volume\n", "Ticker,AAPL,MSFT,AAPL,MSFT\n")
    body = "Date,,,,\n2024-01-02,185.5,370.5,10,20\n2024-01-03,184.25,,11,\n"
    frame = load_text(levels[order[0]] + levels[order[1]] + body).frame
    expected = [("AAPL", 185.5, 10), ("AAPL", 184.25, 11), ("MSFT", 370.5, 20)]
    assert frame.select("series", "close", "volume").rows() == expected


def test_an_accent_is_the_same_however_it_is_composed(load_text):
    frame = load_text("symbol,date,close\nNestl\u00e9,2024-01-02,1\nNestle\u0301,2024-01-03,2\n").frame
    assert frame["series"].to_list() == ["Nestl\u00e9"] * 2


def test_a_row_of_units_is_not_the_header(load_text):
    frame = load_text("date,apples,pears\nISO,kg,kg\n2024-01-02,1,2\n", columns="close=pears").frame
    assert frame["close"].to_list() == [2]
