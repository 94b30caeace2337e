"""`Model.sample` against a plain batched loop with a ring cache, on a model of the same size."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

import seqexp
from benchmarks.attention import CONTEXT, HEADS, LAYERS, SIZE, PlainBlock
from benchmarks.timing import Row, Setup, against_first

BYTES = 257


@torch.inference_mode()
def plain(model: nn.ModuleList, count: int, length: int) -> None:
    symbols, positions, blocks, norm = model
    cache = symbols.weight.new_zeros(LAYERS, 2, count, HEADS, CONTEXT, SIZE // HEADS)
    ids = cache.new_zeros(count, dtype=torch.long)
    for step in range(length):
        x = symbols(ids) + positions.weight[step % CONTEXT]
        for block, slots in zip(blocks, cache, strict=True):
            parts = block.project(x).view(count, 3, HEADS, -1)
            slots[:, :, :, step % CONTEXT] = parts[:, 1:].transpose(0, 1)
            key, value = slots[:, :, :, : step + 1]
            attended = nn.functional.scaled_dot_product_attention(parts[:, 0, :, None], key, value)
            x = x + block.merge(attended.flatten(1))
            x = x + block.feed_forward(x)
        ids = torch.multinomial((norm(x) @ symbols.weight.T).softmax(-1), 1)[:, 0]


def measure(setup: Setup) -> Iterator[Row]:
    """The text is one line, so that the model hardly ever ends a sample."""
    root = setup.folder / "input.txt"
    root.write_text("".join(map(chr, np.random.default_rng(0).integers(48, 113, 30_000))))
    settings = "experiment=shakespeare", f"dataset.root={root}", "trainer.baselines=false"
    path = setup.train(*settings, f"trainer.max_steps={2 if setup.short else 20}")[1]
    model = seqexp.load(path, f"trainer.device={setup.device}")
    blocks = nn.ModuleList(PlainBlock() for _ in range(LAYERS))
    tables = nn.Embedding(BYTES, SIZE), nn.Embedding(CONTEXT, SIZE)
    peer = nn.ModuleList([*tables, blocks, nn.LayerNorm(SIZE)]).to(setup.device)

    for count, length in [(16, 8)] if setup.short else [(1, 200), (16, 200), (16, 2000)]:

        def ours(seed: int, count: int = count, length: int = length) -> float:
            began = setup.clock()
            lines = model.sample("A", count=count, max_length=length, seed=seed)
            return sum(len(line["sample"]) - 1 for line in lines) / (setup.clock() - began)

        def theirs(_: int, count: int = count, length: int = length) -> float:
            return count * length / setup.seconds(lambda: plain(peer, count, length))

        contenders = {f"{count} x {length:,} tokens, plain": theirs, "seqexp": ours}
        yield from against_first(setup.in_turn(contenders), "tokens/s")
