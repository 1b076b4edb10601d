"""The building blocks of the Temporal Fusion Transformer (Lim et al. 2021)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tickcast.config import TFTConfig, embedding_dim
from tickcast.errors import InputError
from tickcast.model.checks import Array, as_input

HIDDEN = 1e9  # taken off an attention score, it leaves a weight of exactly 0


class Inputs(nn.Module):
    """Standardizes the real columns and appends an embedding of each categorical one.

    No columns at all become one column of zeros, so that no later layer has a special case.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, columns: int, categories: tuple[int, ...]) -> None:
        super().__init__()
        self.columns, self.categories = columns, categories
        self.reals = columns - len(categories)
        self.widths = [1] * self.reals + [embedding_dim(size) for size in categories]
        self.width = max(1, sum(self.widths))
        self.register_buffer("mean", torch.zeros(self.reals))
        self.register_buffer("scale", torch.ones(self.reals))
        self.embeddings = nn.ModuleList(nn.Embedding(size, embedding_dim(size)) for size in categories)
        for table in self.embeddings.parameters():
            nn.init.normal_(table, std=0.3)

    def forward(self, x: Tensor) -> Tensor:
        if not self.columns:
            return x.new_zeros(*x.shape[:-1], 1)
        real = (x[..., : self.reals] - self.mean) / self.scale
        embedded = [table(x[..., self.reals + i].long()) for i, table in enumerate(self.embeddings)]
        return torch.cat([real, *embedded], -1) if embedded else real

    @torch.no_grad()
    def standardize(self, name: str, samples: Array) -> None:
        """Take each real column's mean and standard deviation from `samples[...,columns]`."""
        x = as_input(name, samples, self.mean)
        if x.shape[-1:] != (self.columns,) or 0 in x.shape[:-1]:
            raise InputError(f"{name} must hold rows of width {self.columns}, not shape {list(x.shape)}")
        if self.reals:
            deviation, mean = torch.std_mean(x.reshape(-1, self.columns)[:, : self.reals], 0, correction=0)
            self.mean.copy_(mean)
            # A constant column keeps its units: dividing by rounding noise would blow up later values.
            self.scale.copy_(deviation.where(deviation > 1e-6 * mean.abs(), 1.0))

    def by_variable(self, weights: Tensor) -> np.ndarray:
        """`weights[width]` by variable, summing to 1. An embedding counts once, however wide it is."""
        variable = np.repeat(np.arange(self.columns), self.widths)
        means = np.bincount(variable, weights.numpy()[: len(variable)]) / self.widths
        return means / means.sum() if self.columns else means


def dropout(x: Tensor, rate: float) -> Tensor:
    """`functional.dropout` with four choices to a random number, whose drawing is a CPU's main cost."""
    if x.device.type != "cpu":
        return functional.dropout(x, rate)
    words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(1 << 63), None)
    uniform = words.view(torch.int16)[: x.numel()].view(x.shape).float()
    return x * uniform.ge_((rate - 0.5) * (1 << 16)).mul_(1 / (1 - rate)).to(x.dtype)


class Gate(nn.Module):
    """Gate, add and normalize: LayerNorm(residual + a * sigmoid(b)), where [a, b] = Linear(x)."""

    def __init__(self, inputs: int, outputs: int, dropout_rate: float) -> None:
        super().__init__()
        self.dropout_rate = dropout_rate
        self.linear = nn.Linear(inputs, 2 * outputs)
        self.norm = nn.LayerNorm(outputs)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        if not self.training:
            return self.norm(residual + functional.glu(self.linear(x)))
        if self.dropout_rate:
            x = dropout(x, self.dropout_rate)
        # The same with a product for each half: in BF16, `glu` is several times slower on narrow halves.
        halves = zip(self.linear.weight.chunk(2), self.linear.bias.chunk(2), strict=True)
        a, b = (functional.linear(x, weight, bias) for weight, bias in halves)
        return self.norm(torch.addcmul(residual.to(a.dtype), a, b.sigmoid()))


class GatedResidual(nn.Module):
    """The gated residual network: Gate(ELU(Linear(x) + Linear(context)), x).

    The paper has one more Linear just before the gate's own. Two in a row are one, so it is left out.
    """

    def __init__(self, width: int, config: TFTConfig, *, context: bool = False) -> None:
        super().__init__()
        self.linear = nn.Linear(width, config.hidden_dim)
        self.context = nn.Linear(config.hidden_dim, config.hidden_dim, bias=False) if context else None
        self.gate = Gate(config.hidden_dim, width, config.dropout)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        hidden = self.linear(x)
        if self.context is not None:
            hidden += self.context(context)
        return self.gate(functional.elu(hidden), x)


class Selection(nn.Module):
    """Variable selection: x * softmax(GRN(x, context)) * width, over the embedded columns."""

    def __init__(self, columns: int, categories: tuple[int, ...], config: TFTConfig, *, context: bool):
        super().__init__()
        self.inputs = Inputs(columns, categories)
        self.width = self.inputs.width
        self.scores = GatedResidual(self.width, config, context=context)
        nn.init.constant_(self.scores.gate.norm.weight, 0.1)  # start near uniform

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The selected columns and their weights."""
        x = self.inputs(x)
        weights = self.scores(x, context).softmax(-1)
        return (x * weights).mul_(self.width), weights


class Attention(nn.Module):
    """Interpretable multi-head attention: heads have their own queries and keys, and share the values.

    The mean of the heads is `head_dim` wide. The gate that follows projects it back.
    """

    def __init__(self, config: TFTConfig) -> None:
        super().__init__()
        self.heads, self.head_dim = config.num_heads, config.head_dim
        self.query = nn.Linear(config.hidden_dim, self.heads * self.head_dim)
        self.key_value = nn.Linear(config.hidden_dim, (self.heads + 1) * self.head_dim)

    def forward(self, x: Tensor, memory: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """Attend from the decoder rows `x[B,O,H,D]` to encoder rows and, causally, to their own origin's.

        `memory[B,R,:]` is `key_value` of the encoder rows, which all origins share, and `visible[B,O,R]` is
        1 for those that an origin sees. Returns the result [B,O,H,head_dim], and the encoder rows' weights
        [B,O,H,R] summed over the heads.
        """
        (count, steps), rows = x.shape[1:3], memory.shape[1]
        split = [self.heads * self.head_dim, self.head_dim]
        past_keys, past_values = memory.split(split, -1)
        own_keys, own_values = self.key_value(x).split(split, -1)
        queries = self._by_head(self.query(x)).contiguous() * self.head_dim**-0.5  # [B,heads,O,H,head_dim]

        past = (queries.flatten(2, 3) @ self._by_head(past_keys).mT).unflatten(2, (count, steps))
        own = queries @ self._by_head(own_keys).mT
        scores = torch.cat([past, own], -1)
        scores += functional.pad((visible - 1).to(scores) * HIDDEN, (0, steps))[:, None, :, None]
        scores -= scores.new_full((steps, rows + steps), HIDDEN).triu(rows + 1)
        past, own = scores.softmax(-1).sum(1).split([rows, steps], -1)
        total = (past.flatten(1, 2) @ past_values).unflatten(1, (count, steps)) + own @ own_values
        return total / self.heads, past

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, self.head_dim)).movedim(-2, 1)


class QuantileHead(nn.Module):
    """Each target's quantiles in turn, then the extra outputs, which are plain linear ones.

    Quantiles cannot cross: they are the central level, plus softplus gaps outward from it.
    """

    def __init__(self, config: TFTConfig) -> None:
        super().__init__()
        self.center = config.center
        self.sizes = [config.num_quantiles] * config.num_targets + [config.num_extra_outputs]
        self.linear = nn.Linear(config.hidden_dim, config.num_outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(config.prediction_horizon, config.num_outputs))

    def forward(self, x: Tensor) -> Tensor:
        # Full precision even under autocast: BF16 cannot hold the small gaps between levels.
        with torch.autocast(x.device.type, enabled=False):
            return self.outputs(self.linear(x.to(self.bias.dtype)) + self.bias)

    def outputs(self, raw: Tensor) -> Tensor:
        """What the linear layer's results `raw[...,num_outputs]` stand for."""
        *targets, extras = raw.split(self.sizes, -1)
        return torch.cat([*(ordered(target, self.center) for target in targets), extras], -1)

    @torch.no_grad()
    def start_at(self, outputs: Tensor) -> None:
        """Make the result about `outputs[H,num_outputs]`, whatever the input."""
        *targets, extras = outputs.split(self.sizes, -1)
        self.bias.copy_(torch.cat([*(_unordered(target, self.center) for target in targets), extras], -1))
        self.linear.weight.copy_(0.01 * functional.normalize(self.linear.weight, dim=1))


def _unordered(quantiles: Tensor, center: int) -> Tensor:
    """The inverse of `ordered`."""
    gaps = quantiles.diff(dim=-1).clamp(min=1e-3)
    raw = gaps + torch.log(-torch.expm1(-gaps))  # the inverse of softplus
    return torch.cat([raw[..., :center], quantiles[..., center : center + 1], raw[..., center:]], -1)


def ordered(raw: Tensor, center: int) -> Tensor:
    """Level `center` is its raw value; each other level is softplus(raw) beyond its inner neighbour."""
    gaps = functional.softplus(raw)
    middle = raw[..., center : center + 1]
    below = middle - gaps[..., :center].flip(-1).cumsum(-1).flip(-1)
    above = middle + gaps[..., center + 1 :].cumsum(-1)
    return torch.cat([below, middle, above], -1)
