"""A two-way LSTM that is exact under padding."""

from typing import Any

import torch
from torch import Tensor, nn

from seqexp.models.backbone import Backbone, State
from seqexp.models.dropout import Dropout
from seqexp.models.packing import Packing
from seqexp.models.padding import finite_padding
from seqexp.models.recurrent import LSTMLayer, run_packed, run_without_padding
from seqexp.settings import Count, Share


class BiLSTM(Backbone):
    """A stack of two-way LSTM layers, with `hidden_size` units in each direction.

    Where the vendor's kernel runs over padding, the backward direction is a one-way LSTM over rows
    reversed within their own lengths, so that its padding too comes after the data.
    """

    causal = False
    carries_state = False
    keeps_length = True
    batch_first_dropout = True

    def __init__(
        self, input_size: int, hidden_size: Count = 128, num_layers: Count = 2, dropout: Share = 0.0
    ) -> None:
        super().__init__()
        sizes = [input_size] + [2 * hidden_size] * (num_layers - 1)
        self.forwards: Any = nn.ModuleList(LSTMLayer(size, hidden_size) for size in sizes)
        self.backwards: Any = nn.ModuleList(LSTMLayer(size, hidden_size) for size in sizes)
        self.dropout = Dropout(dropout)
        self.output_size = 2 * hidden_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        x, mirror = finite_padding(x, lengths), None
        for layers in zip(self.forwards, self.backwards, strict=True):
            ragged = run_without_padding(layers, x, lengths, None)
            if ragged is not None:
                x = ragged[0]
            else:
                if mirror is None:
                    mirror = _mirror(x, lengths)
                behind = _Reverse.apply(layers[1].run(_Reverse.apply(x, mirror))[0], mirror)
                x = torch.cat([layers[0].run(x)[0], behind], dim=-1)
            x = self.dropout(x)
        return x, lengths, None

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        for layers in zip(self.forwards, self.backwards, strict=True):
            x = self.dropout(run_packed(layers, x, packing)[0])
        return x, None


def _mirror(x: Tensor, lengths: Tensor | None) -> Tensor:
    """The (B * T,) indices that reverse each row within its length."""
    rows, width = x.shape[:2]
    time = torch.arange(width, device=x.device)
    end = width if lengths is None else lengths[:, None]
    mirror = torch.where(time < end, end - 1 - time, time)
    return (mirror + width * torch.arange(rows, device=x.device)[:, None]).flatten()


class _Reverse(torch.autograd.Function):
    """Reversal is its own inverse, so its gradient is a gather too, and no slower scatter."""

    generate_vmap_rule = True

    @staticmethod
    def forward(values: Tensor, mirror: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, mirror).view(values.shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Reverse.apply(gradient, *ctx.saved_tensors), None
