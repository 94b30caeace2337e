"""A one-way GRU."""

from torch import Tensor, nn

from seqexp.models.backbone import Backbone
from seqexp.models.dropout import Dropout
from seqexp.models.state import State
from seqexp.settings import Count, Share


class GRU(Backbone):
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
            x, hidden = layer(x, None if state is None else state[index][None])
            x = self.dropout(x)
            after.append(hidden[0])
        return x, lengths, after
