"""Where sequences lie when they are laid end to end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

Upload = Callable[[Sequence[np.ndarray], torch.device], list[Tensor]]
HostWork = Callable[["Packing"], Mapping[Any, np.ndarray]]


def _one_by_one(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    return [torch.from_numpy(array).to(device) for array in arrays]


@dataclass(frozen=True, eq=False)
class Packing:
    """Where B sequences lie among N tokens that are laid end to end.

    Sequence i is `x[offsets[i] : offsets[i + 1]]`. They come in any order, and may be empty.
    """

    lengths: np.ndarray
    """(B,) on the host, where reading them does not wait for the device."""
    offsets: Tensor
    """(B + 1,) in 32 bits on the device, which other libraries call `cu_seqlens`."""
    upload: Upload = field(default=_one_by_one, repr=False)
    wants_state: bool = True
    """If false, the caller discards the returned state, so a large one need not be made."""
    _derived: dict[HostWork, dict[Any, Tensor]] = field(
        default_factory=dict, init=False, repr=False
    )

    @classmethod
    def of(
        cls, lengths: Sequence[int] | np.ndarray, device: torch.device | str = "cpu"
    ) -> "Packing":
        """The packing of sequences of these (B,) lengths, for tokens on `device`."""
        lengths = np.asarray(lengths, np.int64)
        return cls(lengths, torch.from_numpy(offsets_of(lengths)).to(device))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        """(B,) each sequence's first token."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def sequences(self) -> np.ndarray:
        """(N,) the sequence that each token belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def positions(self) -> np.ndarray:
        """(N,) each token's position in its sequence."""
        return np.arange(len(self.sequences)) - self.starts[self.sequences]

    def derived(self, work: HostWork) -> dict[Any, Tensor]:
        """The dict of arrays from `work(packing)`, on the device, made and uploaded only once."""
        if work not in self._derived:
            arrays = work(self)
            tensors = self.upload(list(arrays.values()), self.offsets.device)
            self._derived[work] = dict(zip(arrays, tensors, strict=True))
        return self._derived[work]


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(lengths)).astype(np.int32)
