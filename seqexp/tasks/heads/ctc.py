"""Connectionist temporal classification (Graves et al., 2006)."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.targets import Transcript
from seqexp.errors import SeqexpError, some
from seqexp.tasks.heads.ctc_loss import (
    BLANK,
    after_delay,
    ctc_loss,
    feasible,
    negative_log_likelihood,
)
from seqexp.tasks.heads.transcripts import TranscriptHead
from seqexp.tasks.heads.word_times import word_times
from seqexp.tasks.task import Scores


class CTCHead(TranscriptHead):
    """The per-token part runs through the log-probabilities. The first `delay` are unused.

    A sequence with too few outputs for its labels has no alignment, and so no loss. In training
    data that is refused, unless `infeasible` is "skip". In evaluation it is counted, and it still
    adds to the error rates. A `beam` of 1 takes each output's likeliest symbol.
    """

    def __init__(
        self,
        target: Transcript,
        size: int,
        infeasible: Literal["refuse", "skip"] = "refuse",
        beam: int = 1,
    ) -> None:
        super().__init__(target)
        self.infeasible, self.beam = infeasible, beam
        self.head = nn.Linear(size, len(target.symbols))
        self._aligning = False
        """Whether `score` also gives each prediction's path, which only `predict` needs."""

    def per_token(self, y: Tensor) -> Tensor:
        return self.head(y).float().log_softmax(dim=-1)

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        return ctc_loss(*after_delay(y, lengths, batch, self.target.delay), batch)[0]

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        heard, spans = after_delay(y, lengths, batch, self.target.delay)
        best, paths = self._search(heard, spans.clamp(min=0).tolist())
        labels = pad_sequence([torch.tensor(ids, dtype=torch.long) for ids in best], True)
        counts = torch.tensor(list(map(len, best)), device=y.device)
        losses, fits = ctc_loss(heard, spans, batch)
        return {
            "prediction": [self.target.decode(ids) for ids in best],
            "log_probability": -negative_log_likelihood(heard, spans, labels.to(y.device), counts),
            "loss": losses,
            "feasible": fits,
            **({"path": np.fromiter(paths, object)} if self._aligning else {}),
        }

    def _search(
        self, heard: Tensor, spans: list[int]
    ) -> tuple[list[list[int]], Iterator[list[int]]]:
        """Each row's labels, and the likeliest path that spells them, which is found on demand."""
        if self.beam == 1:
            rows = zip(heard.argmax(dim=-1).tolist(), spans, strict=True)
            paths = [path[:span] for path, span in rows]
            return [[i for i, _ in groupby(path) if i != BLANK] for path in paths], iter(paths)
        # Greedy search does not wait for numba to load.
        from seqexp.tasks.heads.ctc_search import prefix_beam_search, viterbi

        log_p = [row[:span] for row, span in zip(heard.numpy(force=True), spans, strict=True)]
        best = [prefix_beam_search(row, self.beam) for row in log_p]
        return best, map(viterbi, log_p, best)

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        self._aligning = True
        try:
            scores = score()
        finally:
            self._aligning = False
        factor, target = self.output_lengths.factor(corpus), self.target
        unit = "seconds" if target.token_seconds else "tokens"
        lines = super().predict(corpus, lambda: scores)
        for line, path, length in zip(lines, scores["path"], corpus.lengths.tolist(), strict=True):
            words = word_times(path, target, factor, length - target.delay)
            yield {**line, "words": words, "time_unit": unit}

    def targets(self, corpus: Corpus) -> np.ndarray:
        return corpus.sequences["labels"].lengths * self._feasible(corpus)

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        expected = self._feasible(corpus)
        if len(others := np.flatnonzero(scores.get("feasible", expected) != expected)):
            raise SeqexpError(
                f"The model gave {some(map(corpus.name, others.tolist()))} another number of "
                "outputs than trial passes led CTC to expect, so its targets are miscounted. The "
                "lengths that a backbone or encoder returns must depend on the input's length "
                "alone, and not on its values, its padding or its windows."
            )
        return {**super().outputs(corpus, scores), "feasible": expected}

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        short, item = np.flatnonzero(~self._feasible(corpus)), self.target.item
        some_remain = len(short) < len(corpus)
        if len(short) and split == "train" and (self.infeasible == "refuse" or not some_remain):
            cause, advice = "", self.target.advice
            if self.output_lengths.differ(corpus):
                factor = self.output_lengths.factor(corpus)
                cause = f", once the model has subsampled them by {factor:.3g}"
                advice = f"Subsample less, or {advice[0].lower()}{advice[1:]}"
            skip = ", or leave them out of the loss with task.infeasible=skip" * some_remain
            raise SeqexpError(
                f"{len(short):,} training {item}(s) have fewer tokens than CTC needs for their "
                f"labels{cause}: {some(map(corpus.name, short.tolist()))}. {advice}{skip}."
            )
        return +Counter({f"{item}s too short for CTC, left out of the loss": len(short)})

    def _feasible(self, corpus: Corpus) -> np.ndarray:
        return feasible(corpus, self.target.delay, self.output_lengths)
