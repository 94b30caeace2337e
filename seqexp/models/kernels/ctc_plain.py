"""CTC's definition, for devices that have no kernel. It takes a few operations for each frame."""

from collections.abc import Callable
from functools import partial
from types import ModuleType

import torch
from torch import Tensor, inf
from torch.nn.functional import pad

from seqexp.models.kernels.self_check import Comparison, noise

SAVES_PATHS = True


def forward(
    y: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor, losses: Tensor, paths: Tensor
) -> None:
    paths.fill_(-inf)
    symbols, emitted = _states(y, labels, counts)
    states = torch.arange(symbols.shape[1], device=y.device)
    ends = 2 * counts[:, None]
    real = torch.arange(y.shape[1], device=y.device) < lengths[:, None]
    last = _walk(emitted, symbols, real, states == 0, states <= ends, paths[0])
    losses.copy_(-last.where((states == ends) | (states == ends - 1), -inf).logsumexp(dim=1))
    if len(paths) == 2:
        start, used = (states == ends).flip(1), (states <= ends).flip(1)
        _walk(emitted.flip(1, 2), symbols.flip(1), real.flip(1), start, used, paths[1])
        paths[1] = paths[1].flip(1, 2)


def backward(
    y: Tensor, labels: Tensor, counts: Tensor, losses: Tensor, paths: Tensor,
    d_losses: Tensor, d_y: Tensor,
) -> None:  # fmt: skip
    symbols, emitted = _states(y, labels, counts)
    through = paths[0] + paths[1]
    shares = (through - emitted + losses[:, None, None]).exp() * -d_losses[:, None, None]
    # On CUDA this sum has a fixed order when deterministic algorithms are on.
    d_y.scatter_add_(2, symbols[:, None].expand_as(shares), shares.where(through != -inf, 0))


def comparison(kernels: ModuleType, device: torch.device, dtype: torch.dtype) -> Comparison:
    """The first row has more frames and states than a block of the Triton kernels holds."""
    shapes = (3, 330, 8), (3,), (3, 260, 7)
    logits, d_losses, scores = noise(*shapes, device=device, dtype=dtype)
    lengths, counts = torch.tensor([[330, 20, 3], [260, 7, 0]], device=device)
    return Comparison(
        kernel=partial(_both_ways, kernels.forward, kernels.backward),
        definition=partial(_both_ways, forward, backward),
        inputs=[logits.log_softmax(-1), lengths, 1 + scores.argmax(-1), counts, d_losses],
        # The first loss is in the hundreds, and its rounding error is a gradient's relative error.
        tolerance=1e-2,
    )


@torch.no_grad()
def _both_ways(
    forward: Callable[..., None], backward: Callable[..., None], *inputs: Tensor
) -> list[Tensor]:
    y, lengths, labels, counts, d_losses = inputs
    losses, d_y = torch.full_like(d_losses, torch.nan), torch.zeros_like(y)
    paths = y.new_empty(2, *y.shape[:2], 2 * labels.shape[1] + 1)
    forward(y, lengths, labels, counts, losses, paths)
    backward(y, labels, counts, losses, paths, d_losses, d_y)
    return [*losses, *d_y]


def _states(y: Tensor, labels: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Each state's symbol (B, S), and its log-probability at each frame (B, T, S)."""
    rows, columns = labels.shape
    symbols = labels.new_zeros(rows, 2 * columns + 1)
    symbols[:, 1::2] = labels * (torch.arange(columns, device=y.device) < counts[:, None])
    return symbols, y.gather(2, symbols[:, None].expand(-1, y.shape[1], -1))


def _walk(
    emitted: Tensor, symbols: Tensor, real: Tensor, start: Tensor, used: Tensor, paths: Tensor
) -> Tensor:
    """Fill `paths` at real frames and used states, and return each row's last real frame."""
    # A path may skip the blank between two labels that differ.
    skips = symbols != pad(symbols, (2, 0))[:, :-2]
    now = emitted.new_zeros(symbols.shape).masked_fill(~start, -inf)
    for t in range(real.shape[1]):
        before = pad(now, (2, 0), value=-inf)
        arriving = now.logaddexp(before[:, 1:-1]).logaddexp(before[:, :-2].where(skips, -inf))
        now = torch.where(real[:, t, None], arriving + emitted[:, t], now)
        paths[:, t] = now
    paths.masked_fill_(~(real[:, :, None] & used[:, None]), -inf)
    return now
