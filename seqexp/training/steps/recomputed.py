"""Steps that are divided along time, and still have the gradient of their whole rows.

A part whose rows fit into one window runs as usual. Any other is sorted by length, so that the
active rows of each window form a prefix.
"""

from collections.abc import Iterator
from operator import itemgetter

import torch
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.batching.plan import Rows
from seqexp.models.aux_losses import AuxLosses
from seqexp.models.backbone import State, keeping_buffers, map_state
from seqexp.models.dropout import replaying
from seqexp.models.tape import Tape
from seqexp.training.loading import Request
from seqexp.training.steps.outputs import AllOutputs, MeanAndLast
from seqexp.training.steps.sequence import SequenceStep
from seqexp.training.steps.step import Losses, Scored, Step
from seqexp.training.steps.token import TokenStep


class RecomputedStep(Step):
    def windows(self, rows: Rows) -> list[Rows]:
        return list(rows.windows(self.loader.division.window or self.plan.window))

    @torch.no_grad()
    def first_pass(
        self, windows: list[Rows], tape: Tape | None = None
    ) -> Iterator[tuple[Tensor, Tensor, Batch]]:
        """Each window's outputs, their lengths and its batch."""
        state = None
        for index, rows in enumerate(windows):
            batch = self.load(rows)
            if not index:
                state = self.lanes.take(batch)
            if tape:
                tape.save(state)
            y, lengths, state = self.forward(batch, _first_rows(state, batch))
            yield y, lengths, batch
        # Only a row that fills the last window can go on in a later step.
        self.lanes.keep(batch, state)


class RecomputedTokenStep(RecomputedStep, TokenStep):
    def backward(self, rows: Rows, scale: Tensor | float = 1.0) -> Losses:
        windows, tape = self.windows(rows), Tape()
        if len(windows) < 2:
            return super().backward(rows, scale)
        with keeping_buffers(self.task):
            for _ in self.first_pass(windows, tape):
                pass

        # Losses wait for the next log line, so each row keeps only its sum.
        sums = torch.zeros(len(rows), dtype=torch.float64, device=self.machine.device)
        targets, counted = torch.zeros_like(sums, dtype=torch.long), self.objective.counted
        for window in reversed(windows):
            batch = self.load(window, self.loss_work)
            with tape.rewind() as state, replaying():
                with AuxLosses() as aux:
                    losses, state = self.token_losses(batch, _first_rows(state, batch))
                aux.backward(losses, self.weight * scale, tape.later_loss(state))
            sums[: len(batch)] += batch.padded(losses.detach().double()).sum(dim=1)
            targets[: len(batch)] += batch.lengths if counted is None else batch[counted].sum(dim=1)
        return Losses(sums, rows.sequence, targets)

    def score(self, rows: Rows) -> Iterator[Scored]:
        windows = self.windows(rows)
        if len(windows) < 2:
            yield from super().score(rows)
            return
        for y, _, batch in self.first_pass(windows):
            yield self.token_scores(self.real_outputs(y, batch), batch)


class RecomputedSequenceStep(RecomputedStep, SequenceStep):
    def backward(self, rows: Rows, scale: Tensor | float = 1.0) -> Losses:
        windows, tape, weight = self.windows(rows), Tape(), self.weight * scale
        if len(windows) < 2:
            return super().backward(rows, scale)
        with keeping_buffers(self.task):
            outputs = self._outputs(windows, tape)
        losses = self._differentiate_loss(rows, outputs, weight)

        for index in reversed(range(len(windows))):
            batch = self.load(windows[index])
            with tape.rewind() as state, replaying():
                with AuxLosses() as aux:
                    y, lengths, state = self.forward(batch, _first_rows(state, batch))
                if y.requires_grad:
                    later = outputs.window_loss(index, y, lengths).sum() + tape.later_loss(state)
                    aux.backward(later.new_zeros(()), weight, later)
        return Losses(losses, rows.sequence, self.targets[rows.sequence])

    @replaying()
    def _differentiate_loss(
        self, rows: Rows, outputs: AllOutputs, weight: Tensor | float
    ) -> Tensor:
        """Train the loss's own parameters, and leave the outputs' gradient with `outputs`."""
        (batch,) = self.loader.send([Request(rows, self.loss_work)])
        with AuxLosses() as aux:
            losses = self.sequence_losses(*outputs.joined(batch), batch)
        aux.backward(losses, weight)
        return losses.detach()

    def score(self, rows: Rows) -> Iterator[Scored]:
        windows = self.windows(rows)
        if len(windows) < 2:
            yield from super().score(rows)
            return
        outputs = self._outputs(windows)
        (batch,) = self.loader.send([Request(rows)])
        yield rows.sequence, self.objective.all_scores(*outputs.joined(batch), batch)

    def _outputs(self, windows: list[Rows], tape: Tape | None = None) -> AllOutputs:
        outputs = MeanAndLast() if self.objective.reads_mean_and_last else AllOutputs()
        for y, lengths, batch in self.first_pass(windows, tape):
            outputs.add(y, lengths, batch)
        return outputs


def _first_rows(state: State, batch: Batch) -> State:
    """The state of the rows that are still active in this window."""
    return map_state(itemgetter(slice(len(batch))), state)
