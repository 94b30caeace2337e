"""A one-way GRU."""

from typing import Any

from torch import Tensor, nn

from seqexp.models.backbone import Backbone, State
from seqexp.models.dropout import Dropout
from seqexp.models.packing import Packing
from seqexp.models.recurrent import GRULayer, run_packed
from seqexp.settings import Count, Share


class GRU(Backbone):
    """Runs on cuDNN where there is a GPU, and on a recurrence of its own on a CPU."""

    merges_windows = True
    keeps_length = True
    batch_first_dropout = True

    def __init__(
        self, input_size: int, hidden_size: Count = 128, num_layers: Count = 2, dropout: Share = 0.0
    ) -> None:
        super().__init__()
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.layers: Any = nn.ModuleList(GRULayer(size, hidden_size) for size in sizes)
        self.dropout = Dropout(dropout)
        self.output_size = hidden_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        after = []
        for index, layer in enumerate(self.layers):
            x, ended = layer.run(x, None if state is None else [state[index]], lengths)
            x = self.dropout(x)
            after += ended
        return x, lengths, after

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        after = []
        for index, layer in enumerate(self.layers):
            x, ended = run_packed([layer], x, packing, None if state is None else [state[index]])
            x = self.dropout(x)
            after += ended
        return x, after
