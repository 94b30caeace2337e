"""A softmax's loss over a large vocabulary, in memory that does not grow with the rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

_CPU_LOGITS, _GPU_LOGITS = 1 << 25, 1 << 28
"""The most logits in a block. A step with more is taken a block of rows at a time."""


def softmax_loss(layer: nn.Linear, y: Tensor, targets: Tensor) -> Tensor:
    """(N,) negative log-probabilities of the `targets` under `softmax(layer(y))`.

    On a CPU it takes one (N, V) buffer, where autograd would take four. A GPU has a fused softmax,
    and in deterministic mode would do this version's scatter by sorting. Where there are several
    blocks, the backward pass computes each one's logits again.
    """
    rows = _block_rows(layer, y)
    if len(y) <= rows:
        if not y.is_cpu or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
            return _plain_loss(layer, y, targets)
        return _SoftmaxLoss.apply(y, layer.weight, layer.bias, targets[:, None])
    if y.is_cpu:
        return _in_one_buffer(layer, y, targets, rows)[0]
    again = partial(checkpoint, _plain_loss, layer, use_reentrant=False, preserve_rng_state=False)
    return torch.cat(list(map(again, y.split(rows), targets.split(rows))))


def softmax_scores(layer: nn.Linear, y: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """For evaluation: the losses of `softmax_loss`, and each row's most probable id."""
    rows = _block_rows(layer, y)
    if y.is_cpu and len(y) > rows:
        return _in_one_buffer(layer, y, targets, rows)
    losses, best = [], []
    for block, block_targets in zip(y.split(rows), targets.split(rows), strict=True):
        logits = layer(block)
        losses.append(_cross_entropy(logits, block_targets, layer.weight.dtype))
        best.append(logits.argmax(dim=-1))
        del logits  # Two blocks would otherwise be held at once.
    return torch.cat(losses), torch.cat(best)


def _block_rows(layer: nn.Linear, y: Tensor) -> int:
    return max(1, (_CPU_LOGITS if y.is_cpu else _GPU_LOGITS) // layer.out_features)


def _plain_loss(layer: nn.Linear, y: Tensor, targets: Tensor) -> Tensor:
    return _cross_entropy(layer(y), targets, layer.weight.dtype)


def _cross_entropy(logits: Tensor, targets: Tensor, dtype: torch.dtype) -> Tensor:
    """Under CUDA's autocast, PyTorch's own would round each loss to the type of the logits."""
    return nn.functional.nll_loss(logits.log_softmax(-1, dtype=dtype), targets, reduction="none")


def _in_one_buffer(layer: nn.Linear, y: Tensor, ids: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """glibc would not reuse a freed block's memory for the next, so all blocks share a buffer."""
    y = y.to(layer.weight.dtype)
    return _BlockedLoss.apply(y, layer.weight, layer.bias, ids[:, None], rows)


class _SoftmaxLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        logits = torch.addmm(bias, y, weight.t())
        logits -= logits.amax(dim=1, keepdim=True)
        chosen = logits.gather(1, targets)
        totals = logits.exp_().sum(dim=1, keepdim=True)
        # The gradient is softmax minus one-hot. This is that, times each row's total.
        logits.scatter_(1, targets, logits.gather(1, targets) - totals)
        ctx.save_for_backward(y, weight, logits, totals)
        return (totals.log() - chosen).squeeze(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor | None, ...]:
        y, weight, errors, totals = ctx.saved_tensors
        # Scaling the (N, H) side of each product saves a pass over the buffer.
        scale = d_losses[:, None] / totals
        return (errors @ weight) * scale, errors.t() @ (y * scale), errors.t().mv(scale[:, 0]), None


class _BlockedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, y: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, rows: int
    ) -> tuple[Tensor, Tensor]:
        losses, log_totals = y.new_empty(targets.shape), y.new_empty(targets.shape)
        best = torch.empty_like(targets)
        for block, logits in _logits(y, weight, bias, rows):
            largest, best[block] = logits.max(dim=1, keepdim=True)
            chosen = logits.sub_(largest).gather(1, targets[block])
            rest = logits.exp_().sum(dim=1, keepdim=True).log()
            losses[block] = rest - chosen
            log_totals[block] = rest + largest
        ctx.save_for_backward(y, weight, bias, targets, log_totals)
        ctx.rows = rows
        return losses.squeeze(1), best.squeeze(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_losses: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        y, weight, bias, targets, log_totals = ctx.saved_tensors
        d_y, d_weight, d_bias = map(torch.zeros_like, (y, weight, bias))
        for block, logits in _logits(y, weight, bias, ctx.rows):
            scale = d_losses[block, None]
            errors = logits.sub_(log_totals[block]).exp_()
            errors.scatter_(1, targets[block], errors.gather(1, targets[block]) - 1)
            d_y[block].addmm_(errors, weight).mul_(scale)
            d_weight.addmm_(errors.t(), y[block] * scale)
            d_bias.addmv_(errors.t(), scale[:, 0])
        return d_y, d_weight, d_bias, None, None


def _logits(y: Tensor, weight: Tensor, bias: Tensor, rows: int) -> Iterator[tuple[slice, Tensor]]:
    """Each block's logits, which overwrite those before."""
    buffer = y.new_empty(rows, len(weight))
    for start in range(0, len(y), rows):
        block = slice(start, start + rows)
        yield block, torch.addmm(bias, y[block], weight.t(), out=buffer[: len(y) - start])
