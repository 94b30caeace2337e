"""Self-attention within packed sequences.

Sequences of similar length are padded into a group, which attends as any padded batch does. So no
score is computed across a boundary, and not even a NaN crosses one. The number of groups grows with
the logarithm of the longest length, and not with the number of sequences.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from seqexp.models.attention import attend_around, attend_with_past
from seqexp.models.history import latest, latest_indices, latest_wanted
from seqexp.models.packing import Packing
from seqexp.models.selection import HostIndices, Indices, put_back, select, selection

# A group's padding may be this share of its real tokens, and so many tokens more.
_PADDING_SHARE, _FREE_PADDING = 0.1, 128


def around_indices(packing: Packing) -> HostIndices:
    """Each group's mask, and the selections of its tokens and of its sequences."""
    indices = {}
    tokens = [np.empty(0, np.int64)]
    members = [np.empty(0, np.int64)]
    for group, rows in enumerate(_similar_lengths(packing.lengths)):
        positions = np.arange(packing.lengths[rows[0]])
        real = indices["real", group] = positions < packing.lengths[rows, None]
        tokens.append(np.where(real, packing.starts[rows, None] + positions, -1).ravel())
        members.append(rows)
    indices |= selection("grouped", np.concatenate(tokens), len(packing.sequences))
    return indices | selection("members", np.concatenate(members), len(packing))


def attend_around_packed(
    indices: Indices, projected: Tensor, heads: int, context: int | None
) -> Tensor:
    """`attend_around` from (N, 3H) to (N, H), given the `around_indices`."""
    groups = zip(_grouped(indices, projected), _real(indices), strict=True)
    attended = [attend_around(group, real, heads, context) for group, real in groups]
    return _ungrouped(indices, attended, projected)


def back_indices(packing: Packing, context: int | None) -> HostIndices:
    """The `around_indices`, and those of the next state if the caller wants one."""
    indices = around_indices(packing)
    # Under a long context the state is as large as a padded batch.
    if packing.wants_state and context:
        indices |= latest_indices(packing, context - 1)
    return indices


def attend_back_packed(
    indices: Indices, projected: Tensor, past: Tensor | None, missing: Tensor | None,
    heads: int, context: int | None,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """`attend_back` from (N, 3H) to (N, H), given the `back_indices`.

    Without a context, the next `past` comes from `all_seen`.
    """
    past = None if past is None else past.to(projected.dtype)
    rows = _rows(indices, past), _rows(indices, missing)
    groups = zip(_grouped(indices, projected), *rows, strict=True)
    attended = [attend_with_past(*group, heads, context)[0] for group in groups]
    after = None
    if context and latest_wanted(indices, context - 1):
        after = latest(indices, _keys_and_values(projected), past, context - 1)
    return _ungrouped(indices, attended, projected), after


def all_seen(packing: Packing, projected: Tensor, past: Tensor | None) -> Tensor:
    """(B, S, 2H) each sequence's past and new keys and values, after zeros if it is shorter."""
    longest = int(packing.lengths.max(initial=0))
    past = None if past is None else pad(past.to(projected.dtype), (0, 0, longest, 0))
    history = longest if past is None else past.shape[1]
    return latest(packing.derived(_Latest(history)), _keys_and_values(projected), past, history)


@dataclass(frozen=True)
class _Latest:
    history: int

    def __call__(self, packing: Packing) -> HostIndices:
        return latest_indices(packing, self.history)


def _keys_and_values(projected: Tensor) -> Tensor:
    return projected[:, projected.shape[1] // 3 :]


def _similar_lengths(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Groups of the sequences that are not empty, each with its longest first."""
    left = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(left):
        real = lengths[left].cumsum()
        padding = (lengths[left[0]] - lengths[left]).cumsum()
        size = np.count_nonzero(padding <= _PADDING_SHARE * real + _FREE_PADDING)
        yield left[:size]
        left = left[size:]


def _real(indices: Indices) -> list[Tensor]:
    """Each group's (B, T) mask."""
    return [mask for key, mask in indices.items() if key[0] == "real"]


def _grouped(indices: Indices, x: Tensor) -> list[Tensor]:
    masks = _real(indices)
    groups = select(x, indices, "grouped").split([real.numel() for real in masks])
    return [group.unflatten(0, real.shape) for group, real in zip(groups, masks, strict=True)]


def _rows(indices: Indices, values: Tensor | None) -> list[Tensor | None]:
    """Each group's part of something that has a row for each sequence."""
    sizes = [len(real) for real in _real(indices)]
    if values is None:
        return [None] * len(sizes)
    return list(select(values, indices, "members").split(sizes))


def _ungrouped(indices: Indices, attended: list[Tensor], projected: Tensor) -> Tensor:
    if not attended:
        return projected[:, : projected.shape[1] // 3]
    return put_back(torch.cat([group.flatten(0, 1) for group in attended]), indices, "grouped")
