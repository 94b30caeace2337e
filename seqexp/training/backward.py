"""The gradient of any of a step's rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from seqexp.batching.batch import Batch
from seqexp.batching.plan import Plan, Rows
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.models.backbone import own_losses
from seqexp.models.dropout import replaying
from seqexp.models.state import map_state
from seqexp.tasks.task import SequenceTask, Task, TokenTask
from seqexp.training.lanes import Lanes
from seqexp.training.machine import Machine
from seqexp.training.passes import Pass, on_host


@dataclass
class Losses:
    """The losses that one backward pass met, each with its sequence, and their target count."""

    values: Tensor
    sequences: np.ndarray
    targets: Tensor | int


class TrainingPass(Pass):
    """Adds the gradient of any of a step's rows to the parameters.

    A whole-sequence loss under windows is differentiated when its sequence enters a lane. The
    gradient with respect to `y` then waits in `pending`, and each window backpropagates its slice.
    """

    def __init__(
        self, task: Task, corpus: Corpus, plan: Plan, machine: Machine, seed: int, epoch: int
    ) -> None:
        super().__init__(task, corpus, plan, machine, seed, epoch)
        self.pending: dict[int, Tensor] = {}
        self._targets = task.targets(corpus)
        self.weight = len(plan) / int(self._targets.sum())
        """One constant for the epoch, so that a target weighs the same in any step."""

    @replaying()
    def backward(self, rows: Rows, scale: Tensor | float = 1.0) -> Losses:
        """`scale` multiplies the gradient, to keep fp16 from underflowing."""
        task, batch, weight = self.task, self.collate(rows), self.weight * scale
        if isinstance(task, SequenceTask) and self.plan.windowed:
            losses = self._enter(task, rows[batch.first], weight)
            self._backward_window(batch, weight)
            return losses
        with own_losses() as own:
            if isinstance(task, TokenTask):
                values = self.at_tokens(task.loss, batch)
                _require_one_each(task, values, "real token", int(rows.lengths.sum()))
                targets = len(values) if task.counted is None else batch.real(task.counted).sum()
                losses = Losses(values.detach(), np.repeat(rows.sequence, rows.lengths), targets)
            else:
                assert isinstance(task, SequenceTask)
                y, lengths = self.forward(batch)
                values = self._sequence_losses(task, y.float(), lengths, batch)
                losses = self._of_sequences(values, batch)
        (sum(own, values.sum()) * weight).backward()
        return losses

    def _sequence_losses(
        self, task: SequenceTask, y: Tensor, lengths: Tensor, batch: Batch
    ) -> Tensor:
        with self.head_noise(batch):
            values = task.loss(y, lengths, batch)
        _require_one_each(task, values, "sequence", len(batch))
        return values

    def _of_sequences(self, values: Tensor, batch: Batch) -> Losses:
        sequences = batch.rows.sequence
        return Losses(values.detach(), sequences, int(self._targets[sequences].sum()))

    def _enter(self, task: SequenceTask, rows: Rows, weight: Tensor | float) -> Losses:
        if not len(rows):
            return Losses(torch.zeros(0, device=self.machine.device), rows.sequence, 0)
        # This pass takes the same windows as the second, so it keeps within the same budget.
        windows = Rows.whole(rows.sequence, self.corpus.lengths).windows(self.plan.window)
        with torch.no_grad():
            ended = dict(self.finished(map(self.collate, windows), Lanes(len(rows))))
        ys = {sequence: ended[sequence] for sequence in rows.sequence.tolist()}
        y, lengths, batch = self.together(ys)
        with own_losses() as own:
            values = self._sequence_losses(task, y.requires_grad_(), lengths, batch)
        (sum(own, values.sum()) * weight).backward()
        assert y.grad is not None
        # fp16's scale may change while the gradient waits, so it waits unweighted.
        gradients = zip(rows.lane.tolist(), y.grad / weight, ys.values(), strict=True)
        self.pending |= {lane: gradient[: len(real)] for lane, gradient, real in gradients}
        return self._of_sequences(values, batch)

    def _backward_window(self, batch: Batch, weight: Tensor | float) -> None:
        with own_losses() as own:
            y, lengths = self.forward(batch)
        slices = []
        rows = zip(batch.rows.lane.tolist(), on_host(lengths, batch), batch.last, strict=True)
        for lane, length, last in rows:
            gradient = self.pending.pop(lane)
            slices.append(gradient[:length])
            if not last:
                self.pending[lane] = gradient[length:]
        gradient = pad_sequence(slices, batch_first=True)
        if y.requires_grad:
            (sum(own, (y[:, : gradient.shape[1]] * gradient).sum()) * weight).backward()

    def state_dict(self) -> list[dict[str, Any]]:
        """The state and pending gradients of all processes' lanes. Every process must call it."""
        world = self.machine.world
        lanes = torch.arange(self.lanes.count)[world.rank :: world.size].clone()
        state = self.lanes.select(lanes.to(self.machine.device))
        return world.gather(
            {
                "lanes": lanes,
                "state": map_state(Tensor.cpu, state),
                "pending": {lane: g.to("cpu", copy=True) for lane, g in self.pending.items()},
            }
        )

    def load_state_dict(self, shares: list[dict[str, Any]]) -> None:
        """Take up this process's lanes, however many processes saved them."""
        device, world = self.machine.device, self.machine.world
        for share in shares:
            state = map_state(lambda tensor: tensor.to(device), share["state"])
            self.lanes.keep(share["lanes"].to(device), state)
            for lane, gradient in share["pending"].items():
                if lane % world.size == world.rank:
                    self.pending[lane] = gradient.to(device)


def _require_one_each(task: Task, values: Tensor, unit: str, count: int) -> None:
    """A mean, or a loss that has broadcast to a square, would train with the wrong weights."""
    if values.shape != (count,):
        raise SeqexpError(
            f"{type(task).__name__}.loss must give one loss for each {unit}, of shape ({count},), "
            f"not {tuple(values.shape)}."
        )
