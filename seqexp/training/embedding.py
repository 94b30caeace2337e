"""One vector for each sequence, which does not depend on the batching."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch, mask_of
from seqexp.batching.strategy import Strategy
from seqexp.data.corpus import Corpus
from seqexp.models.backbone import State
from seqexp.tasks.composed import Composed, PooledPreset
from seqexp.tasks.task import Task
from seqexp.training.device import Machine
from seqexp.training.evaluation import Piece, collect, whole_outputs
from seqexp.training.forward import Pass


class _BelowHead(Pass):
    """Padded passes that end at the backbone's output. A task of one piece runs whole."""

    def __init__(self, task: Task, corpus: Corpus, strategy: Strategy, machine: Machine) -> None:
        super().__init__(task.eval(), corpus, strategy.evaluation_plan(corpus.lengths), machine)
        self.packs = False

    def run_task(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        run = self.task.below_head if isinstance(self.task, Composed) else self.task
        with self.machine.autocast():
            return run(batch, state)


@torch.no_grad()
def embed(task: Task, corpus: Corpus, strategy: Strategy, machine: Machine) -> np.ndarray:
    """(sequences, H) what a pooled head's last layer reads, or else the outputs' mean."""

    def pieces() -> Iterator[Piece]:
        for y, lengths, batch in whole_outputs(_BelowHead(task, corpus, strategy, machine)):
            if isinstance(task, PooledPreset):
                vectors = task.parts.head.vector(y, lengths, batch)
            else:
                real = mask_of(lengths, y.shape[1])[..., None]
                vectors = y.reshape(*y.shape[:2], -1).where(real, 0).sum(dim=1) / lengths[:, None]
            yield batch.rows.sequence, {"vectors": vectors}

    return collect(pieces(), len(corpus))[1]["vectors"]
