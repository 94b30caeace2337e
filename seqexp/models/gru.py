"""A one-way GRU."""

from typing import Any

import torch
from torch import Tensor, nn

from seqexp.models.backbone import Backbone, State
from seqexp.models.dropout import Dropout
from seqexp.models.kernels.gru import GRURecurrence
from seqexp.settings import Count, Share


class GRU(Backbone):
    """Runs on cuDNN where there is a GPU, and on a recurrence of its own on a CPU."""

    def __init__(
        self, input_size: int, hidden_size: Count = 128, num_layers: Count = 2, dropout: Share = 0.0
    ) -> None:
        super().__init__()
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.layers = nn.ModuleList(nn.GRU(size, hidden_size, batch_first=True) for size in sizes)
        self.dropout = Dropout(dropout)
        self.output_size = hidden_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        after = []
        for index, layer in enumerate(self.layers):
            x = _run(layer, x, None if state is None else state[index])
            after.append(x[:, -1])
            x = self.dropout(x)
        return x, lengths, after


def _run(layer: Any, x: Tensor, hidden: Tensor | None) -> Tensor:
    if not x.is_cpu or torch.is_autocast_enabled("cpu"):
        return layer(x, None if hidden is None else hidden[None])[0]
    if hidden is None:
        hidden = x.new_zeros(len(x), layer.hidden_size)
    projected = nn.functional.linear(
        x.transpose(0, 1).contiguous(), layer.weight_ih_l0, layer.bias_ih_l0
    )
    return GRURecurrence.apply(projected, hidden, layer.weight_hh_l0, layer.bias_hh_l0).transpose(
        0, 1
    )
