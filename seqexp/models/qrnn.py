"""A quasi-recurrent network with fo-pooling (Bradbury et al., 2017)."""

import torch
from torch import Tensor, nn

from seqexp.models.backbone import Backbone, State
from seqexp.models.dropout import Dropout
from seqexp.models.kernels.scan import scan
from seqexp.settings import Count, Share


class QRNN(Backbone):
    """A layer's state is its cells, and the `width - 1` inputs that its convolution still needs."""

    merges_windows = True

    def __init__(
        self,
        input_size: int,
        hidden_size: Count = 128,
        num_layers: Count = 2,
        dropout: Share = 0.0,
        width: Count = 2,
        zoneout: Share = 0.0,
    ) -> None:
        super().__init__()
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.layers = nn.ModuleList(nn.Linear(width * size, 3 * hidden_size) for size in sizes)
        self.dropout, self.zoneout = Dropout(dropout), Dropout(zoneout)
        self.width, self.output_size = width, hidden_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        rows, tokens = x.shape[:2]
        after = []
        for index, layer in enumerate(self.layers):
            if state is None:
                past = x.new_zeros(rows, self.width - 1, x.shape[2])
                cell = x.new_zeros(rows, self.output_size)
            else:
                past, cell = state[index]
            seen = torch.cat([past, x], dim=1)
            taps = torch.cat([seen[:, k : k + tokens] for k in range(self.width)], dim=-1)
            value, update, output = layer(taps).chunk(3, dim=-1)
            update = update.sigmoid()
            if self.zoneout.p:
                # Undoing dropout's scaling leaves a plain mask, and in evaluation its mean.
                update = self.zoneout(update) * (1 - self.zoneout.p)
            cells = scan(update, value.tanh(), cell)
            after.append((seen[:, tokens:], cells[:, -1]))
            x = self.dropout(output.sigmoid() * cells)
        return x, lengths, after
