"""The step for a loss that is a sum over tokens, under any strategy."""

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
from torch import Tensor

from seqexp.batching.batch import Batch, PackedStep
from seqexp.batching.plan import Rows
from seqexp.errors import SeqexpError
from seqexp.models.aux_losses import AuxLosses
from seqexp.models.backbone import State
from seqexp.models.dropout import replaying
from seqexp.tasks.objective import TokenObjective
from seqexp.training.steps.step import Losses, Scored, Step


class TokenStep(Step):
    objective: TokenObjective

    @replaying()
    def backward(self, rows: Rows, scale: Tensor | float = 1.0) -> Losses:
        batch = self.load(rows, self.loss_work)
        with AuxLosses() as aux:
            losses, state = self.token_losses(batch, self.lanes.take(batch))
        self.lanes.keep(batch, state)
        aux.backward(losses, self.weight * scale)
        sequences = np.repeat(rows.sequence, rows.lengths)
        return Losses(losses.detach(), sequences, self.targets_in(batch))

    def token_losses(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        """The (N,) losses of the real tokens, and the state to carry on."""
        y, state = self.token_outputs(batch, state)
        graph = self.compiled.loss(len(y)) if self.compiled else nullcontext()
        with graph, self.machine.autocast(), self.loss_noise(batch):
            losses = self.objective.loss(y, batch)
        self.validate_losses(losses, "real token", len(y))
        return losses, state

    def targets_in(self, batch: Batch) -> Tensor | np.ndarray:
        """(N,) each real token's number of targets."""
        counted = self.objective.counted
        return batch.real(counted) if counted else np.ones(batch.rows.lengths.sum(), np.int8)

    def score(self, rows: Rows) -> Iterator[Scored]:
        batch = self.load(rows)
        y, state = self.token_outputs(batch, self.lanes.take(batch))
        self.lanes.keep(batch, state)
        yield self.token_scores(y, batch)

    def token_scores(self, y: Tensor, batch: Batch) -> Scored:
        with self.machine.autocast():
            scores = self.objective.all_scores(y, batch)
        tokens = batch.rows.by_token()
        return self.corpus.offsets[tokens.sequence] + tokens.start, scores

    def token_outputs(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        """The (N, ...) outputs at the real tokens, and the state to carry on."""
        if isinstance(batch, PackedStep):
            return self.forward_packed(batch, state)
        y, _, state = self.forward(batch, state)
        return self.real_outputs(y, batch), state

    def real_outputs(self, y: Tensor, batch: Batch) -> Tensor:
        if y.shape[1] != batch.width:
            raise SeqexpError(
                "This task has a target at every token, so no backbone may subsample."
            )
        return batch.real(y)

    def loss_keys(self, batch: Batch) -> dict[str, np.ndarray]:
        """(N, 1), since the loss sees each real token as a row."""
        tokens = batch.rows.by_token()
        return {"keys": batch.random("head", tokens.start[:, None], tokens.sequence)}
