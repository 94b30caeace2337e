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
from seqexp.models.history import latest, latest_places, latest_wanted
from seqexp.models.packing import Packing
from seqexp.models.selection import HostPlaces, Places, put_back, select, selection

# A group's padding may be this share of its real tokens, and so many tokens more.
_PADDING_SHARE, _FREE_PADDING = 0.1, 128


def around_places(packing: Packing) -> HostPlaces:
    places, tokens, members = {}, [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for group, rows in enumerate(_similar_lengths(packing.lengths)):
        positions = np.arange(packing.lengths[rows[0]])
        real = places["real", group] = positions < packing.lengths[rows, None]
        tokens.append(np.where(real, packing.starts[rows, None] + positions, -1).ravel())
        members.append(rows)
    places |= selection("grouped", np.concatenate(tokens), len(packing.sequences))
    return places | selection("members", np.concatenate(members), len(packing))


def attend_around_packed(
    places: Places, projected: Tensor, heads: int, context: int | None
) -> Tensor:
    """`attend_around` on (N, 3H), with the places of `around_places`."""
    groups = zip(_grouped(places, projected), _real(places), strict=True)
    attended = [attend_around(group, real, heads, context) for group, real in groups]
    return _ungrouped(places, attended, projected)


def back_places(packing: Packing, context: int | None) -> HostPlaces:
    """Under a long context the state is as large as a padded batch, so it is made on demand."""
    state = latest_places(packing, context - 1) if packing.wants_state and context else {}
    return around_places(packing) | state


def attend_back_packed(
    places: Places, projected: Tensor, past: Tensor | None, missing: Tensor | None,
    heads: int, context: int | None,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """`attend_back` on (N, 3H), with the places of `back_places`.

    Without a context, the next `past` comes from `all_seen`.
    """
    past = None if past is None else past.to(projected.dtype)
    rows = _rows(places, past), _rows(places, missing)
    groups = zip(_grouped(places, projected), *rows, strict=True)
    attended = [attend_with_past(*group, heads, context)[0] for group in groups]
    after = None
    if context and latest_wanted(places, context - 1):
        after = latest(places, _keys_and_values(projected), past, context - 1)
    return _ungrouped(places, attended, projected), after


def all_seen(packing: Packing, projected: Tensor, past: Tensor | None) -> Tensor:
    """Each sequence's past and then its keys and values, with zeros in front of shorter ones."""
    longest = int(packing.lengths.max(initial=0))
    past = None if past is None else pad(past.to(projected.dtype), (0, 0, longest, 0))
    history = longest if past is None else past.shape[1]
    return latest(packing.derived(_Latest(history)), _keys_and_values(projected), past, history)


@dataclass(frozen=True)
class _Latest:
    history: int

    def __call__(self, packing: Packing) -> HostPlaces:
        return latest_places(packing, self.history)


def _keys_and_values(projected: Tensor) -> Tensor:
    return projected[:, projected.shape[1] // 3 :]


def _similar_lengths(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Groups of the sequences that are not empty, each with its longest first."""
    left = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(left):
        real, padding = lengths[left].cumsum(), (lengths[left[0]] - lengths[left]).cumsum()
        size = np.count_nonzero(padding <= _PADDING_SHARE * real + _FREE_PADDING)
        yield left[:size]
        left = left[size:]


def _real(places: Places) -> list[Tensor]:
    """Each group's (B, T) mask."""
    return [mask for key, mask in places.items() if key[0] == "real"]


def _grouped(places: Places, x: Tensor) -> list[Tensor]:
    masks = _real(places)
    groups = select(x, places, "grouped").split([real.numel() for real in masks])
    return [group.unflatten(0, real.shape) for group, real in zip(groups, masks, strict=True)]


def _rows(places: Places, values: Tensor | None) -> list[Tensor | None]:
    """Each group's part of something that has a row for each sequence."""
    sizes = [len(real) for real in _real(places)]
    if values is None:
        return [None] * len(sizes)
    return list(select(values, places, "members").split(sizes))


def _ungrouped(places: Places, attended: list[Tensor], projected: Tensor) -> Tensor:
    if not attended:
        return projected[:, : projected.shape[1] // 3]
    return put_back(torch.cat([group.flatten(0, 1) for group in attended]), places, "grouped")
