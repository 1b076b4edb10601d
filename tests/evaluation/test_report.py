import base64
import html
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread

import tickcast as tc

SERIES = "<script>document.title='run'</script>"
COLUMN = '$\\frac{$ <img src="x">'
CHARTS = 10  # two fans, three of skill, three of calibration, importance and attention


@pytest.fixture(scope="module")
def report(bars, tmp_path_factory):
    data = (
        bars.filter(series="ES")
        .tail(3000)
        .with_columns(pl.col("volume").alias(COLUMN), series=pl.lit(SERIES))
    )
    options = {"max_steps": 3, "hidden": 8, "horizon": 3, "lookback": 12, "progress": False}
    result = tc.backtest(data.drop("contract"), folds=1, static=[], observed=[COLUMN], **options)
    next(row for row in result.importance if row["input"] == COLUMN)["weight"] = 1.0  # so that it is drawn
    path = tmp_path_factory.mktemp("report") / "report.html"
    result.save_html(path)
    return result, path


def test_the_page_is_small_and_needs_no_other_file(report):
    page = report[1].read_text(encoding="utf-8")
    assert len(page) < 1_000_000
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    assert len(pictures) == CHARTS
    for picture in pictures:
        tags = {
            element.tag.split("}")[1] for element in ElementTree.fromstring(base64.b64decode(picture)).iter()
        }
        assert "path" in tags
        assert not tags & {"script", "img"}


def test_a_browser_shows_the_verdict_first_and_names_as_text(report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("Chromium is not on PATH")
    result, path = report
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom window-size=1200,900"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    files = [
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--screenshot={tmp_path / 'page.png'}",
        path.as_uri(),
    ]
    command = [browser, *(f"--{flag}" for flag in flags.split()), *files]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300).stdout
    assert "<script" not in re.sub(r'alt="[^"]*"', "", dom)
    assert html.unescape(re.search("<title>(.*)</title>", dom)[1]) == f"tickcast backtest: {SERIES}"
    assert html.unescape(re.search(r"<h\d>(.*)</h\d>", dom)[1]) == result.findings.headline
    red, _, blue = np.moveaxis(imread(tmp_path / "page.png")[400:, :, :3], -1, 0)
    assert (blue - red > 0.15).sum() > 1000  # the fans' bands are drawn
