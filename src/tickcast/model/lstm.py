"""Stacked LSTMs that can also tell their state after every row, not only the last."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tickcast.config import TFTConfig


class Recurrence(NamedTuple):
    """What `StackedLSTM` returns."""

    output: Tensor  # [B,T,D] the last layer's hidden states
    hidden: Tensor  # [L,B,D] after the last row, or [L,B,T,D] after every row
    cell: Tensor  # as `hidden`
    forget: Tensor | None = None  # [L,B,T,D] forget gates before their sigmoid, with every row's state


class StackedLSTM(nn.Module):
    """`nn.LSTM` layers, kept apart so that each one's hidden states can be seen."""

    def __init__(self, inputs: int, config: TFTConfig) -> None:
        super().__init__()
        widths = [inputs] + [config.hidden_dim] * (config.num_layers - 1)
        self.layers = nn.ModuleList(nn.LSTM(width, config.hidden_dim, batch_first=True) for width in widths)

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> Recurrence:
        """Run over `x[B,T,:]` from the states `hidden` and `cell` [L,B,D]."""
        states = []
        for i, layer in enumerate(self.layers):
            x, state = layer(x, (hidden[i : i + 1], cell[i : i + 1]))
            states.append(state)
        return Recurrence(x, *map(torch.cat, zip(*states, strict=True)))

    def every_row(self, x: Tensor, hidden: Tensor, cell: Tensor) -> Recurrence:
        """As `forward`, with the states after every row.

        `nn.LSTM` returns only its last cell state. Given all its hidden states, the gates of all rows
        are two matrix products, and the cell states follow from them.
        """
        outputs, gates = [], []
        for i, layer in enumerate(self.layers):
            w_ih, w_hh, b_ih, b_hh = layer.parameters()
            y, _ = layer(x, (hidden[i : i + 1], cell[i : i + 1]))
            before = torch.cat([hidden[i, :, None], y[:, :-1]], 1)
            gates.append(functional.linear(x, w_ih, b_ih) + functional.linear(before, w_hh, b_hh))
            outputs.append(x := y)
        write, forget, candidate, _ = torch.stack(gates).float().chunk(4, -1)
        cells = []
        for keep, new in zip(
            forget.sigmoid().unbind(2), (write.sigmoid() * candidate.tanh()).unbind(2), strict=True
        ):
            cells.append(cell := torch.addcmul(new, keep, cell))
        return Recurrence(x, torch.stack(outputs), torch.stack(cells, 2), forget)
