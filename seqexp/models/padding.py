"""A guard for backbones that compute on their padding."""

from torch import Tensor

from seqexp.models.backbone import real_tokens
from seqexp.models.kernels.choice import cpu_kernels_accept

_HARMLESS = 1e3
"""Padding of this size overflows in no layer."""


def finite_padding(x: Tensor, lengths: Tensor | None) -> Tensor:
    """(B, T, D) whose padding cannot become NaN, which would pass any mask and reach gradients."""
    if lengths is None or not x.numel():
        return x
    if cpu_kernels_accept(x):  # There, looking costs a tenth of masking.
        low, high = x.detach().aminmax()
        if low.item() > -_HARMLESS and high.item() < _HARMLESS:
            return x
    return x.where(real_tokens(x, lengths)[..., None], 0)
