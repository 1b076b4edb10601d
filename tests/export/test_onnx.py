import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import orjson
import pytest

import tickcast as tc
from tickcast.cli.app import main
from tickcast.export.network import Network
from tickcast.export.onnx import export_onnx

TINY = tc.TFTConfig(hidden_dim=8, lookback=4, num_historical_features=3)


@pytest.fixture
def saved(model, tmp_path):
    model.save(path := tmp_path / "es.safetensors")
    return path


def test_both_graphs_give_predicts_fp32_prices(model, bars, tmp_path):
    # A correction that matters, and whose shifts would cross if the graph did not sort.
    rng = np.random.default_rng(0)
    shift, temperature = (
        rng.normal(0, 0.2, model.correction.shift.shape),
        rng.uniform(0.7, 1.4, model.horizon),
    )
    correction = replace(model.correction, shift=shift, temperature=temperature)
    model = replace(model, pipeline=replace(model.pipeline, correction=correction))
    written = export_onnx(model, tmp_path / "es.onnx")
    assert (written.window.name, written.step.name) == ("es.onnx", "es.step.onnx")

    early = bars.filter(series="ES").head(150)  # in sample, so online calibration has not begun
    expected = model.predict(early, precision="fp32").select(r"^q0\..*$").to_numpy()
    features = model.features(early)["ES"]
    window, step = (onnxruntime.InferenceSession(path) for path in (written.window, written.step))
    inputs = {"static": features.static[None], "future": features.future[-1:]}
    (windowed,) = window.run(None, inputs | {"historical": features.historical[None]})
    state = {entry.name: np.zeros([1, *entry.shape[1:]], np.float32) for entry in step.get_inputs()[3:]}
    for row in features.historical:
        stepped, *after = step.run(None, inputs | {"historical": row[None]} | state)
        state = dict(zip(state, after, strict=True))
    for quantiles in (windowed, stepped):
        assert (np.diff(quantiles) >= 0).all()
        np.testing.assert_allclose(features[-1:].to_units(quantiles)[0], expected, atol=1e-3)

    facts = orjson.loads(window.get_modelmeta().custom_metadata_map["tickcast"])
    assert facts["config"]["levels"] == list(model.levels)
    assert facts["inputs"]["historical"] == list(model.input_names.historical)


def test_a_bare_network_exports_and_keeps_its_mode(tmp_path):
    network = tc.TemporalFusionTransformer(TINY).train()
    assert export_onnx(network, tmp_path / "own.onnx").error < 1e-5
    assert network.training


def test_a_graph_that_fails_parity_is_not_written(tmp_path, monkeypatch):
    head = Network.head
    monkeypatch.setattr(Network, "head", lambda self, x: head(self, x) * 1.01)
    with pytest.raises(tc.ModelError, match=r"differs from PyTorch by 1\.00%"):
        export_onnx(tc.TemporalFusionTransformer(TINY), tmp_path / "own.onnx")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(tc.ConfigError, match="onnx extra"):
        export_onnx(model, tmp_path / "es.onnx")


def test_onnx_runtime_is_never_imported_with_its_telemetry_on(saved):
    # The hook stops the import itself, so a failure here reports nothing either.
    program = """
import os, sys
def hook(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        os._exit(42 if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else 1)
sys.addaudithook(hook)
from tickcast.cli.app import main
main()
"""
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", program, "export", saved, "--format", "onnx", "-o", saved.with_name("x")]
    assert subprocess.run(command, env=env).returncode == 42


def export(model, form, out):
    with pytest.raises(SystemExit) as stop:
        main(["export", str(model), "--format", form, "-o", str(out)])
    return stop.value.code


def test_the_command_writes_onnx(saved, capsys):
    assert export(saved, "onnx", saved.with_name("es.onnx")) == 0
    assert saved.with_name("es.step.onnx").exists()
    assert "matches PyTorch" in capsys.readouterr().out


def test_an_int8_file_serves_the_same_bits_and_cannot_export(model, bars, saved, capsys):
    assert export(saved, "int8", small := saved.with_name("small.safetensors")) == 0
    assert tc.load(small).predict(bars).equals(model.predict(bars))
    assert export(small, "onnx", saved.with_name("es.onnx")) == 1
    assert "serving-only" in capsys.readouterr().err


@pytest.mark.parametrize("features", ["compact", "wide"])
def test_an_int8_file_is_70_percent_below_the_fp32_weights_at_hidden_128(bars, tmp_path, features):
    options = {"hidden": 128, "features": features, "max_steps": 1, "batch_size": 2, "progress": False}
    model = tc.fit(bars, until="2025-01-09", **options)
    model.save(path := tmp_path / "small.safetensors", fp32=False)
    assert path.stat().st_size < 0.3 * sum(weight.nbytes for weight in model.weights.values())


@pytest.mark.parametrize("form", ["onnx", "int8"])
def test_the_model_itself_is_never_overwritten(saved, form, capsys):
    before = saved.read_bytes()
    assert export(saved, form, saved) == 1
    assert "one of the inputs" in capsys.readouterr().err
    assert saved.read_bytes() == before
