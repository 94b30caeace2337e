"""minGRU (Feng et al., 2024): a GRU whose gate and candidate do not depend on its state."""

from functools import partial

from torch import Size, Tensor

from seqexp.models.backbone import State
from seqexp.models.block import Blocks, Mixer
from seqexp.models.linear import Linear
from seqexp.models.sequences import Sequences, ShortConvolution
from seqexp.settings import Count, Natural, Share


class MinGRUMixer(Mixer):
    """`h = (1 - z) * h + z * candidate`, after a short convolution."""

    packs = True

    def __init__(self, size: int, expand: int, kernel_size: int) -> None:
        super().__init__()
        self.convolution = ShortConvolution(size, kernel_size)
        self.project = Linear(size, 2 * expand * size)
        self.merge = Linear(expand * size, size)
        self.state_shapes = self.convolution.past_shape, Size([expand * size])

    def forward(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        past, h = state or (None, None)
        x, past = sequences.convolve(self.convolution, x, past)
        z, candidate = self.project(x).chunk(2, dim=-1)
        y, h = sequences.scan(z.sigmoid(), candidate, h)
        return self.merge(y.to(z.dtype)), (past, h)


class MinGRU(Blocks):
    forward_packed = Blocks.forward_packed
    merges_windows = True
    keeps_length = True
    batch_first_dropout = True

    def __init__(
        self,
        input_size: int,
        hidden_size: Count = 128,
        num_layers: Count = 2,
        dropout: Share = 0.0,
        expand: Count = 2,
        kernel_size: Count = 4,
        feed_forward: Natural = 4,
    ) -> None:
        mixer = partial(MinGRUMixer, hidden_size, expand, kernel_size)
        super().__init__(input_size, hidden_size, [mixer] * num_layers, feed_forward, dropout)
