"""A quasi-recurrent network with fo-pooling (Bradbury et al., 2017)."""

from torch import Size, Tensor, nn

from seqexp.models.backbone import Backbone, State
from seqexp.models.dropout import Dropout
from seqexp.models.history import latest, latest_indices, padded_taps, tap_indices, taps
from seqexp.models.kernels.scan import scan
from seqexp.models.linear import Linear
from seqexp.models.packing import Packing
from seqexp.models.padding import finite_padding
from seqexp.models.selection import HostIndices
from seqexp.settings import Count, Share


class QRNN(Backbone):
    """A layer's state is its cells, and the `width - 1` inputs that its convolution still needs."""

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
        self.layers = nn.ModuleList(Linear(width * size, 3 * hidden_size) for size in sizes)
        self.dropout = Dropout(dropout)
        self.zoneout = Dropout(zoneout)
        self.width = width
        self._shapes = [(Size([width - 1, size]), Size([hidden_size])) for size in sizes]
        self.output_size = hidden_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        x = finite_padding(x, lengths)
        after = []
        for layer, (past, cell) in zip(self.layers, state or self._fresh(x, len(x)), strict=True):
            inputs, past = padded_taps(x, past)
            x, cells = self._pool(layer(inputs), cell)
            after.append((past, cells[:, -1]))
        return x, lengths, after

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        indices = packing.derived(self._indices)
        after = []
        state = state or self._fresh(x, len(packing))
        for layer, (past, cell) in zip(self.layers, state, strict=True):
            inputs = taps(indices, x, past)
            past = latest(indices, x, past, self.width - 1)
            x, cells = self._pool(layer(inputs), cell, packing.offsets)
            after.append((past, latest(indices, cells, cell[:, None], 1)[:, 0]))
        return x, after

    def _indices(self, packing: Packing) -> HostIndices:
        inputs = tap_indices(packing, self.width - 1) | latest_indices(packing, self.width - 1)
        return inputs | latest_indices(packing, 1)

    def state_shapes(self) -> State:
        return self._shapes

    def _fresh(self, x: Tensor, rows: int) -> State:
        return [[x.new_zeros(rows, *shape) for shape in pair] for pair in self._shapes]

    def _pool(
        self, gates: Tensor, cell: Tensor, offsets: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """A layer's outputs and cells, from what its convolution gave."""
        value, update, output = gates.chunk(3, dim=-1)
        update = update.sigmoid()
        if self.zoneout.p:
            # Undoing dropout's scaling leaves a plain mask, and in evaluation its mean.
            update = self.zoneout(update) * (1 - self.zoneout.p)
        cells = scan(update, value.tanh(), cell, offsets)
        return self.dropout(output.sigmoid() * cells), cells
