"""Model files come from anywhere: a bad one gets a clear error, never a crash or a wrong forecast."""

import contextlib
import copy
import pickle
import struct
import zipfile

import numpy as np
import orjson
import polars as pl
import pytest
from safetensors.numpy import save_file

import tickcast as tc
from support.market import generate
from tickcast import files
from tickcast.cli.app import main

JUNK = (None, True, -1, 0, 3, 2**31, 2**63 - 1, 0.5, -1e300, "", "junk", [], [[]], [2**40], {}, {"a": 1})


def panel():
    rng, rows = np.random.default_rng(0), 300
    days = pl.Series("time", np.datetime64("2024-01-01", "ms") + np.arange(rows) * 86_400_000)
    columns = {"time": days, "promo": rng.random(rows), "weather": rng.choice(["sun", "rain"], rows)}
    return pl.concat(
        pl.DataFrame({"shop": shop, "town": shop * 2, "sales": rng.gamma(9, 2, rows), **columns})
        for shop in "ab"
    )


@pytest.fixture(scope="module", params=["market", "panel"])
def subject(request, model, tmp_path_factory):
    """A valid model's metadata and tensors, and a function that forecasts with such a model."""
    if request.param == "market":
        data, options = generate("2025-01-17", "2025-01-21").group_by("series").tail(200), {}
    else:
        roles = {"series": "shop", "static": "town", "known": "promo", "observed": "weather"}
        sizes = {"hidden": 8, "lookback": 10, "horizon": 3, "max_steps": 2, "progress": False}
        model = tc.fit(whole := panel(), target="sales", **roles, **sizes)
        data, options = whole.group_by("shop").head(40), {"future": whole.select("shop", "time", "promo")}
    model.save(path := tmp_path_factory.mktemp("model") / "valid.safetensors", fp32=False)
    return *files.load_tensors(path, "model"), lambda loaded: loaded.predict(data, **options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def whole(model, path):
    model.save(path)
    return path.read_bytes()


def assert_refused(path, message=None):
    with pytest.raises(tc.ModelError, match=message):
        tc.load(path)


def assert_refused_or_sound(path, meta, tensors, predict, change):
    """A file with a valid checksum may be another model. Then its forecasts are finite and in order."""
    files.save_tensors(path, "model", meta, tensors)
    try:
        with contextlib.suppress(tc.TickcastError):
            quantiles = predict(tc.load(path)).select(r"^q0\..*$").to_numpy()
            assert np.isfinite(quantiles).all()
            assert (np.diff(quantiles) >= 0).all()
    except Exception as error:
        error.add_note(f"with {change}")
        raise


def places(value, trail=()):
    """The trail of keys to every part of some JSON, but only the ends of a list."""
    keys = (
        value if isinstance(value, dict) else {0, len(value) - 1} if isinstance(value, list) and value else ()
    )
    for key in keys:
        yield (*trail, key)
        yield from places(value[key], (*trail, key))


def sample(tensors):
    """Every tensor but the network's, and one of each kind of those: its layers are all checked alike."""
    kinds = {name.rpartition(".")[2] if name.startswith("int8/") else name: name for name in sorted(tensors)}
    return [(name, tensors[name]) for name in kinds.values()]


def test_a_truncated_file_is_refused(whole, path):
    cuts = np.random.default_rng(0).integers(len(whole), size=100)
    for cut in (*range(12), *cuts, len(whole) - 1):
        path.write_bytes(whole[:cut])
        assert_refused(path, "truncated")


def test_a_flipped_bit_is_refused(whole, path):
    rng, (header,) = np.random.default_rng(0), struct.unpack_from("<Q", whole)
    for byte in (*range(8), *rng.integers(8, 8 + header, 400), *rng.integers(8 + header, len(whole), 100)):
        damaged = bytearray(whole)
        damaged[byte] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        if whole[byte : byte + 1] != b"e" or not whole[byte - 1 : byte].isdigit():  # 1E-5 is still 1e-5
            assert_refused(path)


def test_an_oversized_file_is_refused(whole, path):
    path.write_bytes(whole + bytes(8))
    assert_refused(path)
    with path.open("ab") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)  # sparse, so it takes no room
    assert_refused(path, "limit")


@pytest.mark.parametrize(
    "entry",
    [
        {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]},
        {"dtype": "F32", "shape": [2**62, 2**62], "data_offsets": [0, 8]},
        {"dtype": "F32", "shape": [2] + [1] * 100, "data_offsets": [0, 8]},
        {"dtype": "F32", "shape": [2], "data_offsets": [8, 0]},
        {"dtype": "BF16", "shape": [4], "data_offsets": [0, 8]},
        {"dtype": "F8_E4M3", "shape": [8], "data_offsets": [0, 8]},
    ],
)
def test_a_header_that_numpy_cannot_honour_is_refused(entry, path):
    ours = orjson.dumps({"kind": "model", "version": files.FORMAT_VERSION, "meta": {}}).decode()
    header = orjson.dumps({"__metadata__": {"tickcast": ours}, "weight": entry})
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(8))
    assert_refused(path)


def test_foreign_files_are_refused(path, bars):
    assert_refused(path, "no model file")
    assert_refused(path.parent, "no model file")
    for content in (b"", b"time,close\n1,2\n", pickle.dumps({"a": 1}), np.random.default_rng(0).bytes(5000)):
        path.write_bytes(content)
        assert_refused(path, "not a tickcast model")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", "as torch.save writes")
    assert_refused(path, "not a tickcast model")
    bars.head().write_parquet(path)
    assert_refused(path, "not a tickcast model")
    for metadata in (
        None,
        {"format": "pt"},
        {"tickcast": "[1]"},
        {"tickcast": "{"},
        {"tickcast": "[" * 9999},
    ):
        save_file({"weight": np.zeros(3)}, path, metadata)
        assert_refused(path, "not a tickcast model")
    files.save_tensors(path, "snapshot", {}, {})
    assert_refused(path, "snapshot file, not a model")


def test_a_newer_format_asks_for_an_upgrade(model, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT_VERSION", files.FORMAT_VERSION + 1)
        model.save(path)
    assert_refused(path, "upgrade tickcast")


def test_the_command_line_gives_one_message(whole, path, capsys):
    path.write_bytes(whole[:-1])
    with pytest.raises(SystemExit, match="1"):
        main(["inspect", str(path)])
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {path} is truncated")


def test_tensors_are_checked_for_presence_shape_type_and_nan(subject, path):
    meta, tensors, _ = subject
    for name, array in sample(tensors):
        wrong = [array[None], array.astype(np.uint64), np.stack([array, array], -1)]
        if array.dtype.kind == "f" and array.size:
            wrong.append(np.full_like(array, np.nan))
        if array.ndim and array.shape[-1]:
            wrong.append(array[..., 1:])
        others = {other: value for other, value in tensors.items() if other != name}
        for changed in (others, *(others | {name: value} for value in wrong)):
            files.save_tensors(path, "model", meta, changed)
            assert_refused(path, "not a valid model")


@pytest.mark.filterwarnings("ignore")
def test_extreme_tensor_values_are_refused_or_harmless(subject, path):
    meta, tensors, predict = subject
    rng = np.random.default_rng(0)
    for name, array in sample(tensors):
        limits = np.finfo(array.dtype) if array.dtype.kind == "f" else np.iinfo(array.dtype)
        for value in (limits.min, 0, limits.max):
            changed = np.where(rng.random(array.shape) < 0.7, array.dtype.type(value), array)
            assert_refused_or_sound(path, meta, tensors | {name: changed}, predict, f"{value} in {name}")


@pytest.mark.filterwarnings("ignore")
def test_junk_metadata_is_refused_or_harmless(subject, path):
    meta, tensors, predict = subject
    rng = np.random.default_rng(0)
    for *parents, key in places(meta):
        if len(parents) > 1 and parents[0] == "training":  # a record that no forecast reads
            continue
        for choice in rng.choice(len(JUNK), 3, replace=False):
            holder = changed = copy.deepcopy(meta)
            for parent in parents:
                holder = holder[parent]
            holder[key] = JUNK[choice]
            assert_refused_or_sound(path, changed, tensors, predict, f"{JUNK[choice]!r} at {[*parents, key]}")


def test_wrong_fp32_weights_are_refused_before_use(model, path):
    model.save(path)
    meta, tensors = files.load_tensors(path, "model")
    name = next(name for name in tensors if name.startswith("fp32/") and tensors[name].ndim == 2)
    for wrong in (tensors[name][1:], tensors[name] * np.nan, tensors[name].astype(np.int8)):
        files.save_tensors(path, "model", meta, tensors | {name: wrong})
        with pytest.raises(tc.ModelError, match=name.removeprefix("fp32/")):
            tc.load(path).fp32()
