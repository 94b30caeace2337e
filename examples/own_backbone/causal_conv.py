"""A backbone of your own. From this folder, check it, and then sweep it against the LSTM:

python -m seqexp check --config-dir conf dataset=tidigits model=causal_conv
python -m seqexp --config-dir conf -m dataset=tidigits model=lstm,causal_conv seed=0,1,2
"""

import torch
from torch import Tensor, nn

import seqexp


class CausalConv(seqexp.Backbone):
    """Gated convolutions over the past. The state is the input that the next window still needs."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.embed = nn.Linear(input_size, hidden_size)
        self.layers = nn.ModuleList(
            nn.Conv1d(hidden_size, 2 * hidden_size, width) for _ in range(num_layers)
        )
        self.dropout = seqexp.Dropout(dropout)
        self.history, self.output_size = width - 1, hidden_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: list[Tensor] | None = None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        real = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        # Padding may hold anything, and a NaN there would reach the gradients.
        x, after = self.embed(x.where(real[..., None], 0)), []
        for index, layer in enumerate(self.layers):
            past = x.new_zeros(len(x), self.history, x.shape[2]) if state is None else state[index]
            seen = torch.cat([past, x], dim=1)
            after.append(seen[:, x.shape[1] :])
            x = x + self.dropout(nn.functional.glu(layer(seen.mT).mT))
        return x, lengths, after
