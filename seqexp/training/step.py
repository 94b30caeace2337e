"""One step, from a plan's rows to their gradient: the batch, the state, the loss and backward."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from seqexp.batching.batch import Batch, HostWork
from seqexp.batching.plan import Plan, Rows
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.models.backbone import Backbone, keeping_buffers, map_state, own_losses
from seqexp.models.dropout import replaying
from seqexp.tasks.task import SequenceTask, Task, TokenTask
from seqexp.training.compilation import Compiled
from seqexp.training.device import Machine
from seqexp.training.forward import Job, Pass, host_lengths
from seqexp.training.lanes import Lanes, Pending

# Without gradients a position takes far less memory, so a first pass may hold more of them than a
# step: this many times as many, or this many, whichever is more.
_FIRST_PASS_STEPS, _FIRST_PASS_POSITIONS = 4, 8192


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
    The weights are updated in between, so the later windows train on a stale gradient.
    """

    def __init__(
        self, task: Task, corpus: Corpus, plan: Plan, machine: Machine, seed: int, epoch: int
    ) -> None:
        super().__init__(task, corpus, plan, machine, seed, epoch)
        self.pending = Pending(plan.lanes)
        self.compiled: Compiled | None = None
        backbones = [module for module in task.modules() if isinstance(module, Backbone)]
        self._merges = plan.carries and {b.merges_windows for b in backbones} == {True}
        self._targets = task.targets(corpus)
        self.weight = len(plan) / int(self._targets.sum())
        """One constant for the epoch, so that a target weighs the same in any step."""

    @replaying()
    def backward(self, rows: Rows, scale: Tensor | float = 1.0) -> Losses:
        """`scale` multiplies the gradient, to keep fp16 from underflowing."""
        task, weight = self.task, self.weight * scale
        if isinstance(task, SequenceTask) and self.plan.windowed:
            losses = self._enter(task, rows[rows.start == 0], weight)
            self._backward_window(rows, weight)
            return losses
        batch = self._batch(rows, self.loss_work())
        with own_losses() as own:
            if isinstance(task, TokenTask):
                values = self.at_tokens(task.loss, batch)
                _require_one_each(task, values, "real token", int(rows.lengths.sum()))
                targets = len(values) if task.counted is None else batch.real(task.counted).sum()
                losses = Losses(values.detach(), np.repeat(rows.sequence, rows.lengths), targets)
            else:
                assert isinstance(task, SequenceTask)
                y, lengths = self.forward(batch)
                values = self._sequence_losses(task, y.float(), lengths, batch.sequences)
                losses = self._of_sequences(values, batch.sequences)
        _backpropagate([values, *own], weight)
        return losses

    def _batch(self, rows: Rows, works: list[HostWork]) -> Batch:
        if self.compiled and (shape := self.compiled.shape_for(rows)):
            rows = replace(rows, pad_to=shape.width)
        return self.batch(rows, works)

    def forward(self, batch: Batch, lanes: Lanes | None = None) -> tuple[Tensor, Tensor]:
        with self.compiled.running(batch.rows) if self.compiled else nullcontext():
            return super().forward(batch, lanes)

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
        # With the longest first, the rows that go on into a piece are the first of the last one's.
        rows = rows[np.argsort(-self.corpus.lengths[rows.sequence], kind="stable")]
        whole = Rows.whole(rows.sequence, self.corpus.lengths)
        pieces, works = list(whole.windows(self._first_width(len(rows)))), self.forward_work(False)
        if len(pieces) == 1:
            batch, *_ = batches = self.send([Job(whole, works + self.loss_work())])
        else:
            jobs = Job(whole, self.loss_work()), *(Job(piece, works) for piece in pieces)
            batch, *batches = self.send(jobs)
        y, lengths = self._first_pass(batches, batch)
        with own_losses() as own:
            values = self._sequence_losses(task, y.requires_grad_(), lengths, batch)
        _backpropagate([values, *own], weight)
        assert y.grad is not None
        # fp16's scale may change while the gradient waits, so it waits unweighted.
        self.pending.add(rows.lane, y.grad / weight, host_lengths(lengths, batch))
        return self._of_sequences(values, batch)

    def _first_width(self, rows: int) -> int:
        """The tokens that a first pass takes at once from each of so many rows."""
        plan, machine = self.plan, self.machine
        # A mask that does not follow the tokens is drawn anew in each window.
        if not self._merges or any(len(layout.time) != 1 for layout in self.layouts):
            return plan.window
        usual = max(_FIRST_PASS_STEPS * plan.lanes * plan.window, _FIRST_PASS_POSITIONS)
        positions = (plan.max_tokens or usual) // (machine.accumulate * machine.world.size)
        return max(1, positions // (rows * plan.window)) * plan.window

    @torch.no_grad()
    def _first_pass(self, pieces: list[Batch], whole: Batch) -> tuple[Tensor, Tensor]:
        """The whole sequences' `y` and its lengths."""
        ys, counts, state = [], [], None
        for piece in pieces:
            state = map_state(itemgetter(slice(len(piece))), state) if self.plan.carries else None
            y, lengths, state = self.run_task(piece, state)
            ys.append(y.float())
            counts.append(lengths)
        if len(pieces) == 1:
            return ys[0].detach(), lengths
        if all(own is piece.lengths for own, piece in zip(counts, pieces, strict=True)):
            tall = (pad(y, (0, 0) * (y.ndim - 1) + (0, len(whole) - len(y))) for y in ys)
            return torch.cat([*tall], dim=1), whole.lengths
        # Only its lengths tell how much of each piece a backbone that subsamples has filled.
        parts = list(zip(ys, map(host_lengths, counts, pieces), strict=True))
        rows = [
            torch.cat([y[i, : n[i]] for y, n in parts if i < len(y)]) for i in range(len(whole))
        ]
        return pad_sequence(rows, batch_first=True), whole.tensor(np.array([*map(len, rows)]))

    def _backward_window(self, rows: Rows, weight: Tensor | float) -> None:
        batch = self._batch(rows, [self._pending_places])
        with own_losses() as own:
            y, lengths = self.forward(batch)
        counts = host_lengths(lengths, batch)
        if lengths is batch.lengths and y.shape[1] == batch.width:
            places = batch.derived(self._pending_places)["places"]
        else:
            places = batch.tensor(self.pending.places(rows.lane, counts, y.shape[1]))
        gradient = self.pending.take(places, batch, counts)
        if y.requires_grad:
            _backpropagate([y * gradient, *own], weight)

    def _pending_places(self, batch: Batch) -> dict[str, np.ndarray]:
        return {"places": self.pending.places(batch.rows.lane, batch.rows.lengths, batch.width)}

    def state_dict(self) -> list[dict[str, Any]]:
        """The state and pending gradients of all processes' lanes. Every process must call it."""
        world = self.machine.world
        lanes = torch.arange(self.lanes.count)[world.rank :: world.size].clone()
        state = self.lanes.select(lanes.to(self.machine.device))
        return world.gather(
            {
                "device": self.machine.device.type,
                "lanes": lanes,
                "state": map_state(Tensor.cpu, state),
                "pending": {
                    lane: g.to("cpu", copy=True) for lane, g in self.pending.by_lane().items()
                },
            }
        )

    def load_state_dict(self, shares: list[dict[str, Any]]) -> None:
        """Take up this process's lanes, however many processes saved them."""
        device, world = self.machine.device, self.machine.world
        for share in shares:
            state = share["state"]
            if share["device"] != device.type:
                # Autocast chooses half precision differently on each kind of device.
                state = map_state(_at_least_single, state)
            self.lanes.restore(share["lanes"].numpy(), map_state(lambda t: t.to(device), state))
            for lane, gradient in share["pending"].items():
                if lane % world.size == world.rank:
                    lengths = np.array([len(gradient)])
                    self.pending.add(np.array([lane]), gradient[None].to(device), lengths)


def _at_least_single(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _backpropagate(losses: list[Tensor], weight: Tensor | float) -> None:
    total, *more = map(torch.sum, losses)
    (sum(more, total) * weight).backward()


def _require_one_each(task: Task, values: Tensor, unit: str, count: int) -> None:
    """A mean, or a loss that has broadcast to a square, would train with the wrong weights."""
    if values.shape != (count,):
        raise SeqexpError(
            f"{type(task).__name__}.loss must give one loss for each {unit}, of shape ({count},), "
            f"not {tuple(values.shape)}."
        )


def largest_step(plan: Plan) -> Rows:
    """The step with the most positions or, under windows, the longest sequences entering."""
    if plan.windowed:
        longest = np.argsort(plan.lengths)[-plan.lanes :]
        return next(Rows.whole(longest, plan.lengths).windows(plan.window))
    return plan[int(plan.positions.argmax())]


def try_largest_step(run: TrainingPass) -> None:
    """Run it backwards with room set aside for the optimiser. The caller clears the gradient."""
    task = run.task
    moments = [torch.empty_like(p) for p in task.parameters() if p.requires_grad for _ in range(2)]
    with keeping_buffers(task):
        for part in run.parts(largest_step(run.plan)):
            run.backward(part)
    del moments
