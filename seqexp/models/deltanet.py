"""Gated DeltaNet (Yang et al., 2025), with the negative eigenvalues of Grazzi et al. (2025)."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import silu

from seqexp.models.backbone import State
from seqexp.models.block import Blocks, Mixer, check_divides
from seqexp.models.decay import Decay
from seqexp.models.kernels.linear_attention import Inputs
from seqexp.models.linear import Linear
from seqexp.models.norm import RMSNorm, normalise
from seqexp.models.sequences import Sequences, ShortConvolution
from seqexp.settings import Count, Natural, Share

_EPSILON = 1e-6


class DeltaNetMixer(Mixer):
    """In each head, `S = decay * (I - beta k k') S + beta k v'` and `y = S' q`, for unit k and q.

    Along k the transition has the eigenvalue `1 - beta`, which is negative if beta may exceed 1.
    """

    packs = True

    def __init__(
        self, size: int, heads: int, kernel_size: int, negative_eigenvalues: bool, gated: bool
    ) -> None:
        super().__init__()
        check_divides(size, heads)
        self.heads = heads
        self.greatest_beta = 2 if negative_eigenvalues else 1
        self.projected = [3 * size, size, heads, heads if gated else 0]
        self.project = Linear(size, sum(self.projected), bias=False)
        self.convolution = ShortConvolution(3 * size, kernel_size, silu=True, bias=False)
        self.decay = Decay(heads) if gated else None
        self.norm = RMSNorm(size // heads, _EPSILON)
        self.merge = Linear(size, size, bias=False)
        memory = torch.Size([heads, size // heads, size // heads])
        self.state_shapes = self.convolution.past_shape, memory

    def forward(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        past, memory = state or (None, None)
        x, gate, beta, step = self.project(x).split(self.projected, dim=-1)
        x, past = sequences.convolve(self.convolution, x, past)
        q, k, v = x.unflatten(-1, (3, self.heads, -1)).unbind(-3)
        beta = self.greatest_beta * beta.sigmoid()
        log_decay = torch.zeros_like(beta) if self.decay is None else self.decay(step)[0]
        inputs = Inputs(_scaled(q, q.shape[-1] ** -0.5), _scaled(k, 1), v, log_decay, beta)
        y, memory = sequences.attend_linearly(inputs, memory, delta=True)
        y = self.norm(y).flatten(-2) * silu(gate)
        return self.merge(y.to(gate.dtype)), (past, memory)


def _scaled(x: Tensor, length: float) -> Tensor:
    """Scale vectors to this length, in float32 at least: too long a key would grow the state."""
    size = x.shape[-1]
    dtype = torch.promote_types(x.dtype, torch.float32)
    return normalise(x, x.new_full((size,), length * size**-0.5, dtype=dtype), _EPSILON / size)


class DeltaNet(Blocks):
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
        kernel_size: Count = 4,
        negative_eigenvalues: bool = False,
        gated: bool = True,
        feed_forward: Natural = 4,
    ) -> None:
        mixer = partial(DeltaNetMixer, hidden_size, heads, kernel_size, negative_eigenvalues, gated)
        super().__init__(input_size, hidden_size, [mixer] * num_layers, feed_forward, dropout)
