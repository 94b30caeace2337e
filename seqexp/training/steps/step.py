"""What every step is: from some of a plan's rows to their gradient, or to their scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch, HostWork, PackedStep
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.errors import SeqexpError
from seqexp.models.backbone import Backbone, State, map_state
from seqexp.models.dropout import Dropout, Layout, find_layouts, key_positions, keyed, keyed_at
from seqexp.tasks.probe import TRIAL_WIDTH
from seqexp.tasks.task import Task
from seqexp.training.compilation import Compiled
from seqexp.training.lanes import FreshLanes, Lanes
from seqexp.training.loading import BatchLoader

Scored = tuple[np.ndarray, dict[str, Any]]
"""The indices of some of a corpus's tokens or sequences, and their scores."""


@dataclass
class Losses:
    """The losses that one backward pass met, each with its sequence and its target count."""

    values: Tensor
    sequences: np.ndarray
    counts: Tensor | np.ndarray

    @property
    def targets(self) -> Any:
        return self.counts.sum()


class Step(ABC):
    """Runs the steps of one plan, in training or in evaluation, whichever mode the task is in."""

    def __init__(
        self, task: Task, loader: BatchLoader, lanes: Lanes, compiled: Compiled | None = None
    ) -> None:
        self.task = task
        self.objective: Any = task.objective
        self.loader = loader
        self.corpus = loader.corpus
        self.plan = loader.plan
        self.machine = loader.machine
        self.lanes = lanes
        self.compiled = compiled
        self.token_work = [self._dropout_keys, *task.forward_host_work()] if task.training else []
        """What a forward pass asks of each token on the host."""

    @abstractmethod
    def backward(self, rows: Rows, scale: Tensor | float = 1.0) -> Losses:
        """Add the gradient of a part of a step to the parameters.

        Args:
            scale: Multiplies the gradient, to keep fp16 from underflowing.
        """

    @abstractmethod
    def score(self, rows: Rows) -> Iterator[Scored]:
        """Evaluate a part of a step."""

    def scores(self) -> Iterator[Scored]:
        """Evaluate this process's share of the whole plan."""
        for rows in self.parts():
            yield from self.score(rows)

    @abstractmethod
    def loss_keys(self, batch: Batch) -> dict[str, np.ndarray]:
        """The `keys` from which a `Dropout` in the loss takes its masks."""

    @cached_property
    def targets(self) -> np.ndarray:
        """Each sequence's number of targets."""
        return self.corpus.per_sequence(self.objective.targets)

    @cached_property
    def weight(self) -> float:
        """One constant for the epoch, so that a target weighs the same in any step."""
        return self.plan.full_steps / int(self.targets.sum())

    def parts(self) -> Iterator[Rows]:
        """This process's parts of every step."""
        return (part for rows in self.plan for part in self.loader.parts(rows))

    def load(self, rows: Rows, works: Sequence[HostWork] = ()) -> Batch:
        """The rows' batch, with the arrays of the forward pass's host work and of `works`."""
        shape = self.compiled.shape_for(rows) if self.compiled else None
        goes_on = rows.stop < self.corpus.lengths[rows.sequence]
        # Padding would enter the state of a row that goes on, as in a length warm-up.
        if shape is not None and (rows.lengths[goes_on] == shape.width).all():
            rows = replace(rows, pad_to=shape.width)
        return self.loader.load(rows, self.token_work, [*self.lanes.host_work(), *works])

    def forward(
        self, batch: Batch, state: State, may_compile: bool = True
    ) -> tuple[Tensor, Tensor, State]:
        """The task on a padded batch: the (B, T, ...) outputs, their lengths, and the state."""
        compiled = self.compiled if may_compile else None
        graph = compiled.model(batch) if compiled else nullcontext()
        with graph, self.machine.autocast(), self._dropout(batch):
            return self.task(batch, state)

    def forward_packed(self, batch: PackedStep, state: State) -> tuple[Tensor, State]:
        """The task on a packed batch: the (N, ...) outputs, and the state."""
        wants_state = not isinstance(self.lanes, FreshLanes)
        graph = self.compiled.model(batch) if self.compiled else nullcontext()
        with graph, self.machine.autocast(), self._dropout(batch.tokens):
            return self.task.forward_packed(batch, state, wants_state)

    def _dropout(self, batch: Batch) -> AbstractContextManager[None]:
        if not self.task.training:
            return nullcontext()
        return keyed_at(batch.derived(self._dropout_keys), self.layouts)

    def _dropout_keys(self, batch: Batch) -> dict[Any, np.ndarray]:
        start = batch.rows.start
        step_start = start - start % self.plan.window
        positions = key_positions(start, batch.width, self.layouts, step_start)
        return {stride: batch.random("dropout", at) for stride, at in positions.items()}

    @cached_property
    def layouts(self) -> list[Layout]:
        """How the input of each call of `Dropout` follows the batch's rows and tokens."""
        corpus, plan = self.corpus, self.plan
        if self.loader.packs:
            return []
        longest = int(corpus.lengths.max())

        def trial(count: int, width: int) -> None:
            zeros = np.zeros(count, np.int64)
            sequence, stop = zeros + corpus.lengths.argmax(), zeros + min(width, longest)
            batch = collate(corpus, Rows(sequence, zeros, stop, zeros, width), self.machine.device)
            with self.machine.autocast(), keyed(batch.tensor(batch.positions)):
                self.task(batch, None)

        # A window is a multiple of any stride, so it shows the stride exactly.
        cuts, window = plan.windowed and plan.window < longest, self.loader.division.window
        width = 2 * window if window else min(TRIAL_WIDTH, longest)
        return find_layouts(self.task, trial, plan.window if cuts else width)

    @cached_property
    def loss_work(self) -> list[HostWork]:
        """What the loss asks of the host in training."""
        works = self.objective.loss_host_work()
        return [*works, self.loss_keys] if self._loss_may_drop else works

    @cached_property
    def _loss_may_drop(self) -> bool:
        """Whether the objective has a `Dropout` outside any backbone, which its loss might call."""
        modules = set(self.objective.modules())
        for backbone in [module for module in modules if isinstance(module, Backbone)]:
            modules -= set(backbone.modules())
        return any(isinstance(module, Dropout) and module.p for module in modules)

    def loss_noise(self, batch: Batch) -> AbstractContextManager[None]:
        if not self._loss_may_drop:
            return nullcontext()
        return keyed(batch.derived(self.loss_keys)["keys"])

    def validate_losses(self, losses: Tensor, unit: str, count: int) -> None:
        """A mean, or a loss that has broadcast to a square, would train with the wrong weights."""
        if losses.shape != (count,):
            raise SeqexpError(
                f"{type(self.objective).__name__}.loss must give one loss for each {unit}, of "
                f"shape ({count},), not {tuple(losses.shape)}."
            )

    def carried(self) -> dict[str, Any]:
        """The attributes that a step changes, as they are now, so that it can be taken again."""
        return {"lanes": copy(self.lanes)}

    def state_dict(self) -> dict[str, Any]:
        """What this process's lanes hold in the middle of an epoch."""
        world, device = self.machine.world, self.machine.device
        lanes = torch.arange(self.lanes.count)[world.rank :: world.size].clone()
        state = map_state(Tensor.cpu, self.lanes.select(lanes.to(device)))
        return {"device": device.type, "lanes": lanes, "state": state}

    def load_state_dict(self, shares: list[dict[str, Any]]) -> None:
        """Take up this process's lanes from each process's `state_dict`, however many they were."""
        device = self.machine.device
        for share in shares:
            state = share["state"]
            if share["device"] != device.type:
                # Autocast chooses half precision differently on each kind of device.
                state = map_state(_at_least_float32, state)
            self.lanes.restore(share["lanes"].numpy(), map_state(lambda t: t.to(device), state))


def _at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
