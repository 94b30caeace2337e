"""Vectors for each sequence or each token, which do not depend on the batching."""

from typing import Any

import numpy as np
from torch import Tensor

from seqexp.batching.batch import Batch, mask_of
from seqexp.batching.strategy import Strategy
from seqexp.data.corpus import Corpus
from seqexp.models.backbone import State
from seqexp.tasks.composed import ComposedTask
from seqexp.tasks.heads.labelled import SequenceLabelHead
from seqexp.tasks.task import SequenceTask, Task
from seqexp.training.device import Machine
from seqexp.training.evaluation import score


def embed(task: Task, corpus: Corpus, strategy: Strategy, machine: Machine) -> np.ndarray:
    """(sequences, H) what a pooled head's output layer reads, or else the outputs' mean."""
    return score(Embedder(task), corpus, strategy, machine)["vectors"]


class Embedder(SequenceTask):
    """Another task up to its backbone's output, with each sequence's vector as its score."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.carries_state = task.carries_state
        if isinstance(task.objective, SequenceLabelHead):
            self.reads_mean_and_last = task.objective.reads_mean_and_last
        else:
            self.reads_mean_and_last = isinstance(task, ComposedTask)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        if isinstance(self.task, ComposedTask):
            return self.task.hidden_states(batch, state)
        return self.task(batch, state)

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        if isinstance(self.task.objective, SequenceLabelHead):
            return {"vectors": self.task.objective.vector(y, lengths, batch)}
        real = mask_of(lengths, y.shape[1])[..., None]
        return {"vectors": y.reshape(*y.shape[:2], -1).where(real, 0).sum(1) / lengths[:, None]}

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        return y.new_zeros(len(y))

    def targets(self, corpus: Corpus) -> np.ndarray:
        return np.zeros(len(corpus), np.int64)


class HiddenStates(Embedder):
    """A sequence's score is the (T, H) array of all its outputs."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.reads_mean_and_last = False

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        rows = zip(y.reshape(*y.shape[:2], -1).numpy(force=True), lengths.tolist(), strict=True)
        return {"vectors": np.fromiter((row[:length].copy() for row, length in rows), object)}
