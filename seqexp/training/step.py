"""One step, from a plan's rows to their gradient: the batch, the state, the loss and backward."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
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
from seqexp.models.backbone import Backbone, State, keeping_buffers, map_state, own_losses, reset
from seqexp.models.dropout import Dropout, Layout, find_layouts, keyed, keyed_at, replaying
from seqexp.tasks.task import SequenceTask, Task, TokenTask
from seqexp.training.device import Machine

_TRIAL_WIDTH = 48


class Lanes:
    """State that is carried from one window to the next, kept by lane."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.state: State = None

    def take(self, batch: Batch) -> State:
        """The state with which the batch's rows start: fresh where a sequence starts."""
        if batch.first.all():
            return None
        state = self.select(batch.tensor(batch.rows.lane))
        return reset(state, batch.tensor(batch.first)) if batch.first.any() else state

    def select(self, lanes: Tensor) -> State:
        return map_state(lambda kept: kept.index_select(0, lanes), self.state)

    def widen(self, count: int) -> None:
        """Have at least `count` lanes."""
        if count > self.count:
            self.count, more = count, count - self.count
            self.state = map_state(
                lambda t: torch.cat([t, t.new_zeros(more, *t.shape[1:])]), self.state
            )

    @torch.no_grad()
    def keep(self, lanes: Tensor, state: State) -> None:
        """Keep a copy that is cut off from the graph."""
        if self.state is None:
            self.state = map_state(lambda new: new.new_zeros(self.count, *new.shape[1:]), state)
        map_state(lambda new, kept: kept.index_copy_(0, lanes, new.to(kept)), state, self.state)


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
        self.resident: Mapping[str, Tensor] = {}
        self.collating = 0.0
        """Seconds spent on batches."""

    def collate(self, rows: Rows) -> Batch:
        began = time.perf_counter()
        batch = collate(
            self.corpus, rows, self.machine.device, self.seed, self.epoch, self.resident
        )
        self.collating += time.perf_counter() - began
        return batch

    def batches(self) -> Iterator[Batch]:
        """This process's parts of each step."""
        return (self.collate(part) for rows in self.plan for part in self.machine.parts(rows))

    def whole(self, sequences: np.ndarray) -> Batch:
        return self.collate(Rows.whole(sequences, self.corpus.lengths))

    def forward(self, batch: Batch, lanes: Lanes | None = None) -> tuple[Tensor, Tensor]:
        """The task's per-token part, with the state in `lanes` or else in the pass's own."""
        lanes, carries = lanes or self.lanes, self.plan.carries
        with self.machine.autocast(), self.noise(batch):
            y, lengths, state = self.task(batch, lanes.take(batch) if carries else None)
        if carries:
            lanes.keep(batch.tensor(batch.rows.lane), state)
        return y, lengths

    def finished(
        self, batches: Iterable[Batch], lanes: Lanes | None = None
    ) -> Iterator[tuple[int, Tensor]]:
        """Run consecutive windows, and give each sequence with its whole `y` as it ends."""
        begun: dict[int, list[Tensor]] = defaultdict(list)
        for batch in batches:
            y, lengths = self.forward(batch, lanes)
            rows = zip(
                batch.rows.sequence.tolist(), y, on_host(lengths, batch), batch.last, strict=True
            )
            for sequence, row, length, last in rows:
                begun[sequence].append(row[:length].clone())
                if last:
                    yield sequence, torch.cat(begun.pop(sequence))

    def together(self, ys: dict[int, Tensor]) -> tuple[Tensor, Tensor, Batch]:
        """Whole sequences' `y` as the arguments of a whole-sequence loss."""
        batch, lengths = self.whole(np.array(list(ys))), np.array([len(y) for y in ys.values()])
        return (
            pad_sequence(list(ys.values()), batch_first=True).float(),
            batch.tensor(lengths),
            batch,
        )

    def at_tokens(self, function: Callable[[Tensor, Batch], Any], batch: Batch) -> Any:
        """Run a token task's `loss` or `score`."""
        y, _ = self.forward(batch)
        if y.shape[1] != batch.width:
            raise SeqexpError(
                "This task has a target at every token, so no backbone may subsample."
            )
        with self.machine.autocast(), self.head_noise(batch):
            return function(batch.real(y), batch)

    def noise(self, batch: Batch) -> AbstractContextManager[None]:
        """Key the dropout of the task's per-token part."""
        if not self.task.training:
            return nullcontext()

        def keys(counters: np.ndarray) -> Tensor:
            return batch.tensor(batch.random("dropout", counters))

        return keyed_at(keys, batch.rows.start, batch.width, self._layouts)

    def head_noise(self, batch: Batch) -> AbstractContextManager[None]:
        """Key the dropout of a loss, which sees real tokens as rows, or else whole sequences."""
        if not self.task.training or not self._drops:
            return nullcontext()
        keys = batch.random("head", batch.positions)
        if isinstance(self.task, TokenTask):
            keys = keys[batch.positions < batch.rows.stop[:, None]][:, None]
        return keyed(batch.tensor(keys))

    @cached_property
    def _drops(self) -> bool:
        """Whether there is a `Dropout` outside the backbones, which a loss might call."""
        inside = {m for b in self.task.modules() if isinstance(b, Backbone) for m in b.modules()}
        return any(isinstance(m, Dropout) and m.p and m not in inside for m in self.task.modules())

    @cached_property
    def _layouts(self) -> list[Layout]:
        def forward(count: int, width: int) -> None:
            zeros, stop = np.zeros(count, np.int64), min(width, int(self.corpus.lengths.max()))
            rows = Rows(zeros + self.corpus.lengths.argmax(), zeros, zeros + stop, zeros, width)
            batch = collate(self.corpus, rows, self.machine.device)
            with self.machine.autocast(), keyed(batch.tensor(batch.positions)):
                self.task(batch, None)

        # A window is a multiple of any stride, so it shows the rate exactly.
        longest = int(self.corpus.lengths.max())
        windows = self.plan.windowed and self.plan.window < longest
        width = self.plan.window if windows else min(_TRIAL_WIDTH, longest)
        return find_layouts(self.task, forward, width)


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


def largest_step(plan: Plan) -> Rows:
    """The step with the most positions or, under windows, the longest sequences entering."""
    if plan.windowed:
        longest = np.argsort(plan.lengths)[-plan.lanes :]
        return next(Rows.whole(longest, plan.lengths).windows(plan.window))
    return plan[int((plan.rows * plan.widths).argmax())]


def try_largest_step(run: TrainingPass) -> None:
    """Run it backwards with room set aside for the optimiser. The caller clears the gradient."""
    task = run.task
    moments = [torch.empty_like(p) for p in task.parameters() if p.requires_grad for _ in range(2)]
    with keeping_buffers(task):
        for part in run.machine.parts(largest_step(run.plan)):
            run.backward(part)
    del moments
