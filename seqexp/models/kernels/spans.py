"""Where sequences lie among the rows of an array, for CPU kernels that skip any padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Spans:
    starts: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def longest_first(self) -> np.ndarray:
        return np.argsort(-self.lengths, kind="stable")

    def empty_like(self, x: Tensor) -> Tensor:
        """For a kernel to fill. The rows that lie in no sequence are zeros."""
        return x.new_empty(x.shape) if self.lengths.sum() == len(x) else x.new_zeros(x.shape)

    def check(self, rows: int, tensors: Sequence[Tensor], shapes: list[tuple[int, ...]]) -> None:
        """The kernels check no bounds and no types."""
        given = [tuple(tensor.shape) for tensor in tensors]
        outside = (self.starts < 0) | (self.lengths < 0) | (self.starts + self.lengths > rows)
        if given != shapes or outside.any() or any(x.dtype != torch.float32 for x in tensors):
            raise ValueError(
                f"Tokens and a state of the shapes {given} do not fit sequences of the lengths "
                f"{self.lengths} in float32."
            )
