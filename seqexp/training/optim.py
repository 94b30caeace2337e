"""Optimisers, the schedules of their learning rates, and the update of the weights."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from inspect import signature
from itertools import chain, product
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from seqexp.errors import SeqexpError
from seqexp.settings import Natural, NonNegative, Positive, Share
from seqexp.training.adamw import FusedAdamW
from seqexp.training.device import Machine
from seqexp.training.muon import MuonWithAdamW, hidden_matrices
from seqexp.training.parameters import parameters_of

Optimiser = torch.optim.Optimizer | FusedAdamW


@dataclass(frozen=True, kw_only=True)
class Group:
    """Another `lr` or `weight_decay` for the `parts`, or else for the part of the group's name."""

    parts: list[str] | None = None
    lr: NonNegative | None = None
    weight_decay: NonNegative | None = None


@dataclass(frozen=True, kw_only=True)
class Optim(ABC):
    """The settings are described in `conf/optim`."""

    lr: Positive
    weight_decay: NonNegative = 0.0
    clip: Positive | None = 1.0
    schedule: Literal["cosine", "linear", "constant", "exponential", "wsd"] = "cosine"
    warmup: Share = 0.0
    final_lr: NonNegative = 0.0
    cooldown: Share = 0.2
    decay: Positive = 0.5
    decay_after: Natural = 4
    decay_weights_only: bool = True
    groups: dict[str, Group] | None = None
    ema: Share | None = None

    def __post_init__(self) -> None:
        if self.final_lr > self.lr:
            raise SeqexpError(f"final_lr={self.final_lr} must not exceed lr={self.lr}.")
        if self.schedule == "wsd" and not 0 < self.cooldown <= 1 - self.warmup + 1e-9:
            raise SeqexpError("cooldown must be above 0, and must leave room for warmup.")

    @abstractmethod
    def build(self, parameters: list[dict[str, Any]]) -> Optimiser: ...

    def grouped(self, model: nn.Module) -> list[dict[str, Any]]:
        """The optimiser's parameter groups. A parameter takes the first group that names it."""
        owners: dict[nn.Parameter, Group] = {}
        for name, group in (self.groups or {}).items():
            for parameter in parameters_of(model, group.parts or [name], f"optim.groups.{name}"):
                owners.setdefault(parameter, group)
        spared = _spared(model) if self.decay_weights_only else set()
        own_eps = {
            parameter: module.adam_eps
            for module in model.modules()
            if hasattr(module, "adam_eps")
            for parameter in module.parameters()
        }
        found: dict[tuple[float, float, Any], list[nn.Parameter]] = defaultdict(list)
        for parameter in model.parameters():
            if not parameter.requires_grad:
                continue
            group = owners.get(parameter, Group())
            decay = self.weight_decay if group.weight_decay is None else group.weight_decay
            lr = self.lr if group.lr is None else group.lr
            found[lr, 0.0 if parameter in spared else decay, own_eps.get(parameter)].append(
                parameter
            )
        return [
            {"params": members, "lr": lr, "weight_decay": decay} | ({"eps": eps} if eps else {})
            for (lr, decay, eps), members in found.items()
        ]

    def lr_at(self, done: float, epochs: float) -> float:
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
            case "wsd":
                factor = min(1.0, (1 - done) / self.cooldown)
        return (self.lr - self.final_lr) * ramp * factor + self.final_lr * ramp


@dataclass(frozen=True, kw_only=True)
class AdamW(Optim):
    betas: tuple[Share, Share] = (0.9, 0.99)
    eps: Positive = 1e-8
    weight_decay: NonNegative = 0.05
    warmup: Share = 0.05

    def build(self, parameters: list[dict[str, Any]]) -> Optimiser:
        return FusedAdamW(parameters, self.betas, self.eps)


@dataclass(frozen=True, kw_only=True)
class Muon(AdamW):
    """Muon for the backbone's matrices, and AdamW for all else."""

    momentum: Share = 0.95

    def grouped(self, model: nn.Module) -> list[dict[str, Any]]:
        matrices = hidden_matrices(model) - _spared(model)
        groups = []
        for group, muon in product(super().grouped(model), (True, False)):
            members = [weight for weight in group["params"] if (weight in matrices) == muon]
            if members:
                groups.append(group | {"params": members, "muon": muon})
        return groups

    def build(self, parameters: list[dict[str, Any]]) -> Optimiser:
        if not any(group["muon"] for group in parameters):
            raise SeqexpError("The backbone has no matrix for Muon to train. Use optim=adamw.")
        return MuonWithAdamW(parameters, self.betas, self.eps, self.momentum)


@dataclass(frozen=True, kw_only=True)
class AnyOptimiser(Optim):
    """Any subclass of `torch.optim.Optimizer` that takes a step from the gradient alone."""

    optimiser: partial[torch.optim.Optimizer]

    def __post_init__(self) -> None:
        super().__post_init__()
        kind: Any = self.optimiser.func
        needs = {
            "the loss many times in each step": issubclass(kind, torch.optim.LBFGS),
            "sparse gradients": issubclass(kind, torch.optim.SparseAdam),
            "other weights for evaluation than for training": hasattr(kind, "eval"),
        }
        unmet = [need for need, has_it in needs.items() if has_it]
        if unmet:
            raise SeqexpError(f"{kind.__name__} needs {unmet[0]}, which the trainer does not give.")
        groups = (self.groups or {}).values()
        decays = [self.weight_decay, *(group.weight_decay for group in groups)]
        if any(decays) and "weight_decay" not in signature(kind).parameters:
            raise SeqexpError(f"{kind.__name__} has no weight decay. Set optim.weight_decay=0.")

    def build(self, parameters: list[dict[str, Any]]) -> Optimiser:
        # A module's `adam_eps` may mean something else here.
        groups = [{k: v for k, v in group.items() if k != "eps"} for group in parameters]
        try:
            return self.optimiser(groups)
        except ValueError as error:
            raise SeqexpError(f"In optim: {error}") from error


@dataclass(frozen=True, kw_only=True)
class SGD(Optim):
    lr: Positive = 1.0
    momentum: Share = 0.9
    clip: Positive | None = 0.25

    def build(self, parameters: list[dict[str, Any]]) -> Optimiser:
        optimiser = torch.optim.SGD(
            parameters, self.lr, self.momentum, weight_decay=self.weight_decay, fused=True
        )
        if self.momentum:
            # The fused kernel would leave these uninitialised if fp16 skipped the first step.
            for parameter in chain.from_iterable(group["params"] for group in parameters):
                optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimiser


def _spared(model: nn.Module) -> set[nn.Parameter]:
    """Biases, norms, and what a module marks: by timm's method, or by Mamba's attribute."""
    spared = {p for p in model.parameters() if p.ndim < 2 or getattr(p, "_no_weight_decay", False)}
    for module in model.modules():
        if isinstance(module, nn.LayerNorm | nn.RMSNorm):
            spared.update(module.parameters())
        names = list(getattr(module, "no_weight_decay", list)())
        if names:
            spared.update(parameters_of(module, names, f"{type(module).__name__}.no_weight_decay"))
    return spared


class Average:
    """An exponential moving average of the weights, with Adam's bias correction."""

    def __init__(self, parameters: dict[str, nn.Parameter], decay: float) -> None:
        self._names = list(parameters)
        self._parameters: list[Tensor] = list(parameters.values())
        self._means = [parameter.detach().clone() for parameter in self._parameters]
        self._decay = decay
        self._steps = 0

    @torch.no_grad()
    def update(self) -> None:
        self._steps += 1
        share = (1 - self._decay) / (1 - self._decay**self._steps)
        torch._foreach_lerp_(self._means, self._parameters, share)

    @contextmanager
    def applied(self) -> Iterator[None]:
        kept = [parameter.detach().clone() for parameter in self._parameters]
        _copy(self._parameters, self._means)
        try:
            yield
        finally:
            _copy(self._parameters, kept)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps, "means": dict(zip(self._names, self._means, strict=True))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        _copy(self._means, [state["means"][name] for name in self._names])


@torch.no_grad()
def _copy(into: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for tensor, value in zip(into, values, strict=True):
        tensor.copy_(value)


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
        named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        parameters = list(named.values())
        sizes = [p.numel() for p in parameters]
        self.gradient = torch.zeros(sum(sizes), device=machine.device)
        for parameter, part in zip(parameters, self.gradient.split(sizes), strict=True):
            # The fused kernels pair a weight with its gradient by their places in memory.
            parameter.data = parameter.data.contiguous()
            parameter.grad = part.view_as(parameter)
        groups = optim.grouped(model)
        name_of = {parameter: name for name, parameter in named.items()}
        self.groups = [[name_of[parameter] for parameter in group["params"]] for group in groups]
        """The names of the parameters in each of the optimiser's groups."""
        self._factors = [group["lr"] / optim.lr for group in groups]
        self._optimiser: Any = optim.build(groups)
        self._settings = [dict(group) for group in self._optimiser.param_groups]
        self._average = Average(named, optim.ema) if optim.ema else None
        # Autocast may run cuDNN's recurrences in fp16 even under bf16, so that is scaled too.
        scaled = ("fp16", "bf16") if machine.device.type == "cuda" else ("fp16",)
        self._scaler = torch.GradScaler(machine.device.type, enabled=machine.precision in scaled)
        self._clip = optim.clip
        self._world = machine.world

    @property
    def nbytes(self) -> int:
        """The size of the gradient, the averaged weights and the optimiser's state."""
        states = tree_leaves(list(self._optimiser.state.values()))
        copies = 2 if self._average else 1
        return copies * self.gradient.nbytes + sum(getattr(each, "nbytes", 0) for each in states)

    def begin(self) -> Tensor | float:
        """Clear the gradient. Returns the factor by which this step's losses are to be scaled."""
        self.gradient.zero_()
        scaled = self._scaler.is_enabled()
        return self._scaler.scale(self.gradient.new_ones(())) if scaled else 1.0

    def step(self, lr: float) -> Update:
        self._world.sum_(self.gradient)
        scaled = self._scaler.is_enabled()
        skipped = ~self.gradient.isfinite().all() if scaled else False
        self._scaler.unscale_(self._optimiser)
        norm = self.gradient.dot(self.gradient).sqrt()
        if self._clip is not None:
            self.gradient *= (self._clip / (norm + 1e-6)).clamp(max=1.0)
        for group, factor in zip(self._optimiser.param_groups, self._factors, strict=True):
            group["lr"] = lr * factor
        self._scaler.step(self._optimiser)
        self._scaler.update()
        if self._average is not None:
            self._average.update()
        return Update(norm.nan_to_num(0.0, 0.0) if scaled else norm, skipped)

    def averaged(self) -> AbstractContextManager[None]:
        """Within the block the model has its averaged weights, if they are kept."""
        return nullcontext() if self._average is None else self._average.applied()

    def state_dict(self) -> dict[str, Any]:
        """Each parameter's state is under its name, and any other under its key in a tuple."""
        names = dict(enumerate(chain.from_iterable(self.groups)))
        states = self._optimiser.state_dict()["state"]
        # Some optimisers keep state in their groups too, such as an estimate of the rate.
        groups = [
            {
                key: now[key]
                for key in now.keys() - {"params"}
                if _is_state(now[key], first.get(key))
            }
            for first, now in zip(self._settings, self._optimiser.param_groups, strict=True)
        ]
        return {
            "optimiser": {names.get(key, (key,)): state for key, state in states.items()},
            "groups": groups,
            "scaler": self._scaler.state_dict(),
            "average": self._average.state_dict() if self._average else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        index_of = {name: index for index, name in enumerate(chain.from_iterable(self.groups))}
        states = {
            name[0] if isinstance(name, tuple) else index_of[name]: values
            for name, values in state["optimiser"].items()
        }
        loaded = self._optimiser.state_dict() | {"state": states}
        for group, changed in zip(loaded["param_groups"], state["groups"], strict=False):
            group |= changed
        self._optimiser.load_state_dict(loaded)
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        if self._average is not None:
            self._average.load_state_dict(state["average"])


def _is_state(value: object, first: object) -> bool:
    """Whether an entry of a group may have changed. The other entries are the config's."""
    return value is not first or isinstance(value, Tensor)
