"""PyTorch's fused AdamW kernel, without `torch.optim.Optimizer`.

That class imports the compiler, which takes a second, and its wrappers slow down a tiny step.
"""

from typing import Any

import torch
from torch import Tensor, nn

Group = dict[str, Any]


class FusedAdamW:
    """It has as much of an optimiser's interface as the `Updater` and a `GradScaler` use.

    Each group has its `params`, `lr` and `weight_decay`, and may have an `eps`.
    """

    _step_supports_amp_scaling = True
    found_inf: Tensor
    """During a step under loss scaling: 1 if the step is to be skipped, and otherwise 0."""

    def __init__(self, groups: list[Group], betas: tuple[float, float], eps: float) -> None:
        self.param_groups = [{"eps": eps} | group for group in groups]
        self.state: dict[nn.Parameter, dict[str, Tensor]] = {}
        self._weights = [weight for group in groups for weight in group["params"]]
        self._betas = betas

    @torch.no_grad()
    def step(self) -> None:
        skipped = getattr(self, "found_inf", None)
        for group in self.param_groups:
            self._update(group, skipped)

    def _update(self, group: Group, skipped: Tensor | None) -> None:
        weights = group["params"]
        states = [self._state_of(weight, "exp_avg", "exp_avg_sq") for weight in weights]
        counts = [state["step"] for state in states]
        torch._foreach_add_(counts, 1)
        torch._fused_adamw_(
            weights,
            [weight.grad for weight in weights],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            counts,
            lr=group["lr"],
            beta1=self._betas[0],
            beta2=self._betas[1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
            found_inf=skipped,
        )
        if skipped is not None:
            torch._foreach_sub_(counts, [skipped] * len(counts))

    def _state_of(self, weight: nn.Parameter, *names: str) -> dict[str, Tensor]:
        if weight not in self.state:
            self.state[weight] = {"step": weight.new_zeros((), dtype=torch.float32)}
            self.state[weight] |= {name: torch.zeros_like(weight) for name in names}
        return self.state[weight]

    def state_dict(self) -> dict[str, Any]:
        states = {i: self.state[w] for i, w in enumerate(self._weights) if w in self.state}
        return {"state": states, "param_groups": [{} for _ in self.param_groups]}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        """The kernel checks no sizes."""
        self.state = {}
        for index, state in stored["state"].items():
            weight = self._weights[index]
            for name, values in self._state_of(weight, *state.keys() - {"step"}).items():
                if values.shape != state[name].shape:
                    raise ValueError(f"{name} has another shape than its parameter")
                values.copy_(state[name])
