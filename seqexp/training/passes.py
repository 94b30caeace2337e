"""Running a task over the rows of one plan, with their state."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from seqexp.batching.batch import Batch
from seqexp.batching.collate import collate
from seqexp.batching.plan import Plan, Rows
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.models.dropout import keyed
from seqexp.models.state import map_state
from seqexp.tasks.task import SequenceTask, Task, TokenTask
from seqexp.training.lanes import Lanes
from seqexp.training.machine import Machine


class Pass:
    """Forward passes over a plan's steps, which must come in order."""

    def __init__(
        self,
        task: Task,
        corpus: Corpus,
        plan: Plan,
        machine: Machine,
        seed: int = 0,
        epoch: int = 0,
    ) -> None:
        self.task, self.corpus, self.plan, self.machine = task, corpus, plan, machine
        self.seed, self.epoch = seed, epoch
        self.lanes = Lanes(plan.lanes)

    def collate(self, rows: Rows) -> Batch:
        return collate(self.corpus, rows, self.machine.device, self.seed, self.epoch)

    def batches(self) -> Iterator[Batch]:
        """This process's share of each step in which it has one."""
        world = self.machine.world
        for rows in self.plan:
            if len(share := rows.share(world.rank, world.size)):
                yield self.collate(share)

    def whole(self, sequences: np.ndarray) -> Batch:
        return self.collate(Rows.whole(sequences, self.corpus.lengths))

    def forward(self, batch: Batch, carry: bool = True) -> tuple[Tensor, Tensor]:
        """The task's per-token part. Without `carry`, the lanes are neither read nor changed."""
        carry = carry and self.plan.windowed
        with self.machine.autocast(), self._dropout(batch):
            y, lengths, state = self.task(batch, self.lanes.take(batch) if carry else None)
        if carry:
            self.lanes.keep(batch.tensor(batch.rows.lane), state)
        return y, lengths

    def at_tokens(self, function: Callable[[Tensor, Batch], Any], batch: Batch) -> Any:
        """Run a token task's `loss` or `score`."""
        y, _ = self.forward(batch)
        if y.shape[1] != batch.width:
            raise SeqexpError(
                "This task has a target at every token, so no backbone may subsample."
            )
        with self.machine.autocast():
            return function(batch.real(y), batch)

    def _dropout(self, batch: Batch) -> AbstractContextManager[None]:
        if not self.task.training:
            return nullcontext()
        return keyed(batch.tensor(batch.random("dropout", batch.positions)))


def on_host(lengths: Tensor, batch: Batch) -> list[int]:
    """Output lengths as integers, without waiting for the device if they are the input's."""
    return (batch.rows.lengths if lengths is batch.lengths else lengths).tolist()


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

    def backward(self, rows: Rows, scale: Tensor | float = 1.0) -> Losses:
        """`scale` multiplies the gradient, to keep fp16 from underflowing."""
        task, batch, weight = self.task, self.collate(rows), self.weight * scale
        if isinstance(task, TokenTask):
            values = self.at_tokens(task.loss, batch)
            (values.sum() * weight).backward()
            targets = len(values) if task.counted is None else batch.real(task.counted).sum()
            return Losses(values.detach(), np.repeat(rows.sequence, rows.lengths), targets)
        if self.plan.windowed:
            losses = self._enter(rows[batch.first], weight)
            self._backward_window(batch, weight)
            return losses
        values = self._whole_loss(*self.forward(batch), batch)
        (values.sum() * weight).backward()
        return Losses(values.detach(), rows.sequence, int(self._targets[rows.sequence].sum()))

    def _whole_loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        assert isinstance(self.task, SequenceTask)
        return self.task.loss(y.float(), lengths, batch)

    def _enter(self, rows: Rows, weight: Tensor | float) -> Losses:
        if not len(rows):
            return Losses(torch.zeros(0, device=self.machine.device), rows.sequence, 0)
        batch = self.whole(rows.sequence)
        with torch.no_grad():
            y, lengths = self.forward(batch, carry=False)
        y = y.float().requires_grad_()
        values = self._whole_loss(y, lengths, batch)
        (values.sum() * weight).backward()
        assert y.grad is not None
        # fp16's scale may change while the gradient waits, so it waits unweighted.
        gradients = zip(rows.lane.tolist(), y.grad / weight, on_host(lengths, batch), strict=True)
        self.pending |= {lane: gradient[:length] for lane, gradient, length in gradients}
        return Losses(values.detach(), rows.sequence, int(self._targets[rows.sequence].sum()))

    def _backward_window(self, batch: Batch, weight: Tensor | float) -> None:
        y, lengths = self.forward(batch)
        slices = []
        for lane, length in zip(batch.rows.lane.tolist(), on_host(lengths, batch), strict=True):
            gradient = self.pending.pop(lane)
            slices.append(gradient[:length])
            if len(gradient) > length:
                self.pending[lane] = gradient[length:]
        gradient = pad_sequence(slices, batch_first=True) * weight
        if y.requires_grad:
            y[:, : gradient.shape[1]].backward(gradient.to(y.dtype))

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
