"""Optimisers, and the schedules of their learning rates."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from seqexp.settings import Natural, NonNegative, Positive, Share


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
