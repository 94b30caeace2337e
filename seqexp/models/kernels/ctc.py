"""CTC's loss, deterministic and with its lengths on the device, one operator each way.

A row with L labels has 2L + 1 states: its labels, with a blank (symbol 0) around each. `paths[0]`
is Graves's alpha in logs: for each frame and state, the probability of all the ways to get there.
`paths[1]` is his beta, the same from the other end. Both include the frame's own symbol, and are
-inf in the padding.

The CPU's kernel saves no paths. It works out the gradient while a row's paths are in the cache, and
saves `shares`: for each frame and symbol, the share of the probability that passes there.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqexp.models.kernels.choice import kernels_for


def ctc(y: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """(B,) negative log-likelihoods, in float32 at least.

    A row that has no alignment has an infinite loss and no gradient. The gradient is that of `y`
    itself. PyTorch's adds `exp(y)` to it, which a `log_softmax` cancels.

    Args:
        y: (B, T, V) log-probabilities.
        lengths: (B,) real frames. A negative length counts as zero.
        labels: (B, L), of which the first `counts` in each row are real.
    """
    y = y if y.dtype == torch.float64 else y.float()
    directions = 2 if y.requires_grad and torch.is_grad_enabled() else 1
    return torch.ops.seqexp.ctc(y, lengths, labels, counts, directions)[0]


def _empty_outputs(
    y: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor, directions: int
) -> tuple[Tensor, Tensor]:
    rows, width = y.shape[:2]
    if y.is_cpu and not kernels_for("ctc", y.device).SAVES_PATHS:
        return y.new_empty(rows), y.new_empty(directions - 1, *y.shape)
    return y.new_empty(rows), y.new_empty(directions, rows, width, 2 * labels.shape[1] + 1)


def _empty_gradient(y: Tensor, *_: Tensor) -> Tensor:
    return y.new_empty(y.shape)


def _forward(
    y: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor, directions: int
) -> tuple[Tensor, Tensor]:
    losses, saved = _empty_outputs(y, lengths, labels, counts, directions)
    integers = (tensor.long().contiguous() for tensor in (lengths, labels, counts))
    with torch.cuda.device_of(y):
        kernels_for("ctc", y.device, y.dtype).forward(y, *integers, losses, saved)
    return losses, saved


def _backward(y: Tensor, labels: Tensor, counts: Tensor, *others: Tensor) -> Tensor:
    d_y = _empty_gradient(y).zero_()
    tensors = (tensor.contiguous() for tensor in (labels.long(), counts.long(), *others))
    with torch.cuda.device_of(y):
        kernels_for("ctc", y.device, y.dtype).backward(y, *tensors, d_y)
    return d_y


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    y, _, labels, counts, directions = inputs
    assert directions == 2, "The gradient needs the paths from both ends."
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(y, labels, counts, *output)


@once_differentiable
def _differentiate(ctx: Any, d_losses: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    d_y = None if d_losses is None else torch.ops.seqexp.ctc_backward(*ctx.saved_tensors, d_losses)
    return d_y, None, None, None, None


torch.library.define(
    "seqexp::ctc",
    "(Tensor y, Tensor lengths, Tensor labels, Tensor counts, int directions) -> (Tensor, Tensor)",
)
torch.library.define(
    "seqexp::ctc_backward",
    "(Tensor y, Tensor labels, Tensor counts, Tensor losses, Tensor saved, Tensor d_losses)"
    " -> Tensor",
)
torch.library.impl("seqexp::ctc", "default", _forward)
torch.library.impl("seqexp::ctc_backward", "default", _backward)
torch.library.register_fake("seqexp::ctc", _empty_outputs)
torch.library.register_fake("seqexp::ctc_backward", _empty_gradient)
torch.library.register_autograd("seqexp::ctc", _differentiate, setup_context=_save)
