"""What every step is: from some of a plan's rows to their gradient, or to their scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch, HostWork
from seqexp.batching.plan import Rows
from seqexp.errors import SeqexpError
from seqexp.models.backbone import Backbone, map_state
from seqexp.models.dropout import Dropout, keyed
from seqexp.training.forward import Forward
from seqexp.training.lanes import Lanes

Scored = tuple[np.ndarray, dict[str, Any]]
"""The indices of some of a corpus's tokens or sequences, and their scores."""


@dataclass
class Losses:
    """The losses that one backward pass met, each with its sequence, and their target count."""

    values: Tensor
    sequences: np.ndarray
    targets: Tensor | int


class Step(ABC):
    """Runs the steps of one plan, in training or in evaluation, whichever mode the task is in."""

    def __init__(self, forward: Forward, lanes: Lanes) -> None:
        self.forward = forward
        self.lanes = lanes
        self.task = forward.task
        self.objective: Any = forward.task.objective
        self.loader = forward.loader
        self.corpus = forward.loader.corpus
        self.plan = forward.loader.plan
        self.machine = forward.loader.machine
        self._lane_work = lanes.host_work()

    @abstractmethod
    def backward(self, rows: Rows, scale: Tensor | float = 1.0) -> Losses:
        """Add the gradient of a part of a step to the parameters.

        Args:
            scale: Multiplies the gradient, to keep fp16 from underflowing.
        """

    @abstractmethod
    def scores(self) -> Iterator[Scored]:
        """Evaluate this process's share of the whole plan."""

    @abstractmethod
    def loss_keys(self, batch: Batch) -> dict[str, np.ndarray]:
        """The `keys` from which a `Dropout` in the loss takes its masks."""

    @cached_property
    def targets(self) -> np.ndarray:
        """Each sequence's number of targets."""
        return self.objective.targets(self.corpus)

    @cached_property
    def weight(self) -> float:
        """One constant for the epoch, so that a target weighs the same in any step."""
        return len(self.plan) / int(self.targets.sum())

    def parts(self) -> Iterator[Rows]:
        """This process's parts of every step."""
        return (part for rows in self.plan for part in self.loader.parts(rows))

    def load(self, rows: Rows, works: Sequence[HostWork] = ()) -> Batch:
        """The rows' batch, with the arrays of the forward pass's host work and of `works`."""
        compiled = self.forward.compiled
        shape = compiled.shape_for(rows) if compiled else None
        if shape is not None:
            rows = replace(rows, pad_to=shape.width)
        return self.loader.load(rows, self.forward.host_work, [*self._lane_work, *works])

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


def backpropagate(losses: Sequence[Tensor], weight: Tensor | float) -> None:
    total = losses[0].sum()
    for loss in losses[1:]:
        total = total + loss.sum()
    (total * weight).backward()
