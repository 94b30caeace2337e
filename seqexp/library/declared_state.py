"""Streams and samples hand a model's state on, though its training may never have done so."""

import torch
from torch import Tensor

from seqexp.models.backbone import Backbone, keeping_buffers, state_fits
from seqexp.models.trials import eagerly, relative_gap

_WINDOWS = 16, 8
_ALLOWED = 5e-3


@torch.no_grad()
def loses_state(backbone: Backbone, input_size: int, device: torch.device) -> bool:
    """Whether two windows of random input give other outputs than both at once."""
    x = torch.randn(1, sum(_WINDOWS), input_size, generator=torch.Generator().manual_seed(0))

    def outputs(*windows: Tensor) -> list[Tensor]:
        ys, state = [], None
        for window in windows:
            lengths = torch.tensor([window.shape[1]], device=device)
            y, _, state = backbone(
                window.to(device), lengths, state if state_fits(state, 1) else None
            )
            ys.append(y)
        return [torch.cat(ys, dim=1)]

    gpus = [device] if device.type == "cuda" else []
    with eagerly(), keeping_buffers(backbone), torch.random.fork_rng(gpus):
        whole = outputs(x)
        noise = relative_gap(whole, outputs(x))
        return relative_gap(whole, outputs(*x.split(_WINDOWS, dim=1))) > _ALLOWED + 4 * noise
