"""The tensors of some rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.placement import upload
from seqexp.batching.plan import Rows
from seqexp.randomness import derive, draws


@dataclass
class Batch:
    """Batch-first, with zeros after the data. Masks come from `lengths`, never from values.

    `batch[name]` has a shape that depends on the field's kind:

    | kind | `batch[name]` | `batch[name + "_lengths"]` |
    |---|---|---|
    | per token | (B, T, ...) | |
    | per token, ragged | (N, W, ...) for the real tokens, row by row | (N,) |
    | per sequence | (B, ...) | |
    | per sequence, ragged | (B, L, ...) | (B,) |

    Tensors are on the run's device. NumPy arrays stay on the host, where reading them is free.
    """

    fields: dict[str, Tensor]
    host: dict[str, np.ndarray]
    """The fields as arrays, to choose shapes by. Per-token vectors may be on the device only."""
    lengths: Tensor
    """(B,) real tokens in each row."""
    width: int
    """T."""
    rows: Rows
    last: np.ndarray
    """(B,) whether the row's sequence ends here."""
    seed: int
    epoch: int

    @property
    def occasion(self) -> tuple[int, int]:
        """The first release's name for the seed and the epoch."""
        return self.seed, self.epoch

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.fields:
            raise KeyError(f"A batch is read by name, not by {name!r}: {', '.join(self.fields)}.")
        return self.fields[name]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def first(self) -> np.ndarray:
        """(B,) whether the row's sequence starts here."""
        return self.rows.start == 0

    @cached_property
    def _keys(self) -> np.ndarray:
        """(B,) a random key for the row's sequence, the same in all its windows in this epoch."""
        key = np.array([derive(self.seed, self.epoch, "sequences")], np.uint64)
        return draws(key, self.rows.sequence)

    @cached_property
    def mask(self) -> Tensor:
        """(B, T) true at real tokens."""
        return mask_of(self.lengths, self.width)

    @cached_property
    def positions(self) -> np.ndarray:
        """(B, T) each token's position in its sequence."""
        return self.rows.start[:, None] + np.arange(self.width)

    @cached_property
    def _real_index(self) -> Tensor:
        """(N,) where the real tokens lie among the B * T positions."""
        return self.tensor(np.flatnonzero(self.positions < self.rows.stop[:, None]))

    def real(self, padded: Tensor | str) -> Tensor:
        """The real tokens (N, ...) of a (B, T, ...) tensor or of a named field, row by row."""
        flat = (self[padded] if isinstance(padded, str) else padded).flatten(0, 1)
        return (
            flat if len(self._real_index) == len(flat) else flat.index_select(0, self._real_index)
        )

    def padded(self, real: Tensor) -> Tensor:
        """The inverse of `real`: (N, ...) to (B, T, ...), with zeros as padding."""
        flat = real.new_zeros(len(self) * self.width, *real.shape[1:])
        return flat.index_copy(0, self._real_index, real).unflatten(0, (len(self), self.width))

    def random(self, purpose: str, counters: np.ndarray) -> np.ndarray:
        """(B, K) random integers below 2**31, fixed by the sequence, the epoch and the counter.

        Args:
            purpose: Keeps one use's numbers apart from another's.
            counters: (K,), or (B, K) such as `positions`.
        """
        bits = draws(self._keys[:, None] ^ np.uint64(derive(purpose)), counters)
        return (bits >> np.uint64(33)).astype(np.int64)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Batch":
        fields = {k: v.to(device, non_blocking=non_blocking) for k, v in self.fields.items()}
        return replace(
            self, fields=fields, lengths=self.lengths.to(device, non_blocking=non_blocking)
        )

    def tensor(self, array: np.ndarray) -> Tensor:
        """A host array, on the batch's device."""
        return upload(array, self.lengths.device)


def mask_of(lengths: Tensor, width: int) -> Tensor:
    """(B, width) true in the first `lengths` places of each row."""
    return torch.arange(width, device=lengths.device) < lengths[:, None]
