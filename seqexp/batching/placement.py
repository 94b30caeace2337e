"""Getting data onto the device without making the host wait for it."""

import numpy as np
import torch
from torch import Tensor

from seqexp.data.corpus import Corpus

_RESIDENT_SHARE = 0.25
_BLOCK_BYTES = 1 << 26


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy from pinned memory is only queued.

    So the host gathers the next steps' batches while the GPU still works on this one: prefetch
    without a thread, and without a position that runs ahead of the checkpoint.
    """
    tensor = torch.from_numpy(array)
    if device.type == "cuda" and array.size:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def resident_fields(
    corpus: Corpus, device: torch.device, room: float | None = None
) -> dict[str, Tensor]:
    """The corpus's vector fields on the device, if they fit in a quarter of a GPU's free memory.

    Scalar fields stay on the host: their batch is no larger than the index that would gather it.
    """
    if room is None:
        room = _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
    fields = {k: v for k, v in corpus.tokens.items() if isinstance(v, np.ndarray) and v.ndim > 1}
    if sum(field.nbytes for field in fields.values()) >= room:
        return {}
    return {name: _copy(field, device) for name, field in fields.items()}


def _copy(field: np.ndarray, device: torch.device) -> Tensor:
    """A block at a time, since the field may be larger than the host's memory."""
    tensor = torch.empty(field.shape, dtype=torch.tensor(field[:1]).dtype, device=device)
    step = max(1, _BLOCK_BYTES // max(1, field[:1].nbytes))
    for start in range(0, len(field), step):
        tensor[start : start + step] = torch.tensor(field[start : start + step])
    return tensor
