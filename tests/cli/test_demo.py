import re

from matplotlib.image import imread

from tickcast.cli import demo


def test_the_demo_forecasts_and_writes_its_two_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "STEPS", 5)
    monkeypatch.setattr(demo, "EVENTS", 10_000)
    demo.demo()
    printed = capsys.readouterr().out
    assert all(
        text in printed for text in ("2019-01-02", "long_stop", "portfolio", "generated", "p_up", " us ")
    )
    assert 85 < float(re.search(r"90% band held ([\d.]+)%", printed)[1]) < 95
    assert "SP500" in (tmp_path / "tickcast-demo.html").read_text(encoding="utf-8")
    assert imread(tmp_path / "tickcast-demo.png").shape[1] == 1200
