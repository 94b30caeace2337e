"""A temporal convolutional network (Bai et al., 2018): causal convolutions of growing dilation."""

from collections.abc import Sequence
from functools import partial

from torch import Size, Tensor, nn

from seqexp.models.backbone import State
from seqexp.models.block import Blocks, Mixer
from seqexp.models.linear import Linear
from seqexp.models.sequences import Sequences
from seqexp.settings import Count, Natural, Share


class DilatedConvolution(Mixer):
    """A convolution, a GELU and a linear layer. The state is the inputs that are still in reach."""

    packs = True

    def __init__(self, size: int, kernel_size: int, dilation: int) -> None:
        super().__init__()
        self.convolution = Linear(kernel_size * size, size)
        self.merge = Linear(size, size)
        self.history = (kernel_size - 1) * dilation
        self.dilation = dilation
        self.state_shapes = Size([self.history, size])

    def forward(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        taps, past = sequences.taps(x, state, self.history, self.dilation)
        return self.merge(nn.functional.gelu(self.convolution(taps))), past


class TCN(Blocks):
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
        kernel_size: Count = 4,
        dilations: Sequence[Count] = (1, 4, 16, 64),
        feed_forward: Natural = 0,
    ) -> None:
        mixers = [partial(DilatedConvolution, hidden_size, kernel_size, d) for d in dilations]
        super().__init__(input_size, hidden_size, mixers * num_layers, feed_forward, dropout)
