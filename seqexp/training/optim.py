"""Optimisers, the schedules of their learning rates, and the update of the weights."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from seqexp.settings import Natural, NonNegative, Positive, Share
from seqexp.training.device import Machine


@dataclass(frozen=True, kw_only=True)
class Optim(ABC):
    """The settings are described in `conf/optim`."""

    lr: Positive
    weight_decay: NonNegative = 0.0
    clip: Positive | None = None
    schedule: Literal["cosine", "linear", "constant", "exponential"] = "cosine"
    warmup: Share = 0.0
    decay: Positive = 0.5
    decay_after: Natural = 4

    @abstractmethod
    def build(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer: ...

    def rate(self, done: float, epochs: int) -> float:
        """The learning rate once the share `done` of all the run's real tokens is consumed."""
        ramp = min(1.0, done / self.warmup) if self.warmup else 1.0
        rest = max(0.0, done - self.warmup) / (1 - self.warmup)
        match self.schedule:
            case "cosine":
                factor = (1 + math.cos(math.pi * rest)) / 2
            case "linear":
                factor = 1 - rest
            case "exponential":
                factor = self.decay ** max(0, int(done * epochs) + 1 - self.decay_after)
            case "constant":
                factor = 1.0
        return self.lr * ramp * factor


@dataclass(frozen=True, kw_only=True)
class AdamW(Optim):
    betas: tuple[Share, Share] = (0.9, 0.999)

    def build(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            parameters, self.lr, self.betas, weight_decay=self.weight_decay, fused=True
        )


@dataclass(frozen=True, kw_only=True)
class SGD(Optim):
    momentum: Share = 0.0

    def build(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        optimiser = torch.optim.SGD(
            parameters, self.lr, self.momentum, weight_decay=self.weight_decay, fused=True
        )
        if self.momentum:
            # The fused kernel would leave these uninitialised if fp16 skipped the first step.
            for parameter in parameters:
                optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimiser


class Update(NamedTuple):
    """The gradient's norm before clipping, and whether loss scaling skipped the step."""

    norm: Tensor
    skipped: Tensor | bool


class Updater:
    """Sums the gradients over processes, clips them, and steps the optimiser.

    All gradients are views of one vector. So there is one message between processes, and a
    parameter that some step or process did not use gets a zero gradient, never a skipped update.
    """

    def __init__(self, model: nn.Module, optim: Optim, machine: Machine) -> None:
        parameters = [p for p in model.parameters() if p.requires_grad]
        sizes = [p.numel() for p in parameters]
        self.gradient = torch.zeros(sum(sizes), device=machine.device)
        for parameter, part in zip(parameters, self.gradient.split(sizes), strict=True):
            parameter.grad = part.view_as(parameter)
        self._optimiser = optim.build(parameters)
        # Autocast may run cuDNN's recurrences in fp16 even under bf16, so that is scaled too.
        scaled = ("fp16", "bf16") if machine.device.type == "cuda" else ("fp16",)
        self._scaler = torch.GradScaler(machine.device.type, enabled=machine.precision in scaled)
        self._clip, self._world = optim.clip, machine.world

    def begin(self) -> Tensor | float:
        """Clear the gradient. Returns the factor by which this step's losses are to be scaled."""
        self.gradient.zero_()
        scaled = self._scaler.is_enabled()
        return self._scaler.scale(self.gradient.new_ones(())) if scaled else 1.0

    def step(self, rate: float) -> Update:
        self._world.sum_(self.gradient)
        scaled = self._scaler.is_enabled()
        skipped = ~self.gradient.isfinite().all() if scaled else False
        self._scaler.unscale_(self._optimiser)
        norm = self.gradient.dot(self.gradient).sqrt()
        if self._clip is not None:
            self.gradient *= (self._clip / (norm + 1e-6)).clamp(max=1.0)
        for group in self._optimiser.param_groups:
            group["lr"] = rate
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return Update(norm.nan_to_num(0.0, 0.0) if scaled else norm, skipped)

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": self._optimiser.state_dict(), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimiser.load_state_dict(state["optimiser"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
