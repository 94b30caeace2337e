"""The layers of Mamba-2 and gated DeltaNet, forwards and backwards, against transformers'.

Theirs are its plain-PyTorch versions, each at its best chunk size. Both sides have the same
shapes, and get the trainer's allocator.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from benchmarks.timing import Row, Setup, against_first
from seqexp.models.deltanet import DeltaNetMixer
from seqexp.models.mamba2 import Mamba2Mixer
from seqexp.models.sequences import PaddedSequences
from seqexp.training.memory import keeping_memory

HEADS, STATE_SIZE, CHUNKS = 4, 64, (8, 16, 32, 64, 128, 256)
SHAPES = [(128, 8, 512), (128, 12, 64), (256, 8, 512)]
"""The width, the rows and the tokens."""

Forward = Callable[[Tensor], Tensor]


def measure(setup: Setup) -> Iterator[Row]:
    with keeping_memory():
        for size, rows, tokens in [(16, 2, 16)] if setup.short else SHAPES:
            x = torch.randn(rows, tokens, size, device=setup.device, requires_grad=True)
            mamba2 = Mamba2Mixer(size, HEADS, STATE_SIZE, expand=2, kernel_size=4)
            yield from _compare(setup, "mamba2", x, mamba2, their_mamba2)
            deltanet = DeltaNetMixer(size, HEADS, 4, negative_eigenvalues=False, gated=True)
            yield from _compare(setup, "deltanet", x, deltanet, their_deltanet)


def _compare(
    setup: Setup, name: str, x: Tensor, ours: nn.Module, theirs: Callable[[Tensor, int], Forward]
) -> Iterator[Row]:
    rows, tokens, size = x.shape

    def rate(forward: Forward) -> Callable[[int], float]:
        return setup.rate(partial(forward, x), rows * tokens)

    sequences, ours = PaddedSequences(x.new_full((rows,), tokens).long()), ours.to(x.device)
    contenders = {str(chunk): rate(theirs(x, chunk)) for chunk in CHUNKS if chunk <= tokens}
    rates = setup.in_turn(contenders | {name: rate(lambda x: ours(x, sequences, None)[0])})
    best = max(contenders, key=rates.__getitem__)
    figures = {
        f"transformers, chunks of {best}": rates[best],
        f"{name}, width {size}, {rows} x {tokens} tokens": rates[name],
    }
    yield from against_first(figures, "tokens/s")


def their_mamba2(x: Tensor, chunk: int) -> Forward:
    from transformers.models.mamba2 import modeling_mamba2 as theirs

    size = x.shape[-1]
    config = theirs.Mamba2Config(
        hidden_size=size, num_heads=HEADS, head_dim=2 * size // HEADS, state_size=STATE_SIZE,
        n_groups=1, chunk_size=chunk,
    )  # fmt: skip
    return theirs.Mamba2Mixer(config, 0).to(x.device)


def their_deltanet(x: Tensor, chunk: int) -> Forward:
    from transformers.models.qwen3_next import modeling_qwen3_next as theirs

    size = x.shape[-1]
    config = theirs.Qwen3NextConfig(
        hidden_size=size, linear_num_key_heads=HEADS, linear_num_value_heads=HEADS,
        linear_key_head_dim=size // HEADS, linear_value_head_dim=size // HEADS,
    )  # fmt: skip
    layer = theirs.Qwen3NextGatedDeltaNet(config, 0).to(x.device)
    # Its chunk size is no setting, only an argument's default.
    rule = partial(theirs.torch_chunk_gated_delta_rule, chunk_size=chunk)

    def forward(x: Tensor) -> Any:
        with patch.object(theirs, "torch_chunk_gated_delta_rule", rule):
            return layer(x)

    return forward
