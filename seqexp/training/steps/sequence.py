"""The step for a loss over whole sequences, where a row holds its whole sequence."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from seqexp.batching.batch import Batch, PackedStep
from seqexp.batching.plan import Rows
from seqexp.models.aux_losses import AuxLosses
from seqexp.models.backbone import State
from seqexp.models.dropout import replaying
from seqexp.tasks.objective import SequenceObjective
from seqexp.training.steps.step import Losses, Scored, Step


class SequenceStep(Step):
    objective: SequenceObjective

    @replaying()
    def backward(self, rows: Rows, scale: Tensor | float = 1.0) -> Losses:
        batch = self.load(rows, self.loss_work)
        with AuxLosses() as aux:
            y, lengths, state = self.row_outputs(batch, self.lanes.take(batch))
            losses = self.sequence_losses(y.float(), lengths, batch)
        self.lanes.keep(batch, state)
        aux.backward(losses, self.weight * scale)
        return Losses(losses.detach(), rows.sequence, self.targets[rows.sequence])

    def sequence_losses(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        with self.loss_noise(batch):
            losses = self.objective.loss(y, lengths, batch)
        self.validate_losses(losses, "sequence", len(batch))
        return losses

    def score(self, rows: Rows) -> Iterator[Scored]:
        batch = self.load(rows)
        y, lengths, _ = self.row_outputs(batch, None)
        yield rows.sequence, self.objective.all_scores(y.float(), lengths, batch)

    def row_outputs(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        """The (B, T, ...) outputs, their lengths, and the state to carry on."""
        if isinstance(batch, PackedStep):
            y, state = self.forward_packed(batch, state)
            return batch.padded(y), batch.lengths, state
        return self.forward(batch, state)

    def loss_keys(self, batch: Batch) -> dict[str, np.ndarray]:
        return {"keys": batch.random("head", batch.positions)}
