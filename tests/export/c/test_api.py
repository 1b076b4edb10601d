"""The library against Python, through the header's own declarations."""

import ctypes
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from math import inf, nan

import numpy as np
import polars as pl
import pytest

import tickcast as tc
from support.clib import bar_table
from tickcast.errors import ModelError
from tickcast.export.c.folder import export_c
from tickcast.export.c.layout import Header, checksum
from tickcast.export.c.state import dump_state, load_state

PRICES = ("open", "high", "low", "close")
ROLL, SPIKE, JUMP = 900, 1500, 2000


@pytest.fixture(scope="module")
def rough(bars):
    """ES across a weekend and two nights, with a roll, a bad print and a real jump."""
    frame, row = bars.filter(series="ES").filter(pl.col("time").dt.day() >= 17).head(3000), pl.int_range(3000)
    factor = pl.when(row == SPIKE).then(1.5).when(row >= JUMP).then(1.125).otherwise(1.0)
    return frame.with_columns(
        (pl.col(PRICES) + 40 * (row >= ROLL)) * factor,
        contract=pl.when(row >= ROLL).then(pl.lit("ESM5")).otherwise("contract"),
    )


def pushed(stream, frame):
    rows = frame.select("series", pl.col("time").cast(int), *PRICES, "volume", "contract").rows()
    return np.array([stream.push(*row).ravel() for row in rows])


def test_the_bits_are_those_of_predict(library, model, rough):
    stream = library.stream()
    status, out = library.run(stream, bar_table(rough).rows())
    table, warm_up = model.predict(rough, since=rough["time"][0]), model.config.lookback - 1
    assert (status[:warm_up] == 1).all() and np.isnan(out[:warm_up]).all()
    np.testing.assert_array_equal(out[warm_up:].ravel(), table.select("^q0.*$").to_numpy().ravel())
    np.testing.assert_array_equal(status[warm_up:], 2 * table.filter(step=1)["suspect"].to_numpy())
    assert status[SPIKE] == status[JUMP] == library.SUSPECT

    times = np.zeros(model.horizon, np.int64)
    assert library.step_times(stream, times.ctypes.data) == 0
    np.testing.assert_array_equal(times, table["time"].tail(model.horizon).cast(int))
    assert library.last_time(stream, times.ctypes.data) == 0 and times[0] == rough["time"].cast(int)[-1]


def test_releases_widen_the_same_bands(library, model, bars):
    day = bars.filter(pl.col("time").dt.day() == 15, series="ES")  # of the CPI
    out = library.run(library.stream(), bar_table(day).rows())[1][100:].ravel()
    with_them, without = (
        own.predict(day, since=day["time"][100]).select("^q0.*$").to_numpy().ravel()
        for own in (model, model.with_events("none"))
    )
    np.testing.assert_array_equal(out, with_them)
    assert (out != without).any()


def test_it_describes_its_model(library, model):
    stream = library.stream()
    shape = library.num_targets(stream), library.num_steps(stream), library.num_levels(stream)
    assert shape == (1, model.horizon, len(model.levels)) and library.out_size(stream) == np.prod(shape)
    assert tuple((ctypes.c_double * shape[2]).from_address(library.levels(stream))) == model.levels
    assert [library.target(stream, k) for k in (-1, 0, 1)] == [None, b"price", None]
    assert library.step_times(stream, np.zeros(shape[1], np.int64).ctypes.data) == library.NOT_READY
    assert b"below the low" in library.status_text(library.INVERTED) and library.status_text(77)


def test_absorbed_and_rejected_rows_leave_later_forecasts_alone(library, rough):
    rows, stream = bar_table(rough).rows()[: SPIKE + 2], library.stream()
    expected = library.run(library.stream(), rows)[1][-1]
    for row in rows[:-1]:
        assert library.push(stream, *row, None) >= 0 and not library.refuted(stream)
    time, *bar, _ = rows[-1]
    bad = {
        library.NOT_FINITE: [(time, nan, *bar[1:]), (time, *bar[:3], inf, 1)],
        library.NOT_POSITIVE: [(time, 1, 1, 0, 1, 1)],
        library.BAD_SIZE: [(time, *bar[:4], inf), (time, *bar[:4], -1)],
        library.BAD_TIME: [(2**63 - 1, *bar), (-(2**63), *bar)],
        library.LATE: [rows[0][:-1]],
    }
    for code, cases in bad.items():
        status, out = library.run(stream, [(*case, 0) for case in cases])
        assert (status == code).all() and np.isnan(out).all()
    assert library.push_tick(stream, time, 1, 2, 1, 1, nan, 0, 0, 0, None) == library.WRONG_KIND
    status, out = library.run(stream, rows[-1:])
    assert status[0] == 0 and library.refuted(stream) == 1
    np.testing.assert_array_equal(out[0], expected)


def test_null_pointers_are_refused(library):
    for name, function in library.functions.items():
        result = function(*(None if kind is ctypes.c_char_p else 0 for kind in function.argtypes))
        if not name.endswith(("_status", "_text")):
            assert result == library.NULL_POINTER if function.restype is ctypes.c_int else not result, name
    assert not library.open(bytes(library.folder), None) and library.open_status() == library.NULL_POINTER
    stream = library.stream()
    results = library.save(stream, None, 1 << 30), library.load(stream, None, 1 << 30)
    assert {*results, library.step_times(stream, None)} == {library.NULL_POINTER}


def test_streams_of_two_models_are_independent_across_threads(library, bars, rough, tmp_path):
    options = {"hidden": 8, "horizon": ["5m", "close"], "max_steps": 1, "calendar": "none", "progress": False}
    other = tc.fit(bars.filter(series="ES").head(6000), target=["high", "volume"], **options)
    export_c(other, tmp_path)
    rows, folders = bar_table(rough).rows(), [library.folder, tmp_path] * 3
    streams = [library.stream("ES", folder) for folder in folders]
    with ThreadPoolExecutor(len(streams)) as pool:
        results = [out for _, out in pool.map(lambda stream: library.run(stream, rows), streams)]
    for stream in streams:
        library.close(stream)
    for k, out in enumerate(results):
        np.testing.assert_array_equal(out, results[k % 2])
    np.testing.assert_array_equal(results[1][500:], pushed(other.stream(rough[:500]), rough[500:]))


def test_state_goes_between_python_and_c_even_while_a_row_is_held(library, model, rough):
    rows, python, cut = bar_table(rough).rows(), model.stream(rough[: SPIKE + 1]), SPIKE + 1
    saved, stream = dump_state(model, python, "ES"), library.stream()
    assert library.load(stream, saved, len(saved)) == 0 and library.saved(stream) == saved
    expected = pushed(python, rough[cut:])
    np.testing.assert_array_equal(library.run(stream, rows[cut : JUMP + 1])[1], expected[: JUMP + 1 - cut])
    load_state(model, back := model.stream(), "ES", library.saved(stream), "ESM5")
    np.testing.assert_array_equal(pushed(back, rough[JUMP + 1 :]), expected[JUMP + 1 - cut :])


def test_a_bad_state_changes_nothing(library, model, rough):
    library.run(stream := library.stream(), bar_table(rough).rows()[:100])
    saved, foreign = library.saved(stream), library.saved(library.stream("NQ"))
    flipped = saved[:500] + bytes([saved[500] ^ 1]) + saved[501:]
    for bad in (flipped, saved[:-1], b"", foreign):
        code = library.FOREIGN_STATE if bad is foreign else library.DAMAGED_STATE
        assert library.load(stream, bad, len(bad)) == code
        with pytest.raises(ModelError, match=library.status_text(code).decode()):
            load_state(model, model.stream(), "ES", bad)
    assert library.saved(stream) == saved
    assert library.save(stream, ctypes.create_string_buffer(8), 8) == library.SHORT_BUFFER


def test_open_names_what_is_wrong(library, tmp_path):
    def status(series=b"ES"):
        assert not library.open(bytes(tmp_path), series)
        return library.open_status()

    assert status() == library.UNREADABLE
    data = shutil.copy(library.folder / "tickcast.dat", tmp_path / "tickcast.dat")
    assert status(b"CL") == status(b"") == library.UNKNOWN_SERIES
    sound, words = data.read_bytes(), np.fromfile(data, np.int64)
    kept = library.stream(folder=tmp_path)  # its copy in memory must not hide the damage
    for content in (b"", sound[:40], sound[:-8], sound[:-1], sound + bytes(8)):
        data.write_bytes(content)
        assert status() == library.DAMAGED
    library.close(kept)
    for place in (0, 1, 2, 3, 4, 5, len(words) // 2, len(words) - 1):
        (words ^ (np.arange(len(words)) == place)).tofile(data)
        assert status() == library.DAMAGED
    words[list(Header._fields).index("build")] += 1
    words[0] = checksum(words[1:])
    words.tofile(data)
    assert status() == library.MISMATCHED


def test_it_needs_only_libc_and_libm_and_exports_only_its_header(library):
    def lines(*command):
        return subprocess.check_output([*command, library.folder / "libtickcast.so"], text=True).splitlines()

    needed = {line.split("[")[1].rstrip("]") for line in lines("readelf", "-d") if "NEEDED" in line}
    assert needed == {"libc.so.6", "libm.so.6"}
    assert {line.split()[-1] for line in lines("nm", "-D") if " T " in line} == library.functions.keys()
