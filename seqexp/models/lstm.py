"""A one-way LSTM."""

import torch
from torch import Tensor, nn

from seqexp.models.backbone import Backbone, State, full_precision
from seqexp.models.dropout import Dropout
from seqexp.settings import Count, Share


def lstm_layer(input_size: int, hidden_size: int) -> nn.LSTM:
    """One layer, whose forget gate starts open so that early gradients reach far back."""
    layer = nn.LSTM(input_size, hidden_size, batch_first=True)
    with torch.no_grad():
        layer.get_parameter("bias_ih_l0")[hidden_size : 2 * hidden_size] += 1
    return layer


def run_layer(layer: nn.Module, x: Tensor, state: State = None) -> tuple[Tensor, State]:
    """On a CPU it runs in full precision, since most have no LSTM kernel for half."""
    if not x.is_cpu:
        return layer(x, state)
    with full_precision(x):
        return layer(x.to(next(layer.parameters()).dtype), state)


class LSTM(Backbone):
    """Runs over the padding too: it comes after the data, and packing leaves the fast kernel.

    The layers are separate because cuDNN's own dropout keeps state that cannot be restored.
    """

    def __init__(
        self, input_size: int, hidden_size: Count = 128, num_layers: Count = 2, dropout: Share = 0.0
    ) -> None:
        super().__init__()
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.layers = nn.ModuleList(lstm_layer(size, hidden_size) for size in sizes)
        self.dropout = Dropout(dropout)
        self.output_size = hidden_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        after = []
        for index, layer in enumerate(self.layers):
            before = None if state is None else tuple(part[None] for part in state[index])
            x, (hidden, cell) = run_layer(layer, x, before)
            x = self.dropout(x)
            after.append((hidden[0], cell[0]))
        return x, lengths, after
