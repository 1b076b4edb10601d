"""No command writes over its data, or trips over its standard streams."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tickcast.cli.app import main


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bars data --interval 1h -o data/a.parquet", "one of the inputs"),
        ("bars data/*.parquet -o data/a.parquet", "one of the inputs"),
        ("predict model data -o data/a.parquet", "one of the inputs"),
        ("fit -o data/a.parquet data/b.parquet", "a data file"),
        ("backtest data/b.parquet -o data/a.parquet", "a data file"),
        ("backtest data -o figures.json", "give --json"),
        ("export model --format int8 -o data/a.parquet", "a data file"),
        ("predict data/a.parquet es.safetensors", "the model first"),
        ("backtest es.safetensors data", "takes it as --model"),
    ],
)
def test_a_slip_is_refused_and_loses_nothing(bars, tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "es.safetensors").touch()
    files = [tmp_path / "data" / name for name in ("a.parquet", "b.parquet")]
    for path in files:
        bars.head(100).write_parquet(path)
    with pytest.raises(SystemExit, match="1"):
        main(command.split())
    assert message in capsys.readouterr().err
    assert files[0].read_bytes() == files[1].read_bytes()


def shell(line, folder, **environment):
    """Run a command line of `bars.csv`, whose series is called Nestlé."""
    rows = (f"Nestlé,2024-01-0{day},{day}" for day in range(1, 6))
    (folder / "bars.csv").write_text("\n".join(["symbol,date,close", *rows]), encoding="utf-8")
    environment = os.environ | {"PYTHONUNBUFFERED": ""} | environment
    command = ["sh", "-c", f'"$0" -m tickcast {line}', sys.executable]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    assert "Exception ignored" not in done.stderr
    return done


def test_a_closed_stdout_is_an_error_only_if_the_results_go_there(tmp_path):
    for command in ("bars bars.csv", "stream model"):
        lost = shell(f"{command} >&-", tmp_path)
        assert (lost.returncode, "stdout is closed" in lost.stderr) == (1, True)
    assert shell("bars bars.csv -o out.csv <&- >&- 2>&-", tmp_path).returncode == 0
    assert len((tmp_path / "out.csv").read_bytes().splitlines()) == 6


def test_a_closed_stderr_keeps_notes_out_of_the_results(tmp_path):
    assert len(shell("bars bars.csv 2>&-", tmp_path).stdout.splitlines()) == 6


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_stdout_is_an_error(tmp_path):
    done = shell("bars bars.csv >/dev/full", tmp_path)
    assert (done.returncode, "No space left" in done.stderr) == (1, True)


def test_an_ascii_locale_spells_out_other_letters(tmp_path):
    done = shell("bars bars.csv", tmp_path, LC_ALL="POSIX", PYTHONCOERCECLOCALE="0", PYTHONUTF8="0")
    assert (done.returncode, r"Nestl\xe9" in done.stdout) == (0, True)


def test_an_argument_that_is_not_text_is_named(tmp_path):
    (tmp_path / "plain.csv").write_text("date,close\n2024-01-01,1\n2024-01-02,2\n")
    done = shell(r"bars plain.csv --name $(printf 'caf\351')", tmp_path)
    assert (done.returncode, r"'caf\udce9' is not text" in done.stderr) == (1, True)
