"""Connectionist temporal classification (Graves et al., 2006)."""

from collections import Counter
from itertools import groupby
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from seqexp.batching.batch import Batch, mask_of
from seqexp.data.corpus import Corpus, Ragged
from seqexp.data.targets import Transcript
from seqexp.errors import SeqexpError, some
from seqexp.models.kernels.ctc import ctc
from seqexp.tasks.heads.transcripts import TranscriptHead
from seqexp.tasks.task import Scores

BLANK = 0


class CTCHead(TranscriptHead):
    """The per-token part runs through the log-probabilities. The first `delay` are unused.

    A sequence with too few tokens for its labels has no alignment, and so no loss. In training
    data that is refused, unless `infeasible` is "skip". In evaluation it is counted, and it still
    adds to the error rates.
    """

    def __init__(
        self, target: Transcript, size: int, infeasible: Literal["refuse", "skip"] = "refuse"
    ) -> None:
        super().__init__(target)
        self.infeasible = infeasible
        self.head = nn.Linear(size, len(target.symbols))

    def per_token(self, y: Tensor) -> Tensor:
        return self.head(y).float().log_softmax(dim=-1)

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        labels, counts = batch["labels"], batch["labels_lengths"]
        repeats = (labels[:, 1:] == labels[:, :-1]) & mask_of(counts, labels.shape[1])[:, 1:]
        # This judges by the input's length, as `targets` does. If a backbone subsamples too far,
        # the loss is infinite and the run stops with the sequence's id.
        feasible = batch.lengths - self.target.delay >= counts + repeats.sum(dim=1)
        return _ctc(*self._after_delay(y, lengths, batch), labels, counts * feasible) * feasible

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        heard, spans = self._after_delay(y, lengths, batch)
        paths = zip(heard.argmax(dim=-1).tolist(), spans.clamp(min=0).tolist(), strict=True)
        best = [[i for i, _ in groupby(path[:span]) if i != BLANK] for path, span in paths]
        labels = pad_sequence([torch.tensor(ids, dtype=torch.long) for ids in best], True)
        counts = torch.tensor(list(map(len, best)))
        return {
            "prediction": [self.target.decode(ids) for ids in best],
            "log_probability": -_ctc(heard, spans, labels.to(y.device), counts.to(y.device)),
            "loss": self.loss(y, lengths, batch),
        }

    def _after_delay(self, y: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        if self.target.delay and y.shape[1] < batch.rows.lengths.max():
            raise SeqexpError("A backbone that subsamples needs dataset.delay=0.")
        return y[:, self.target.delay :], lengths - self.target.delay

    def targets(self, corpus: Corpus) -> np.ndarray:
        return corpus.sequences["labels"].lengths * self._feasible(corpus)

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return {**super().outputs(corpus, scores), "feasible": self._feasible(corpus)}

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        short = np.flatnonzero(~self._feasible(corpus))
        if len(short) and split == "train" and self.infeasible == "refuse":
            raise SeqexpError(
                f"{len(short):,} training {self.target.item}(s) have fewer tokens than CTC needs "
                f"for their labels: {some(map(corpus.name, short.tolist()))}. {self.target.advice}"
                ", or leave them out of the loss with task.infeasible=skip."
            )
        note = f"{self.target.item}s too short for CTC, left out of the loss"
        return +Counter({note: len(short)})

    def _feasible(self, corpus: Corpus) -> np.ndarray:
        """Whether there is a token for each label, and for a blank between equal neighbours."""
        labels: Ragged = corpus.sequences["labels"]
        repeats = np.diff(labels.values, prepend=-1) == 0
        repeats[labels.offsets[:-1][labels.lengths > 0]] = False
        needed = labels.lengths + Ragged(repeats, labels.offsets).sums()
        return corpus.lengths - self.target.delay >= needed


def _ctc(y: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """(B,) negative log-likelihoods. On CUDA, PyTorch's own reads the lengths on the host, and its
    backward pass is not deterministic."""
    # In float32 the sum over paths is too coarse for the small losses of a well-trained model.
    y = y.to(torch.float32 if torch.is_grad_enabled() else torch.float64)
    # PyTorch's also refuses a batch that has no frames.
    if not y.is_cpu or not y.shape[1]:
        return ctc(y, lengths, labels, counts)
    frames = lengths.clamp(min=0)
    return nn.functional.ctc_loss(y.transpose(0, 1), labels, frames, counts, BLANK, "none")
