"""Getting data onto the device without making the host wait for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from seqexp.data.corpus import Corpus
from seqexp.data.stacked import Stacked

_RESIDENT_SHARE = 0.25
_BLOCK_BYTES = 1 << 26
_ALIGNMENT = 256
"""Bytes. Some CUDA kernels take a slower path on data that is less well aligned."""


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """The array on the device. On CUDA the copy is from pinned memory, and so is only queued.

    So the host gathers the next steps' batches while the GPU still works on this one: prefetch
    without a thread, and without a position that runs ahead of the checkpoint.
    """
    tensor = torch.from_numpy(array)
    if device.type == "cuda" and array.size:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")


def upload_together(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """As `upload`, in one copy for all the arrays."""
    if device.type == "cpu":
        return list(map(torch.from_numpy, arrays))
    return _through_one_buffer(arrays, device)


def _through_one_buffer(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    *starts, size = accumulate((-(-a.nbytes // _ALIGNMENT) * _ALIGNMENT for a in arrays), initial=0)
    cuda = device.type == "cuda"
    buffer = torch.empty(size, dtype=torch.uint8, pin_memory=cuda)
    raw = buffer.numpy()
    for array, start in zip(arrays, starts, strict=True):
        raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
    buffer = buffer.to(device, non_blocking=cuda)
    # With `data`, autograd does not take a change to one array for a change to all.
    return [
        buffer[start : start + a.nbytes].view(_dtype_of(a.dtype)).view(a.shape).data
        for a, start in zip(arrays, starts, strict=True)
    ]


@cache
def _dtype_of(dtype: np.dtype) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


@dataclass(frozen=True)
class Resident:
    """A token field on the device. `tokens` ends in one of zeros, which padding gathers as -1."""

    tokens: Tensor

    def indices(self, index: np.ndarray) -> np.ndarray:
        """On the host: where in `tokens` these tokens of the corpus lie."""
        return index

    def gather(self, indices: Tensor) -> Tensor:
        return self.tokens[indices]


@dataclass(frozen=True)
class ResidentFrames(Resident):
    """The device holds each frame once, and `tokens` is a view with a token from every frame."""

    offsets: np.ndarray

    @classmethod
    def of(cls, field: Stacked, device: torch.device) -> "ResidentFrames":
        frames = _copy(field.frames, device, zeros=field.count)
        return cls(frames.flatten().unfold(0, field.shape[1], frames.shape[1]), field.offsets)

    def indices(self, index: np.ndarray) -> np.ndarray:
        # The last offset is where the zeros begin.
        return self.offsets[index]

    def gather(self, indices: Tensor) -> Tensor:
        return self.tokens[indices].float()


def resident_fields(
    corpus: Corpus, device: torch.device, room: float | None = None, memory: int | None = None
) -> dict[str, Resident]:
    """The corpus's vector fields on the device, if they fit in a quarter of a GPU's free memory.

    Scalar fields stay on the host: their batch is no larger than the index that would gather it.

    Args:
        memory: The run's limit, if that is less than what is free.
    """
    if room is None:
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        room = _RESIDENT_SHARE * min(free, memory or free)
    arrays = {k: v for k, v in corpus.tokens.items() if isinstance(v, np.ndarray) and v.ndim > 1}
    stacked = {k: v for k, v in corpus.tokens.items() if isinstance(v, Stacked)}
    if sum(a.nbytes for a in [*arrays.values(), *(v.frames for v in stacked.values())]) >= room:
        return {}
    resident = {name: Resident(_copy(field, device, zeros=1)) for name, field in arrays.items()}
    return resident | {name: ResidentFrames.of(field, device) for name, field in stacked.items()}


def _copy(field: np.ndarray, device: torch.device, zeros: int) -> Tensor:
    """Copy a block at a time, since the field may be larger than the host's memory."""
    shape = len(field) + zeros, *field.shape[1:]
    tensor = torch.zeros(shape, dtype=_dtype_of(field.dtype), device=device)
    step = max(1, _BLOCK_BYTES // max(1, field[:1].nbytes))
    for start in range(0, len(field), step):
        tensor[:-zeros][start : start + step] = torch.tensor(field[start : start + step])
    return tensor
