"""One layer of each backbone that is made of matrix products, beside its fastest plain peer.

A GPU runs both under bfloat16 autocast. The share of arithmetic counts only the products that the
layer's definition needs, against the rate of one large product in the same precision.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch.nn.functional import glu, scaled_dot_product_attention, silu

from benchmarks.attention import PlainBlock
from benchmarks.mixers import HEADS, STATE_SIZE, Forward, their_deltanet, their_mamba2
from benchmarks.timing import Row, Setup, against_first
from seqexp.models.conformer import Conformer
from seqexp.models.deltanet import DeltaNetMixer
from seqexp.models.mamba2 import Mamba2Mixer
from seqexp.models.sequences import PaddedSequences
from seqexp.models.transformer import Transformer

CHUNKS = 32, 64, 128


class PlainConformer(nn.Module):
    """It has no positions and no padding mask, which can only make it faster."""

    def __init__(self, size: int) -> None:
        super().__init__()

        def normed(outputs: int, *rest: nn.Module) -> nn.Module:
            return nn.Sequential(nn.LayerNorm(size), nn.Linear(size, outputs), *rest)

        self.first = normed(2 * size, nn.SiLU(), nn.Linear(2 * size, size))
        self.last = normed(2 * size, nn.SiLU(), nn.Linear(2 * size, size))
        self.project, self.gate = normed(3 * size), normed(2 * size)
        self.merge, self.pointwise = nn.Linear(size, size), nn.Linear(size, size)
        self.depthwise = nn.Conv2d(size, size, (1, 15), padding=(0, 7), groups=size)
        self.norm = nn.LayerNorm(size)

    def forward(self, x: Tensor) -> Tensor:
        x = x.add(self.first(x), alpha=0.5)
        parts = (p.unflatten(2, (HEADS, -1)).transpose(1, 2) for p in self.project(x).chunk(3, 2))
        x = x + self.merge(scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))
        convolved = self.depthwise(glu(self.gate(x))[:, None].permute(0, 3, 1, 2)).squeeze(2).mT
        x = x + self.pointwise(silu(self.norm(convolved)))
        return x.add(self.last(x), alpha=0.5)


def compare(setup: Setup) -> Iterator[Row]:
    cuda = setup.device.type == "cuda"
    rows, tokens, size = (2, 32, 32) if setup.short else (16, 1024, 512) if cuda else (8, 512, 128)
    x = torch.randn(rows, tokens, size, device=setup.device, requires_grad=True)
    lengths = torch.full((rows,), tokens, device=setup.device)
    autocast = torch.autocast("cuda", torch.bfloat16, enabled=cuda)
    peak = _product_rate(setup, torch.bfloat16 if cuda else torch.float32)
    yield "one large matrix product", f"{peak / 1e9:,.0f} GFLOP/s", ""

    def contest(
        name: str, ours: nn.Module, arguments: tuple, peers: Mapping[str, Forward],
        mixing: int,
    ) -> Iterator[Row]:  # fmt: skip
        """`mixing` is a token's multiplications in the forward pass that involve no weight."""
        name = f"{name}, width {size}, {rows} x {tokens} tokens"
        ours.to(setup.device)
        forwards = {**peers, name: lambda x: ours(x, *arguments)[0]}
        works = {k: partial(autocast(forward), x) for k, forward in forwards.items()}
        rates = setup.in_turn({k: setup.rate(work, rows * tokens) for k, work in works.items()})
        best = max(peers, key=rates.__getitem__, default=name)
        yield from against_first({best: rates[best], name: rates[name]}, "tokens/s")
        weights = sum(weight.numel() for weight in ours.parameters() if weight.ndim > 1)
        useful = 6 * (weights + mixing) * rates[name]
        yield "its useful arithmetic", f"{useful / 1e9:,.0f} GFLOP/s", f"{useful / peak:.0%}"

    def plain(block: nn.Module) -> Mapping[str, Forward]:
        model = nn.Sequential(nn.Linear(size, size), block, nn.LayerNorm(size))
        return {"plain PyTorch": model.to(setup.device)}

    def transformers(make: Callable[[Tensor, int], Forward]) -> Mapping[str, Forward]:
        """Without that package there is no peer."""
        chunks = CHUNKS if find_spec("transformers") else ()
        return {f"transformers, chunks of {chunk}": make(x, chunk) for chunk in chunks}

    as_backbone, as_mixer = (lengths,), (PaddedSequences(lengths), None)
    ours = Transformer(size, size, 1, heads=HEADS, context=None)
    peers = plain(PlainBlock(size, HEADS))
    yield from contest("transformer", ours, as_backbone, peers, size * tokens)
    ours = Conformer(size, size, 1, heads=HEADS)
    peers = plain(PlainConformer(size))
    yield from contest("conformer", ours, as_backbone, peers, 2 * size * tokens)
    ours = Mamba2Mixer(size, HEADS, STATE_SIZE, expand=2, kernel_size=4)
    peers = transformers(their_mamba2)
    yield from contest("mamba2", ours, as_mixer, peers, 4 * size * STATE_SIZE)
    ours = DeltaNetMixer(size, HEADS, 4, negative_eigenvalues=False, gated=True)
    peers = transformers(their_deltanet)
    yield from contest("deltanet", ours, as_mixer, peers, 3 * size * size // HEADS)


def _product_rate(setup: Setup, dtype: torch.dtype) -> float:
    side = 256 if setup.short else 8192 if setup.device.type == "cuda" else 2048
    square = torch.randn(side, side, device=setup.device, dtype=dtype)
    return 2 * side**3 / min(setup.seconds(lambda: square @ square) for _ in range(5))
