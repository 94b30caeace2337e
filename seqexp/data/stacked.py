"""A token field whose tokens overlap, so that each frame is stored once."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


@dataclass(frozen=True, eq=False)
class Stacked(NDArrayOperatorsMixin):
    """Token i is the `count` frames from `frames[offsets[i]]` on, side by side.

    It reads as a float32 array (tokens, count * features). Indexing its first axis stacks only
    those tokens, and anything else that an array can do stacks them all first.

    Attributes:
        frames: (N, features), of any floating type.
        offsets: They never fall. The last one is N, and starts no token.
    """

    frames: np.ndarray
    offsets: np.ndarray
    count: int

    dtype = np.dtype(np.float32)
    ndim = 2

    @classmethod
    def of(cls, frames: np.ndarray, count: int, stride: int, delay: int = 0) -> "Stacked":
        """A token at every `stride` frames, with zeros past the end, then `delay` of zeros."""
        starts = np.concatenate([np.arange(0, len(frames), stride), np.full(delay, len(frames))])
        size = max(len(frames), starts[-1] + count)
        padded = np.zeros((size, frames.shape[1]), frames.dtype)
        padded[: len(frames)] = frames
        return cls(padded, np.append(starts, size), count)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.count * self.frames.shape[1]

    @property
    def size(self) -> int:
        return len(self) * self.shape[1]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def between(self, start: int, stop: int) -> "Stacked":
        """A view of the tokens of consecutive whole sequences."""
        offsets = self.offsets[start : stop + 1]
        frames = self.frames[offsets[0] : offsets[-1]]
        return replace(self, frames=frames, offsets=offsets - offsets[0])

    def select(self, mask: np.ndarray) -> "Stacked":
        """A copy of the tokens at which `mask` is true, which make up whole sequences."""
        steps = np.diff(self.offsets)
        offsets = np.append(0, steps[mask].cumsum())
        return replace(self, frames=self.frames[mask.repeat(steps)], offsets=offsets)

    def stored(self, index: Any) -> np.ndarray:
        """The tokens at `index`, in the frames' own precision."""
        frames = np.ascontiguousarray(self.frames)
        shape = max(0, len(frames) - self.count + 1), self.shape[1]
        strides = frames.shape[1] * frames.itemsize, frames.itemsize
        return np.ndarray(shape, frames.dtype, frames, 0, strides)[self.offsets[:-1][index]]

    def __getitem__(self, index: Any) -> np.ndarray:
        match index:
            case tuple([slice() as tokens, *rest]):
                return self[tokens][(slice(None), *rest)]
            case tuple([int() | np.integer() as token, *rest]):
                return self[token][tuple(rest)]
            case tuple():
                return np.asarray(self)[index]
        return self.stored(index).astype(self.dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (np.asarray(item) if isinstance(item, Stacked) else item for item in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self[:].astype(dtype or self.dtype, copy=False)

    def __getattr__(self, name: str) -> Any:
        """Users' tasks take this field for an array, and call `mean` or `reshape` on it."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)
