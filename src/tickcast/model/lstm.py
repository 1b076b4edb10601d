"""Stacked LSTMs that can also tell their state after every row, not only the last."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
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
            x, state = layer(x, _layer_state(i, hidden, cell))
            states.append(state)
        return Recurrence(x, *map(torch.cat, zip(*states, strict=True)))

    def every_row(self, x: Tensor, hidden: Tensor, cell: Tensor) -> Recurrence:
        """As `forward`, with the states after every row.

        `nn.LSTM` returns only its last cell state. Given all its hidden states, the gates of all rows
        are plain matrix products, and the cell states follow from them.
        """
        outputs, forgets, writes = [], [], []
        for i, layer in enumerate(self.layers):
            y, _ = layer(x, _layer_state(i, hidden, cell))
            seen = torch.cat([x.to(y.dtype), torch.cat([hidden[i, :, None].to(y.dtype), y[:, :-1]], 1)], -1)
            w_ih, w_hh, b_ih, b_hh = layer.parameters()
            # One product per gate keeps each result contiguous, and the output gate is not needed.
            gates = zip(torch.cat([w_ih, w_hh], 1).chunk(4)[:3], (b_ih + b_hh).chunk(4)[:3], strict=True)
            write, forget, candidate = (functional.linear(seen, w, b).to(cell.dtype) for w, b in gates)
            forgets.append(forget)
            writes.append(write.sigmoid() * candidate.tanh())
            outputs.append(x := y)
        forget = torch.stack(forgets)
        cells = _Scan.apply(forget.sigmoid(), torch.stack(writes), cell)
        return Recurrence(x, torch.stack(outputs), cells, forget)


def _layer_state(index: int, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    # cuDNN refuses a state that is not contiguous, such as the last row of an earlier chunk.
    return hidden[index : index + 1].contiguous(), cell[index : index + 1].contiguous()


class _Scan(torch.autograd.Function):
    """c[t] = keep[t] * c[t-1] + write[t] along axis 2, as one node of the graph in place of one per row."""

    @staticmethod
    def forward(ctx: Any, keep: Tensor, write: Tensor, first: Tensor) -> Tensor:
        cells, cell = write.clone(), first
        for row, kept in zip(cells.unbind(2), keep.unbind(2), strict=True):
            cell = row.addcmul_(kept, cell)
        ctx.save_for_backward(keep, cells, first)
        return cells

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        keep, cells, first = ctx.saved_tensors
        total = gradient.clone()
        rows, keeps = total.unbind(2), keep.unbind(2)
        for t in range(len(rows) - 1, 0, -1):
            rows[t - 1].addcmul_(keeps[t], rows[t])
        before = torch.cat([first[:, :, None], cells[:, :, :-1]], 2)
        return total * before, total, rows[0] * keeps[0]
