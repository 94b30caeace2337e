"""The step for a loss that is a sum over tokens, under any strategy."""

from collections.abc import Iterator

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
            y, state = self.token_outputs(batch, self.lanes.take(batch))
            with self.machine.autocast(), self.loss_noise(batch):
                losses = self.objective.loss(y, batch)
        self.validate_losses(losses, "real token", len(y))
        self.lanes.keep(batch, state)
        aux.backward(losses, self.weight * scale)

        counted = self.objective.counted
        targets = len(losses) if counted is None else batch.real(counted).sum()
        return Losses(losses.detach(), np.repeat(rows.sequence, rows.lengths), targets)

    def scores(self) -> Iterator[Scored]:
        for rows in self.parts():
            batch = self.load(rows)
            y, state = self.token_outputs(batch, self.lanes.take(batch))
            with self.machine.autocast():
                scores = self.objective.score(y, batch)
            self.lanes.keep(batch, state)
            tokens = rows.by_token()
            yield self.corpus.offsets[tokens.sequence] + tokens.start, scores

    def token_outputs(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        """The (N, ...) outputs at the real tokens, and the state to carry on."""
        if isinstance(batch, PackedStep):
            return self.forward_packed(batch, state)
        y, _, state = self.forward(batch, state)
        if y.shape[1] != batch.width:
            raise SeqexpError(
                "This task has a target at every token, so no backbone may subsample."
            )
        return batch.real(y), state

    def loss_keys(self, batch: Batch) -> dict[str, np.ndarray]:
        """(N, 1), since the loss sees each real token as a row."""
        tokens = batch.rows.by_token()
        return {"keys": batch.random("head", tokens.start[:, None], tokens.sequence)}
