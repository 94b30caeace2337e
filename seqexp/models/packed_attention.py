"""Self-attention within packed sequences.

On a GPU, fresh sequences take one call of a variable-length kernel. Otherwise sequences of similar
length are padded into a group, which attends as any padded batch does. So no score is computed
across a boundary. The number of groups grows with the logarithm of the longest length.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from seqexp.models.attention import Attention
from seqexp.models.history import latest
from seqexp.models.kernels.attention_varlen import kernel_for
from seqexp.models.packed_indices import PackedIndices
from seqexp.models.packing import Packing, offsets_of
from seqexp.models.selection import HostIndices, Indices, put_back, select, selection

# A group's padding may be this share of its real tokens, and so many tokens more.
_PADDING_SHARE, _FREE_PADDING = 0.1, 128


def _varlen_indices(packing: Packing) -> HostIndices:
    offsets = offsets_of(packing.lengths[packing.lengths > 0])
    return {"offsets": offsets, "positions": packing.positions}


def _group_indices(packing: Packing) -> HostIndices:
    """Each group's mask, and the selections of its tokens and of its sequences."""
    indices: HostIndices = {}
    tokens = [np.empty(0, np.int64)]
    members = [np.empty(0, np.int64)]
    for group, rows in enumerate(_similar_lengths(packing.lengths)):
        positions = np.arange(packing.lengths[rows[0]])
        real = indices["real", group] = positions < packing.lengths[rows, None]
        tokens.append(np.where(real, packing.starts[rows, None] + positions, -1).ravel())
        members.append(rows)
    indices |= selection("grouped", np.concatenate(tokens), len(packing.sequences))
    return indices | selection("members", np.concatenate(members), len(packing))


def attend_around_packed(attention: Attention, packed: PackedIndices, projected: Tensor) -> Tensor:
    """`Attention.around` from (N, 3H) to (N, H)."""
    if (at_once := _at_once(attention, packed, projected, causal=False)) is not None:
        return at_once
    indices = packed(_group_indices)
    groups = zip(_grouped(indices, projected), _real(indices), strict=True)
    attended = [attention.around(group, real) for group, real in groups]
    return _ungrouped(indices, attended, projected)


def attend_back_packed(
    attention: Attention, packed: PackedIndices,
    projected: Tensor, past: Tensor | None, missing: Tensor | None,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """From (N, 3H) to (N, H), and the next `past` if it is wanted."""
    packing = packed.packing
    past = None if past is None else past.to(projected.dtype)
    attended = _at_once(attention, packed, projected, causal=True) if past is None else None
    if attended is None:
        indices = packed(_group_indices)
        rows = _rows(indices, past), _rows(indices, missing)
        groups = zip(_grouped(indices, projected), *rows, strict=True)
        attended = _ungrouped(indices, [attention.back(*group)[0] for group in groups], projected)
    # Under a long context the state is as large as a padded batch.
    if not packing.wants_state:
        return attended, None
    new = projected[:, projected.shape[1] // 3 :]
    if attention.context:
        return attended, latest(packed, new, past, attention.context - 1)
    # Each sequence keeps all its keys and values, after zeros if it is not the longest.
    longest = int(packing.lengths.max(initial=0))
    past = None if past is None else pad(past, (0, 0, longest, 0))
    history = longest if past is None else past.shape[1]
    # That size is this pass's alone, so the next must not upload its indices.
    return attended, latest(PackedIndices(packing, set()), new, past, history)


def _at_once(
    attention: Attention, packed: PackedIndices, projected: Tensor, causal: bool
) -> Tensor | None:
    """The output of a variable-length kernel, if the device has one for this case."""
    query, key, value = projected.unflatten(1, (3, attention.heads, -1)).unbind(1)
    kernel = kernel_for(value, attention.context, causal)
    if kernel is None:
        return None
    indices, longest = packed(_varlen_indices), int(packed.packing.lengths.max())
    positions, offsets = indices["positions"], indices["offsets"]
    query, key = (attention.rotary.at(x, positions, longest) for x in (query, key))
    return kernel(query, key, value, offsets, longest, attention.context, causal).flatten(1)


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
