"""A quasi-recurrent network with fo-pooling (Bradbury et al., 2017)."""

from typing import Any

from torch import Size, Tensor, nn

from seqexp.models.backbone import State
from seqexp.models.dropout import Dropout
from seqexp.models.linear import Linear
from seqexp.models.sequences import Sequences
from seqexp.models.stack import Stack
from seqexp.settings import Count, Share


class QRNN(Stack):
    """A layer's state is its cells, and the `width - 1` inputs that its convolution still needs."""

    forward_packed = Stack.forward_packed
    merges_windows = True
    keeps_length = True
    batch_first_dropout = True

    def __init__(
        self,
        input_size: int,
        hidden_size: Count = 128,
        num_layers: Count = 2,
        dropout: Share = 0.0,
        width: Count = 2,
        zoneout: Share = 0.1,
    ) -> None:
        super().__init__()
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.layers: Any = nn.ModuleList(Linear(width * size, 3 * hidden_size) for size in sizes)
        self.dropout = Dropout(dropout)
        self.zoneout = Dropout(zoneout)
        self.width = width
        self.output_size = hidden_size

    def _shapes(self) -> State:
        sizes = [
            (layer.in_features // self.width, layer.out_features // 3) for layer in self.layers
        ]
        return [(Size([self.width - 1, inputs]), Size([cells])) for inputs, cells in sizes]

    def mix(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        after = []
        fresh = [(None, None)] * len(self.layers)
        for layer, (past, cell) in zip(self.layers, state or fresh, strict=True):
            inputs, past = sequences.taps(x, past, self.width - 1)
            value, update, output = layer(inputs).chunk(3, dim=-1)
            update = update.sigmoid()
            if self.zoneout.p:
                # Undoing dropout's scaling leaves a plain mask, and in evaluation its mean.
                update = self.zoneout(update) * (1 - self.zoneout.p)
            cells, cell = sequences.scan(update, value.tanh(), cell)
            x = self.dropout(output.sigmoid() * cells)
            after.append((past, cell))
        return x, after
