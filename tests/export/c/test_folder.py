"""The command, other CPUs, and the C++ example."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.clib import Library, bar_table
from support.market import generate
from tickcast.cli.app import main
from tickcast.errors import ConfigError, TickcastWarning
from tickcast.export.c.data import model_data
from tickcast.export.c.folder import export_c
from tickcast.export.c.levels import LEVELS, own_level
from tickcast.export.c.linker import Entries

EXAMPLE = Path(__file__).parents[3] / "examples" / "c" / "bands.cpp"
VALGRIND = ["valgrind", "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=all"]
needs_valgrind = pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind is not installed")


def export(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(["export", *map(str, arguments)])
    return exit.value.code


@pytest.fixture(scope="module")
def bands(library, tmp_path_factory):
    """Runs the example on a folder's own library."""
    program, strict = (
        tmp_path_factory.mktemp("example") / "bands",
        ["-Wall", "-Wextra", "-pedantic", "-Werror"],
    )
    subprocess.run(["cc", "-std=c99", *strict, "-fsyntax-only", library.folder / "tickcast.h"], check=True)
    subprocess.run(
        ["c++", *strict, EXAMPLE, "-I", library.folder, "-L", library.folder, "-ltickcast", "-o", program],
        check=True,
    )

    def run(folder, frame, *arguments, under=()):
        command = ["env", f"LD_LIBRARY_PATH={folder}", *under, program, folder, "ES", *arguments]
        rows = bar_table(frame).write_csv(include_header=False)
        return subprocess.run(command, input=rows, capture_output=True, text=True)

    return run


def printed(done):
    assert done.returncode == 0, done.stderr
    return np.array([line.split()[1:4] for line in done.stdout.splitlines()], float)


def test_the_example_prints_what_predict_gives_across_a_restart(library, bands, model, bars, tmp_path):
    frame = bars.filter(series="ES").head(300)
    lines = [bands(library.folder, part, tmp_path / "state").stdout for part in (frame[:200], frame[200:])]
    table = model.predict(frame, since=frame["time"][0]).filter(step=model.horizon)
    names = [f"q{model.levels[k]}" for k in (0, len(model.levels) // 2, -1)]
    rows = table.select(pl.col("time").cast(int), *names).rows()
    assert "".join(lines).splitlines() == ["{} {:.2f} {:.2f} {:.2f}".format(*row) for row in rows]


def test_streams_open_warm_from_a_history_and_any_series_is_served(library, model, bars, tmp_path):
    model.save(path := tmp_path / "model.safetensors")
    strangers = generate(end="2025-01-08", series=("RTY", "YM"))
    rty, ym = (strangers.filter(series=name) for name in ("RTY", "YM"))
    history = pl.concat([bars.filter(series="ES")[:400], rty[:400]])
    history.write_parquet(file := tmp_path / "history.parquet")
    assert export(path, "--format", "c", "-o", tmp_path / "c", "--any-series", "--history", file) == 0
    own, model = Library(tmp_path / "c"), tc.load(path, any_series=True)
    for name, frame, start in (("ES", bars.filter(series="ES"), 400), ("RTY", rty, 400), ("YM", ym, 0)):
        out = own.run(own.stream(name), bar_table(frame[start:450]).rows())[1]
        with pytest.warns(TickcastWarning) if name != "ES" else np.errstate():
            table = model.predict(frame[:450], since=frame["time"][400])
        np.testing.assert_array_equal(out[-50:].ravel(), table.select("^q0.*$").to_numpy().ravel())


@needs_valgrind
def test_valgrind_finds_no_fault_and_no_push_allocates(library, bands, model, bars, tmp_path):
    if not LEVELS["x86-64-v3"].features <= own_level().features:
        pytest.skip("this CPU lacks AVX2")
    frame, folder, state = bars.filter(series="ES").head(400), tmp_path / "c", tmp_path / "state"
    export_c(model, folder, cpu="x86-64-v3")  # valgrind has no AVX-512
    bands(library.folder, frame[:100], state)
    short, long = (bands(folder, part, state, under=VALGRIND) for part in (frame[100:110], frame[110:]))
    native = printed(bands(library.folder, frame))[-300:]
    error = np.abs(np.concatenate([printed(short), printed(long)]) - native)
    assert (error <= 0.02 * np.ptp(native, axis=1, keepdims=True) + 0.01).all()
    assert len({re.search(r"heap usage: ([\d,]+) allocs", done.stderr)[1] for done in (short, long)}) == 1
    if own_level().name.endswith("vnni"):
        assert not library.open(bytes(folder), b"ES") and library.open_status() == library.MISMATCHED


@needs_valgrind
def test_a_cpu_that_lacks_the_instructions_gets_an_error(library, bands, bars):
    if own_level().features <= LEVELS["x86-64-v3"].features:
        pytest.skip("valgrind's CPU has all of this one's instructions")
    done = bands(library.folder, bars.head(1), under=VALGRIND)
    assert done.returncode == 1 and "this CPU lacks the library's instructions" in done.stderr


def test_preparing_the_data_runs_no_compiled_code_so_any_cpu_can_export_for_any_other(library, model):
    called = set()
    sys.setprofile(lambda _, event, function: event == "c_call" and called.add(function.__module__))
    try:
        data = model_data(model, {}, Entries())
    finally:
        sys.setprofile(None)
    assert "numpy" in called and not [name for name in called if name and name.startswith("tickcast")]
    assert data == (library.folder / "tickcast.dat").read_bytes()


def test_what_cannot_be_exported_is_refused_by_name(library, model, bars, tmp_path, monkeypatch):
    options = {"hidden": 8, "max_steps": 1, "progress": False}
    frame = bars.filter(series="ES").head(6000).with_columns(flow=pl.col("volume").sqrt())
    with pytest.raises(ConfigError, match="input columns: flow"):
        export_c(tc.fit(frame, observed=["flow"], calendar="none", **options), tmp_path / "c")
    with pytest.raises(ConfigError, match=r"this one is of .*panel"):
        export_c(tc.fit(frame.select("series", "time", "flow"), target="flow", **options), tmp_path / "c")
    with pytest.raises(ConfigError, match="--cpu must be one of"):
        export_c(model, tmp_path / "c", cpu="z80")
    with pytest.raises(ConfigError, match="not a folder"):
        export_c(model, library.folder / "tickcast.h")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="needs a linker"):
        export_c(model, tmp_path / "c")
    assert not list(tmp_path.iterdir())


def test_options_for_c_are_not_ignored_by_other_formats(tmp_path, capsys):
    assert export("model", "--format", "int8", "-o", tmp_path / "x", "--cpu", "avx2") == 1
    assert "go with --format c" in capsys.readouterr().err
