"""Muon (Jordan et al., 2024), with steps scaled to the size of AdamW's (Liu et al., 2025).

`torch.optim.Muon` takes nothing but matrices, and multiplies in bfloat16, which most CPUs only
emulate. It would also wait for the device to learn whether loss scaling skips a step.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from seqexp.models.backbone import Backbone

_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5
_ADAMW_RMS = 0.2


def hidden_matrices(model: nn.Module) -> set[nn.Parameter]:
    """The backbones' weights that map vectors to vectors, so no embedding or depthwise filter."""
    backbones = [module for module in model.modules() if isinstance(module, Backbone)]
    return {
        weight
        for backbone in backbones
        for module in backbone.modules()
        if not isinstance(module, nn.Embedding | nn.EmbeddingBag)
        for weight in module.parameters(recurse=False)
        if weight.ndim > 1 and min(weight.shape[:2]) > 1
    }


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values moved near 1, by Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _COEFFICIENTS
    x = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class MuonWithAdamW(torch.optim.Optimizer):
    """Each group has its `lr` and `weight_decay`, and says by `muon` which of the two it takes."""

    _step_supports_amp_scaling = True
    found_inf: Tensor
    """During a step under loss scaling: 1 if the step is to be skipped, and otherwise 0."""

    def __init__(
        self, groups: list[dict[str, Any]], momentum: float, betas: tuple[float, float], eps: float
    ) -> None:
        # `fused` keeps a loaded count of steps on the device.
        super().__init__(groups, {"momentum": momentum, "betas": betas, "eps": eps, "fused": True})
        for group in self.param_groups:
            names = ["momentum_buffer"] if group["muon"] else ["exp_avg", "exp_avg_sq"]
            for weight in group["params"]:
                self.state[weight] = {name: torch.zeros_like(weight) for name in names}
                self.state[weight]["step"] = weight.new_zeros((), dtype=torch.float32)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        skipped = getattr(self, "found_inf", None)
        for group in self.param_groups:
            if group["muon"]:
                self._muon(group, skipped)
            else:
                self._adamw(group, skipped)

    def _muon(self, group: dict[str, Any], skipped: Tensor | None) -> None:
        beta, lr = group["momentum"], group["lr"]
        for weight in group["params"]:
            buffer = self.state[weight]["momentum_buffer"]
            momentum = buffer.lerp(weight.grad, 1 - beta)
            nesterov = weight.grad.lerp(momentum, beta).flatten(1)
            update = orthogonalised(nesterov).reshape(weight.shape)
            size = lr * _ADAMW_RMS * max(nesterov.shape) ** 0.5
            moved = (weight * (1 - lr * group["weight_decay"])).sub_(update, alpha=size)
            for old, new in [(buffer, momentum), (weight, moved)]:
                old.copy_(new if skipped is None else old.where(skipped > 0, new))

    def _adamw(self, group: dict[str, Any], skipped: Tensor | None) -> None:
        weights = group["params"]
        states = [self.state[weight] for weight in weights]
        adamw(
            weights,
            grads=[weight.grad for weight in weights],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            found_inf=skipped,
            amsgrad=False,
            maximize=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            **{key: group[key] for key in ("lr", "weight_decay", "eps")},
        )
