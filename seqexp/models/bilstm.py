"""A two-way LSTM that is exact under padding without packing."""

from typing import Any

import torch
from torch import Tensor, nn

from seqexp.models.backbone import Backbone, State
from seqexp.models.dropout import Dropout
from seqexp.models.recurrent import LSTMLayer
from seqexp.settings import Count, Share


class BiLSTM(Backbone):
    """The backward direction is a one-way LSTM over rows reversed within their own lengths.

    Its padding thus stays after the data, and both directions run on the fast vendor kernel.
    `hidden_size` is the size of each direction.
    """

    causal = False
    carries_state = False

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
        rows, width = x.shape[:2]
        time, end = torch.arange(width, device=x.device), lengths[:, None]
        mirror = torch.where(time < end, end - 1 - time, time)
        mirror = (mirror + width * torch.arange(rows, device=x.device)[:, None]).flatten()
        for forwards, backwards in zip(self.forwards, self.backwards, strict=True):
            behind = _Reverse.apply(backwards.run(_Reverse.apply(x, mirror))[0], mirror)
            x = self.dropout(torch.cat([forwards.run(x)[0], behind], dim=-1))
        return x, lengths, None


class _Reverse(torch.autograd.Function):
    """Reversal is its own inverse, so its gradient is a gather too, and no slower scatter."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, mirror: Tensor) -> Tensor:
        ctx.save_for_backward(mirror)
        return values.flatten(0, 1).index_select(0, mirror).view(values.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Reverse.apply(gradient, *ctx.saved_tensors), None
