import subprocess
import sys

import polars as pl
import pytest

import tickcast as tc
from tickcast.cli.app import main


@pytest.fixture
def run(bars, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bars.filter(pl.col("time").dt.day() < 10).write_parquet("bars.parquet")

    def command(line):
        try:
            main(line.split())
        except SystemExit as exit:
            return exit.code, *capsys.readouterr()

    return command


def test_fit_predict_and_inspect(run, tmp_path):
    (tmp_path / "fit.toml").write_text("hidden = 8\nhorizon = 7\nmax_steps = 2\n")
    code, out, _ = run(
        "fit bars.parquet --config fit.toml --horizon 3 --levels 0.05 0.5 0.95 --until 2025-01-09 -o m"
    )
    assert code == 0
    assert "validation loss" in out and "coverage" in out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bars.parquet", "fit.toml", "m"]

    assert run("predict m bars.parquet --since 2025-01-09 -o f.parquet")[0] == 0
    table = pl.read_parquet("f.parquet")
    assert table.equals(tc.load("m").predict("bars.parquet", "2025-01-09"))
    assert (table.columns[-4:], table["step"].max()) == (["q0.05", "q0.5", "q0.95", "suspect"], 3)
    assert len(run("predict m bars.parquet")[1].splitlines()) == 1 + 2 * 3

    out = run("inspect m")[1]
    assert all(text in out for text in ("ES, NQ", "hidden 8", "CME Globex Equity", "2025-01-09", "torch"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict missing bars.parquet", "no model file at missing"),
        ("predict bars.parquet bars.parquet", "not a tickcast model file"),
        ("fit bars.parquet -o nowhere/m", "no folder nowhere"),
        ("fit bars.parquet -o m --levels low", "--levels takes numbers"),
        ("fit bars.parquet -o m --config bars.parquet", "not a TOML file"),
        ("fit bars.parquet -o bars.parquet", "it is one of the inputs"),
        ("fit absent.csv -o m", "absent.csv"),
    ],
)
def test_a_mistake_gets_one_line(run, line, message):
    code, out, err = run(line)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_help_imports_nothing_heavy():
    code = "import sys, tickcast.cli.app; print({'numpy', 'polars', 'numba', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
