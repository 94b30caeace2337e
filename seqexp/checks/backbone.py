"""A backbone alone, on random input."""

from collections.abc import Iterator

import torch
from torch import Tensor

from seqexp.batching.batch import mask_of
from seqexp.checks.finding import Finding, gradients, relative_gap, without_global_dropout
from seqexp.errors import SeqexpError
from seqexp.models.backbone import Backbone, BackboneFactory
from seqexp.models.dropout import keyed
from seqexp.models.state import State, reset

_INPUT_SIZE = 6


def check_backbone(factory: BackboneFactory, window: int = 12) -> Iterator[Finding]:
    def fresh(training: bool = False) -> Backbone:
        torch.manual_seed(0)
        backbone = factory(_INPUT_SIZE).train(training)
        without_global_dropout(backbone)
        return backbone

    random = torch.Generator().manual_seed(0)
    sizes = (4 * window, 2 * window + window // 2, window + 1, window)
    lengths = torch.tensor(sizes)
    x, other = torch.randn(2, len(lengths), sizes[0], _INPUT_SIZE, generator=random)
    full = torch.full_like(lengths, sizes[0])

    refilled = torch.where(mask_of(lengths, x.shape[1])[..., None], x, 3 * other)
    longer = torch.cat([x, other[:, :window]], dim=1)
    plain = _train_once(fresh(True), x, lengths)
    # Zeroed padding still counts in a mean, which shows only when there is more of it.
    for what, padded in {"padding": refilled, "more padding": longer}.items():
        gap = max(map(relative_gap, plain, _train_once(fresh(True), padded, lengths)))
        yield Finding("invariance", f"{what} changes no output, gradient or statistic", gap)

    together = _rows(fresh(), x, lengths)
    alone = [_rows(fresh(), x[i : i + 1, :n], lengths[i : i + 1])[0] for i, n in enumerate(sizes)]
    yield Finding(
        "invariance", "a row gives the same alone as in a batch", relative_gap(together, alone)
    )

    used = fresh()
    _rows(used, other, full)
    gap = relative_gap(together, _rows(used, x, lengths))
    yield Finding("invariance", "no state is left over from the batch before", gap)

    if used.causal:
        changed = torch.cat([x[:, :window], other[:, window:]], dim=1)
        seen = len(_rows(fresh(), x[:, :window], full.clamp(max=window))[0])
        past = ([row[:seen] for row in _rows(fresh(), each, full)] for each in (x, changed))
        yield Finding("composition", "no output depends on a later token", relative_gap(*past))

    if used.carries_state:
        yield from _check_state(fresh(), _rows(fresh(), x, full), x, other, window)


def _check_state(
    backbone: Backbone, whole: list[Tensor], x: Tensor, other: Tensor, window: int
) -> Iterator[Finding]:
    def in_windows(values: Tensor, state: State) -> tuple[Tensor, State]:
        pieces = []
        for piece in values.split(window, dim=1):
            y, _, state = backbone(piece, torch.full((len(piece),), piece.shape[1]), state)
            pieces.append(y)
        return torch.cat(pieces, dim=1), state

    y, state = in_windows(x, None)
    yield Finding(
        "invariance", "windows with carried state equal the whole", relative_gap(whole, y)
    )
    _, state = in_windows(other, state)
    y, _ = in_windows(x, reset(state, torch.ones(len(x), dtype=torch.bool)))
    yield Finding(
        "invariance", "a state that is reset to zeros starts afresh", relative_gap(whole, y)
    )


def _rows(backbone: Backbone, x: Tensor, lengths: Tensor) -> list[Tensor]:
    name, size = type(backbone).__name__, getattr(backbone, "output_size", None)
    match backbone(x, lengths, None):
        case (Tensor() as y, Tensor() as kept, _) if y.ndim == 3 and kept.shape == lengths.shape:
            lengths = kept
        case _:
            raise SeqexpError(
                f"{name}.forward must return (y, lengths, state), with y as (rows, tokens, size)."
            )
    if (len(y), y.shape[2]) != (len(x), size):
        raise SeqexpError(
            f"{name} gives y the shape {tuple(y.shape)} for {len(x)} rows, and its output_size is "
            f"{size}. y must be (rows, tokens, output_size)."
        )
    return [row[:length] for row, length in zip(y, lengths.tolist(), strict=True)]


def _train_once(backbone: Backbone, x: Tensor, lengths: Tensor) -> list[list[Tensor]]:
    """The real outputs, the gradients and the buffers after one pass."""
    with keyed(torch.arange(len(x) * x.shape[1]).view(-1, len(x)).T.contiguous()):
        rows = _rows(backbone, x, lengths)
    if (total := torch.cat(rows).sin().sum()).requires_grad:
        total.backward()
    return [rows, gradients(backbone), list(backbone.buffers())]
