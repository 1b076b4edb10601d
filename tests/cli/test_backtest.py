import html
import json

import pytest

from tickcast.cli.app import main


def run(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["backtest", *map(str, arguments)])
    return stopped.value.code


def test_a_serving_only_model_gets_a_verdict_a_report_and_json(bars, model, tmp_path, capsys):
    data, saved, page, figures = (tmp_path / name for name in ("a.parquet", "model", "r.html", "r.json"))
    bars.filter(series="ES").tail(8000).write_parquet(data)
    model.save(saved, fp32=False)
    assert run(data, "--model", saved, "--since", "2025-01-24", "-o", page, "--json", figures) == 0
    printed, result = capsys.readouterr(), json.loads(figures.read_bytes())
    assert printed.out.strip() == result["verdict"]
    assert result["findings"]["headline"] in html.unescape(page.read_text(encoding="utf-8"))
    assert result["int8_against_fp32"] is None
    assert "INT8 weights only" in printed.err


def test_a_report_that_cannot_be_written_is_refused_before_any_work(tmp_path, capsys):
    assert run("missing.parquet", "-o", tmp_path / "nowhere" / "r.html") == 1
    assert "there is no folder" in capsys.readouterr().err
