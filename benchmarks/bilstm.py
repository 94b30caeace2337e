"""Training a 2x128 BiLSTM with CTC on utterances of 60 to 450 frames, 32 to a step."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import torch

from benchmarks import recipe, utterances
from benchmarks.timing import Row, Setup, Training, against_first

# Each weight of the LSTMs and the head is multiplied and added three times for a frame: once
# forwards and twice backwards. The first layer's input needs no gradient.
FLOPS_PER_FRAME = 2 * (3 * (2 * 512 * (128 + 256 + 128) + 256 * 13) + 2 * (2 * 512 * 39))


def measure(setup: Setup) -> Iterator[Row]:
    data = utterances.write(setup.folder, 20 if setup.short else 8000)
    items, rows = recipe.pairs(data.splits["train"]), 2 if setup.short else 32
    # On a GPU, seqexp warms up for an epoch, in which it meets its shapes.
    warm, steps = (1, 1) if setup.short else (3, 3) if setup.device.type == "cpu" else (250, 150)

    def usual(seed: int, by_length: bool, packs: bool) -> float:
        torch.manual_seed(seed)
        model = recipe.Recogniser(39, len(data.codec.symbols), 0.005, 0.0, setup.device, packs)
        batches = iter(recipe.loader(items, rows, by_length, setup.device, seed))
        for batch in islice(batches, min(warm, 20)):
            model.step(*batch)
        began, frames = setup.clock(), 0
        # The usual recipe is too slow on a CPU for as many steps as the others take.
        for batch in islice(batches, steps if packs else 5 * steps):
            model.step(*batch)
            frames += int(batch[1].sum())
        return frames / (setup.clock() - began)

    settings = ["dataset=tidigits", f"dataset.root={setup.folder}", "dataset.lookahead=0"]
    settings += ["dataset.stride=1", "task.masking.bands=0", "task.masking.span_frames=0"]
    settings += ["model=bilstm", "model.dropout=0", f"batching.batch_size={rows}"]
    settings += ["batching=bucketed"]
    ours = Training(
        replace(setup, variants=("batching=packed", *setup.variants)), settings, warm, 5 * steps
    )

    def matmul(_: int) -> float:
        square = torch.randn(2048, 2048, device=setup.device)
        return 2 * 2048**3 / min(setup.seconds(lambda: square @ square) for _ in range(5))

    figures = setup.in_turn(
        {
            **{name: partial(usual, **peer) for name, peer in recipe.PEERS.items()},
            **ours.contenders(),
            "matmul": matmul,
        }
    )
    peak = figures.pop("matmul")
    yield from against_first(figures, "frames/s")
    yield from ours.warm_ups()
    yield "float32 matmul, 2048 square", f"{peak / 1e9:.0f} GFLOP/s", ""
    for name in ("seqexp", "seqexp, batching=packed"):
        useful = figures[name] * FLOPS_PER_FRAME
        yield f"{name}: useful arithmetic", f"{useful / 1e9:.0f} GFLOP/s", f"{useful / peak:.0%}"
    shares = [result["seconds"]["data"] / result["train_seconds"] for result in ours.results]
    yield "seqexp's share of a step spent on data", f"{max(shares):.1%}", ""
