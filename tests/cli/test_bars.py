import polars as pl
import pytest

from tickcast.cli.app import main
from tickcast.cli.output import MAX_PRINTED_ROWS, emit


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["bars", *map(str, arguments)])
    return stop.value.code


def test_the_table_goes_to_stdout_and_the_report_to_stderr(tmp_path, capsys):
    path = tmp_path / "ZT.csv"
    path.write_text("Date,Last\n01/02/2024,103.00390625\n01/03/2024,103.5\nAll rights reserved\n")
    assert run(path) == 1
    assert "--dayfirst" in capsys.readouterr().err
    assert run(path, "--no-dayfirst") == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[1].split()[:4] == ["ZT", "2024-01-02", "00:00:00Z", "103.00390625"]
    assert "close is 'Last'" in err
    assert "dropped 1 rows with no stamp" in err
    assert "ZT: 2 rows, 1d apart" in err
    assert run(path, "--dayfirst", "-o", tmp_path / "out.parquet") == 0
    assert pl.read_parquet(tmp_path / "out.parquet")["time"].dt.month().to_list() == [2, 3]


def test_a_long_table_prints_its_ends_as_plain_text(capsys):
    emit((pl.DataFrame({"name": "\x1b[31m", "n": range(i, i + 100)}) for i in range(0, 1000, 100)), None)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == MAX_PRINTED_ROWS + 2
    assert [lines[1].split(), lines[-1].split()] == [["\\x1b[31m", "0"], ["\\x1b[31m", "999"]]
    assert "600 more rows" in lines[MAX_PRINTED_ROWS // 2 + 1]
