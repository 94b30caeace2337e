"""What each epoch trains on: the training split once, or its sources in given shares."""

import logging
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from seqexp.batching.mixture import Drawn, draw
from seqexp.batching.plan import Plan, Rows
from seqexp.batching.strategy import Strategy
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus, offsets_of
from seqexp.data.origins import sources_of
from seqexp.errors import SeqexpError
from seqexp.models.aux_losses import Logged
from seqexp.runs.summary import table
from seqexp.tasks.objective import Objective
from seqexp.training.evaluation import Evaluation, to_array, view
from seqexp.training.steps.step import Losses

log = logging.getLogger(__name__)

_PIECES_A_LANE = 16
"""Of joined text in an epoch. With fewer, the lanes would end far apart."""


class Planner:
    """Every epoch has each training token once. `corpus` is the training split as runs see it."""

    def __init__(self, strategy: Strategy, seed: int, corpus: Corpus, joined: bool) -> None:
        self._strategy, self._seed, self.corpus, self.joined = strategy, seed, corpus, joined

    def plan(self, epoch: int) -> tuple[Corpus, Plan]:
        """An epoch's plan, and the corpus whose sequences its rows name."""
        corpus = self.corpus
        plan = self._strategy.plan(corpus.lengths, self._seed, epoch, self.joined)
        return Corpus(offsets_of(plan.lengths), corpus.tokens) if self.joined else corpus, plan

    def announce(self, budget: int) -> None:
        """Tell the user whatever is unusual about the coverage of so many tokens."""

    def in_training(self, corpus: Corpus, rows: Rows, parts: list[Losses]) -> list[Logged]:
        """The values to log for a process's rows of a step, which are of the epoch's `corpus`."""
        return []

    def in_validation(self, valid: Evaluation) -> list[Logged]:
        return []

    def result(self, valid: Evaluation) -> dict[str, Any]:
        """What `result.json` is to say if this validation's checkpoint is chosen."""
        return {}


class MixingPlanner(Planner):
    """For `dataset.weights`. Joined text is cut into pieces, none of which crosses sources."""

    def __init__(self, *plain: Any, data: Data, weights: Mapping[str, float]) -> None:
        super().__init__(*plain)
        train = data.splits["train"]
        self._names = sorted(weights)
        self._shares = [weights[name] / sum(weights.values()) for name in self._names]
        self._sources = sources_of(data, "train", self._names)
        self._valid_sources = None if data.first_stage else sources_of(data, "valid", self._names)
        self._sizes = list(map(int, self._sums(self._sources, train.lengths)))
        if self.joined:
            self._cut(train, lanes=len(self.corpus), window=getattr(self._strategy, "window", 1))

    def _cut(self, train: Corpus, lanes: int, window: int) -> None:
        """Only a source whose share is less than a lane's needs shorter pieces."""
        firsts = np.flatnonzero(np.diff(self._sources, prepend=-1))
        spans = pairwise([*train.offsets[firsts].tolist(), train.size])
        shares = np.array([min(1 / lanes, self._shares[i] or 1) for i in self._sources[firsts]])
        sizes = (shares * train.size / _PIECES_A_LANE // window).astype(int).clip(1) * window
        starts = [np.arange(*span, size) for span, size in zip(spans, sizes, strict=True)]
        self._sources = self._sources[firsts].repeat(list(map(len, starts)))
        self.corpus = Corpus(np.concatenate([*starts, [train.size]]), train.tokens)

    def plan(self, epoch: int) -> tuple[Corpus, Plan]:
        indices = draw(self.corpus.lengths, self._sources, self._shares, self._seed, epoch)
        drawn = Drawn(self.corpus, indices)
        return drawn, self._strategy.plan(drawn.lengths, self._seed, epoch)

    def announce(self, budget: int) -> None:
        rows = []
        for index, (name, share) in enumerate(zip(self._names, self._shares, strict=True)):
            size, longest = self._sizes[index], self.corpus.lengths[self._sources == index].max()
            if 0 < share * budget < longest:
                raise SeqexpError(
                    f"dataset.weights gives {name} {share * budget:,.0f} tokens in the whole run, "
                    f"and one of its sequences has {longest:,}. Raise its weight, train for "
                    "longer, or cut the sequences, as dataset.context does for text."
                )
            passes = (f"{share * tokens / size:.3g}" for tokens in (self.corpus.size, budget))
            rows.append([name, f"{size:,}", f"{share:.1%}", *passes])
        log.info(
            "%s\nA pass sees each of a source's tokens once. With under one an epoch, the next "
            "epoch goes on with the rest. Validation and the test are not resampled.",
            table(rows, ["source", "tokens", "share", "passes an epoch", "passes in the run"]),
        )

    def in_training(self, corpus: Any, rows: Rows, parts: list[Losses]) -> list[Logged]:
        tokens = self._sums(self._sources[corpus.indices[rows.sequence]], rows.lengths)
        shares = zip(self._names, tokens, strict=True)
        logged = [Logged(f"share/{name}", count, sum(tokens)) for name, count in shares]
        for part in parts:
            sources = self._sources[corpus.indices[part.sequences]]
            logged += self._losses(sources, part.values, part.counts)
        return logged

    def in_validation(self, valid: Evaluation) -> list[Logged]:
        assert self._valid_sources is not None
        return self._losses(self._valid_sources, valid.outputs["loss"], valid.outputs["targets"])

    def result(self, valid: Evaluation) -> dict[str, Any]:
        losses = [sums / count if count else None for _, sums, count in self.in_validation(valid)]
        columns = zip(self._names, self._shares, self._sizes, losses, strict=True)
        keys = ("share", "tokens", "valid_loss")
        return {"sources": {name: dict(zip(keys, row, strict=True)) for name, *row in columns}}

    def _sums(self, sources: np.ndarray, values: np.ndarray) -> list[float]:
        """By source. A sequence of none has -1."""
        return np.bincount(sources + 1, values, len(self._names) + 1)[1:].tolist()

    def _losses(self, sources: np.ndarray, losses: Any, targets: Any) -> list[Logged]:
        sums = (self._sums(sources, to_array(values)) for values in (losses, targets))
        each = zip(self._names, *sums, strict=True)
        return [Logged(f"loss/{name}", total, count) for name, total, count in each]


def make_planner(
    strategy: Strategy, seed: int, weights: Mapping[str, float], data: Data,
    objective: Objective | type[Objective],
) -> Planner:  # fmt: skip
    corpus = view(data.splits["train"], data.codec, strategy, objective)
    plain = strategy, seed, corpus, corpus is not data.splits["train"]
    return MixingPlanner(*plain, data=data, weights=weights) if weights else Planner(*plain)
