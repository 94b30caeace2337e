"""Seconds of training until a 2x128 BiLSTM has 2% validation word error on the digit strings.

Both sides get the same stacked frames, 27 utterances to a step, and the same schedule. Only
seqexp masks its input. Validation follows each epoch and is not timed.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import groupby

import torch
from rapidfuzz.distance import Levenshtein

from benchmarks import recipe
from benchmarks.timing import Row, Setup, against_first
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.data.cache import prepare
from seqexp.runs.directory import RunDirectory

TARGET = 0.02
SETTINGS = ["dataset=tidigits", "model=bilstm", "batching.batch_size=27"]
SETTINGS += ["optim.decay_weights_only=false"]  # as in the usual recipe


def measure(setup: Setup) -> Iterator[Row]:
    experiment = assemble(compose(SETTINGS))
    data, epochs = prepare(experiment.reader), experiment.trainer.epochs
    train, valid = recipe.pairs(data.splits["train"]), recipe.pairs(data.splits["valid"])

    def usual(seed: int, by_length: bool, packs: bool) -> float:
        torch.manual_seed(seed)
        sizes = data.codec.input_size, len(data.codec.symbols)
        dropout = experiment.config["model"]["dropout"]
        model = recipe.Recogniser(*sizes, experiment.optim.lr, dropout, setup.device, packs)
        batches, seconds = recipe.loader(train, 27, by_length, setup.device, seed), 0.0
        for epoch in range(epochs):
            began = setup.clock()
            for step, batch in enumerate(batches):
                done = (epoch + (step + 0.5) / len(batches)) / epochs
                model.optimiser.param_groups[0]["lr"] = experiment.optim.lr_at(done, epochs)
                model.train().step(*batch)
            seconds += setup.clock() - began
            if word_error_rate(model.eval(), valid) <= TARGET:
                return seconds
        return math.inf

    def ours(seed: int, batching: str) -> float:
        """Pausing at the end of each epoch saves training on past the target."""
        settings = [*SETTINGS, f"batching={batching}", f"seed={seed}"]
        per_epoch = len(assemble(compose(settings)).strategy.plan(data.splits["train"].lengths))
        path = None
        for epoch in range(1, epochs + 1):
            limit = f"trainer.max_steps={epoch * per_epoch}"
            _, path = setup.train(*settings, limit, resume=path)
            last = RunDirectory(path).read_lines(path / "metrics.jsonl")[-1]
            if last["wer"] <= TARGET:
                return last["seconds"]
        return math.inf

    contenders = {
        **{name: partial(usual, **peer) for name, peer in recipe.PEERS.items()},
        **{f"seqexp, {name}": partial(ours, batching=name) for name in ("bucketed", "packed")},
    }
    yield from against_first(setup.in_turn(contenders), "s", rate=False)


@torch.no_grad()
def word_error_rate(model: recipe.Recogniser, items: list[recipe.Pair]) -> float:
    frames, lengths, _, counts = recipe.pad(items)
    errors = 0
    for path, (heard, said) in zip(
        model(frames, lengths).argmax(-1).T.tolist(), items, strict=True
    ):
        errors += Levenshtein.distance(
            [i for i, _ in groupby(path[: len(heard)]) if i], said.tolist()
        )
    return errors / int(counts.sum())
