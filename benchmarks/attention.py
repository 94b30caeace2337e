"""The transformer on long rows, and its step on Shakespeare against a model of nanoGPT's design."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.timing import Row, Setup, Training, against_first
from seqexp.models.transformer import Transformer
from seqexp.training.memory import keeping_memory

ROWS, CONTEXT, SIZE, HEADS, LAYERS, SYMBOLS = 12, 64, 128, 4, 4, 65


class PlainBlock(nn.Module):
    def __init__(self, size: int = SIZE, heads: int = HEADS) -> None:
        super().__init__()
        self.by_head = heads, size // heads
        linear, norm = partial(nn.Linear, bias=False), partial(nn.LayerNorm, size, bias=False)
        self.project, self.merge = nn.Sequential(norm(), linear(size, 3 * size)), linear(size, size)
        self.feed_forward = nn.Sequential(
            norm(), linear(size, 4 * size), nn.GELU(), linear(4 * size, size)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = (p.unflatten(2, self.by_head).transpose(1, 2) for p in self.project(x).chunk(3, 2))
        attended = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


def measure(setup: Setup) -> Iterator[Row]:
    yield from _steps(setup)
    with keeping_memory():
        yield from _long_rows(setup)


def _steps(setup: Setup) -> Iterator[Row]:
    """The plain model has learned positions, tied weights and no biases."""
    warm, steps = (1, 2) if setup.short else (10, 100)
    text = np.random.default_rng(0).integers(SYMBOLS, size=100_000)
    root = setup.folder / "input.txt"
    root.write_text("".join(map(chr, text + ord("0"))))
    pieces = torch.tensor(text, device=setup.device).unfold(0, CONTEXT + 1, 1)

    def plain(seed: int) -> float:
        torch.manual_seed(seed)
        blocks = nn.Sequential(*(PlainBlock() for _ in range(LAYERS)), nn.LayerNorm(SIZE))
        parts = nn.Embedding(SYMBOLS, SIZE), nn.Embedding(CONTEXT, SIZE), blocks
        symbols, positions, blocks = model = nn.ModuleList(parts).to(setup.device)
        for table in (symbols, positions):
            nn.init.normal_(table.weight, std=0.02)
        optimiser = torch.optim.AdamW(model.parameters(), fused=setup.device.type == "cuda")
        for step in range(warm + steps):
            if step == warm:
                began = setup.clock()
            batch = pieces[torch.randint(len(pieces), (ROWS,), device=setup.device)]
            logits = blocks(symbols(batch[:, :-1]) + positions.weight) @ symbols.weight.T
            nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
        return steps * ROWS * CONTEXT / (setup.clock() - began)

    settings = ["experiment=shakespeare", f"dataset.root={root}", "trainer.baselines=false"]
    ours = Training(setup, settings, warm, steps)
    yield from against_first(setup.in_turn({"plain GPT": plain, **ours.contenders()}), "tokens/s")


def _long_rows(setup: Setup) -> Iterator[Row]:
    """Forwards and backwards, with the default context, on the same number of tokens."""
    model, tokens = Transformer(SIZE).to(setup.device), 1000 if setup.short else 32_000

    def rate(length: int) -> Callable[[int], float]:
        x = torch.randn(tokens // length, length, SIZE, device=setup.device)
        lengths = torch.full((len(x),), length, device=setup.device)
        return setup.rate(lambda: model(x, lengths)[0], tokens)

    contenders = {f"rows of {length:,}": rate(length) for length in (500, tokens)}
    yield from against_first(setup.in_turn(contenders), "tokens/s")
