"""No command writes over its data."""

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
