"""From summed gradients to new weights."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from seqexp.training.machine import Machine
from seqexp.training.optim import Optim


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
