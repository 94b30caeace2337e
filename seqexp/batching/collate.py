"""From rows of a corpus to a batch, with one gather for each field."""

from collections.abc import Mapping

import numpy as np
import torch

from seqexp.batching.batch import Batch
from seqexp.batching.placement import upload
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus, Ragged
from seqexp.randomness import derive, draws


def collate(
    corpus: Corpus,
    rows: Rows,
    device: torch.device | str = "cpu",
    seed: int = 0,
    epoch: int = 0,
    resident: Mapping[str, torch.Tensor] | None = None,
) -> Batch:
    """Gather any subset of a step's rows, even none.

    `seed` and `epoch` fix the batch's keys. `resident` token fields are gathered on the device.
    """
    device, resident = torch.device(device), resident or {}
    lengths = rows.lengths
    width = int(lengths.max(initial=rows.pad_to))
    index, padding = _grid(corpus.offsets[rows.sequence] + rows.start, lengths, width)

    arrays: dict[str, np.ndarray] = {}
    for name, field in corpus.tokens.items():
        if isinstance(field, Ragged):
            arrays |= _gather_ragged(name, field, index[~padding])
        elif name not in resident:
            arrays[name] = _gather(field, index, padding)
    for name, field in corpus.sequences.items():
        if isinstance(field, Ragged):
            arrays |= _gather_ragged(name, field, rows.sequence)
        else:
            arrays[name] = field[rows.sequence]

    tensors = {name: upload(array, device) for name, array in arrays.items()}
    if resident:
        places = upload(np.where(padding, -1, index), device)
        for name, values in resident.items():
            tensors[name] = values[places].masked_fill_(_spread(places < 0, values), 0)

    return Batch(
        # Corpora store ids in 32 bits, and PyTorch's losses want 64.
        fields={k: t.long() if t.dtype == torch.int32 else t for k, t in tensors.items()},
        host=arrays,
        lengths=upload(lengths, device),
        width=width,
        rows=rows,
        last=rows.stop == corpus.lengths[rows.sequence],
        keys=draws(np.array([derive(seed, epoch, "sequences")], np.uint64), rows.sequence),
    )


def _spread(mask: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return mask.view(*mask.shape, *[1] * (values.ndim - 1))


def _grid(starts: np.ndarray, lengths: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Flat indices (rows, width), and which of them are padding."""
    steps = np.arange(width)
    return starts[:, None] + steps, steps >= lengths[:, None]


def _gather(values: np.ndarray, index: np.ndarray, padding: np.ndarray) -> np.ndarray:
    gathered = values.take(index, axis=0, mode="clip")
    gathered[padding] = 0
    return gathered


def _gather_ragged(name: str, field: Ragged, items: np.ndarray) -> dict[str, np.ndarray]:
    starts = field.offsets[items]
    lengths = field.offsets[items + 1] - starts
    index, padding = _grid(starts, lengths, int(lengths.max(initial=0)))
    return {name: _gather(field.values, index, padding), f"{name}_lengths": lengths}
