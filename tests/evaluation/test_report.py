import base64
import html
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread

import tickcast as tc
from support.backtests import risk_test
from tickcast.data.options import MINUTE, parse_time
from tickcast.evaluation.report import render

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
    flags += "disable-component-update disable-sync dump-dom window-size=1200,1600"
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


def test_the_page_has_every_step_the_risk_tests_and_when_forecasts_were_made(report):
    result = report[0]
    step = next(group for group in result.calibration.groups if group.kind == "step")
    groups = [*result.calibration.groups, *(replace(step, name=f"step {n}") for n in range(4, 61))]
    calibration, risk = replace(result.calibration, groups=groups), [risk_test(0.7, name=SERIES)]
    page = render(replace(result, calibration=calibration, risk=risk))
    assert "<td>step 60</td>" in page
    assert f"red: {risk[0].steps[0].overall.exceptions:,} in 30,000" in page
    assert risk[0].worst[0].known_at in page
    assert "<script" not in page
    assert parse_time(result.worst.known_at) - parse_time(result.worst.origin) == MINUTE
    assert f"Made at {result.worst.known_at}" in page
