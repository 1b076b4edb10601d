"""The TFTs of pytorch-forecasting and neuralforecast, at the reference sizes.

They are other networks, with a residual network for every variable, so their outputs are not compared.
They get their tensors directly, without the time that their own data loaders would add.
"""

import contextlib
import time
from collections.abc import Iterator

import numpy as np
import torch
from neuralforecast.losses.pytorch import MQLoss
from neuralforecast.models import TFT
from pytorch_forecasting import QuantileLoss, TemporalFusionTransformer

import tickcast as tc
from benchmarks.speed.entries import REFERENCE, network, window_shapes
from benchmarks.speed.race import OURS, Call, Entry, alternate, race, summarize, vary
from benchmarks.speed.results import Race
from benchmarks.speed.runtimes import BF16, torch_peers, use_threads
from tickcast.training.loop import train
from tickcast.training.segments import Examples, Segments

C = REFERENCE
STATIC = [f"s{i}" for i in range(C.num_static_features)]
KNOWN = [f"k{i}" for i in range(C.num_known_features)]
# Both libraries also feed the known inputs' past to the encoder, so those count among its 210.
OBSERVED = [f"o{i}" for i in range(C.num_historical_features - C.num_known_features)]
PEER_BATCH = 32
STEPS = 8  # of ours in one call, which also pays for setting the run up


class PytorchForecasting(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tft = TemporalFusionTransformer(
            hidden_size=C.hidden_dim,
            lstm_layers=C.num_layers,
            attention_head_size=C.num_heads,
            output_size=C.num_quantiles,
            loss=QuantileLoss(list(C.levels)),
            max_encoder_length=C.lookback,
            static_reals=STATIC,
            time_varying_reals_encoder=OBSERVED + KNOWN,
            time_varying_reals_decoder=KNOWN,
            x_reals=STATIC + OBSERVED + KNOWN,
            output_transformer=lambda output: output["prediction"],
        )

    def forward(self, static: torch.Tensor, historical: torch.Tensor, future: torch.Tensor) -> torch.Tensor:
        batch = {"target_scale": None}
        ahead = torch.nn.functional.pad(future, (len(OBSERVED), 0))
        for side, x in (("encoder", historical), ("decoder", ahead)):
            size, rows, _ = x.shape
            batch[f"{side}_cont"] = torch.cat([static[:, None].expand(-1, rows, -1), x], -1)
            batch[f"{side}_cat"] = torch.zeros(size, rows, 0, dtype=torch.long)
            batch[f"{side}_lengths"] = torch.full((size,), rows)
        return self.tft(batch).prediction


class NeuralForecast(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tft = TFT(
            h=C.prediction_horizon,
            input_size=C.lookback,
            stat_exog_list=STATIC,
            hist_exog_list=OBSERVED[1:],  # the first is the target
            futr_exog_list=KNOWN,
            hidden_size=C.hidden_dim,
            n_head=C.num_heads,
            n_rnn_layers=C.num_layers,
            loss=MQLoss(quantiles=list(C.levels)),
        )

    def forward(self, static: torch.Tensor, historical: torch.Tensor, future: torch.Tensor) -> torch.Tensor:
        target, observed, known = historical.split([1, len(OBSERVED) - 1, len(KNOWN)], -1)
        ahead = torch.cat([known, future], 1)
        return self.tft(
            {"insample_y": target, "hist_exog": observed, "futr_exog": ahead, "stat_exog": static}
        )


def libraries(_: object) -> Iterator[Race]:
    """A cold window in the other TFT libraries."""
    use_threads(1)
    inputs = vary(*window_shapes(C, 1))
    ours = network(C).quantize().forward
    for name, module in (("pytorch-forecasting", PytorchForecasting()), ("neuralforecast", NeuralForecast())):
        peers = torch_peers(module.eval(), lambda m: m)
        for call in peers.values():
            if not np.isfinite(result := call(*inputs[0])).all() or result.shape != ours(*inputs[0]).shape:
                raise RuntimeError(f"{name} gave no forecast of the right shape")
        calls = {OURS: ours} | {label.replace("PyTorch", name): call for label, call in peers.items()}
        yield race(f"TFT, cold window, against {name}", Entry(calls, inputs, None), seconds=1)


def training(_: object) -> Iterator[Race]:
    """Forward, backward, clipping and AdamW, per origin that the loss covers."""
    use_threads(1)
    rows, steps = 20_000, C.prediction_horizon
    widths = (1, len(STATIC)), (rows, C.num_historical_features), (rows, steps, len(KNOWN)), (rows, steps)
    static, *arrays = vary(*widths)[0]
    examples = Examples(static, np.array([0, rows]), *arrays, np.ones(rows, np.float32))
    options = tc.FitOptions(max_steps=STEPS, device="cpu", progress=False)

    def ours(*_: np.ndarray) -> None:
        train(network(C), examples, lambda _: 0.0, options, started=time.monotonic())

    peers = {"pytorch-forecasting FP32": _training_step(bf16=False)}
    if BF16:
        peers["pytorch-forecasting BF16"] = _training_step(bf16=True)
    inputs = vary(*window_shapes(C, PEER_BATCH), (PEER_BATCH, steps))
    spent = alternate({OURS: ours} | peers, inputs, seconds=0, threads=1, rounds=4)
    origins = STEPS * options.batch_size * Segments(examples, C).count
    # The first round pays for allocations and kernel selection.
    timings = {name: summarize(spent[name][1:], PEER_BATCH) for name in peers}
    yield Race("TFT, training, per origin", summarize(spent[OURS][1:], origins), timings, {})


def _training_step(*, bf16: bool) -> Call:
    module = PytorchForecasting().train()
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)

    def step(*arrays: np.ndarray) -> None:
        *inputs, targets = map(torch.from_numpy, arrays)
        with torch.autocast("cpu") if bf16 else contextlib.nullcontext():
            forecasts = module(*inputs)
        optimizer.zero_grad()
        module.tft.loss.loss(forecasts.float(), targets).mean().backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0, error_if_nonfinite=True)
        optimizer.step()

    return step
