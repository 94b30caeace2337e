"""Mamba-2 (Dao and Gu, 2024)."""

from functools import partial

import torch
from torch import Tensor, nn

from seqexp.models.backbone import State
from seqexp.models.block import Blocks, Mixer, check_divides
from seqexp.models.decay import Decay
from seqexp.models.kernels.linear_attention import Inputs
from seqexp.models.linear import Linear
from seqexp.models.norm import RMSNorm
from seqexp.models.sequences import Sequences, ShortConvolution
from seqexp.settings import Count, Natural, Share


class Mamba2Mixer(Mixer):
    """In each head, `S = decay * S + step * B x'` and `y = S' C + D x`.

    The heads share B and C, which are the key and the query of linear attention.
    """

    packs = True

    def __init__(
        self, size: int, heads: int, state_size: int, expand: int, kernel_size: int
    ) -> None:
        super().__init__()
        check_divides(size, heads)
        inner = expand * size
        self.heads = heads
        self.convolved = [inner, state_size, state_size]
        self.projected = [inner, sum(self.convolved), heads]
        self.project = Linear(size, sum(self.projected), bias=False)
        self.convolution = ShortConvolution(sum(self.convolved), kernel_size, silu=True)
        self.decay = Decay(heads)
        self.skip = nn.Parameter(torch.ones(heads))
        self.norm = RMSNorm(inner, 1e-5)
        self.merge = Linear(inner, size, bias=False)
        memory = torch.Size([heads, state_size, inner // heads])
        self.state_shapes = self.convolution.past_shape, memory

    def forward(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        past, memory = state or (None, None)
        gate, x, step = self.project(x).split(self.projected, dim=-1)
        x, past = sequences.convolve(self.convolution, x, past)
        x, b, c = x.split(self.convolved, dim=-1)
        x = x.unflatten(-1, (self.heads, -1))
        inputs = Inputs(c.unsqueeze(-2), b.unsqueeze(-2), x, *self.decay(step))
        y, memory = sequences.attend_linearly(inputs, memory, delta=False)
        y = torch.addcmul(y, self.skip[:, None], x).flatten(-2)
        return self.merge(self.norm(y, gate).to(gate.dtype)), (past, memory)


class Mamba2(Blocks):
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
        heads: Count = 4,
        state_size: Count = 64,
        expand: Count = 2,
        kernel_size: Count = 4,
        feed_forward: Natural = 0,
    ) -> None:
        mixer = partial(Mamba2Mixer, hidden_size, heads, state_size, expand, kernel_size)
        super().__init__(input_size, hidden_size, [mixer] * num_layers, feed_forward, dropout)
