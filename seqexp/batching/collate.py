"""From rows of a corpus to a batch, with one gather for each field."""

import numpy as np
import torch

from seqexp.batching.batch import Batch
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus, Ragged
from seqexp.randomness import derive, draws


def collate(
    corpus: Corpus, rows: Rows, device: torch.device | str = "cpu", seed: int = 0, epoch: int = 0
) -> Batch:
    """Gather any subset of a step's rows, even none. `seed` and `epoch` fix the batch's keys."""
    lengths = rows.lengths
    width = int(lengths.max(initial=rows.pad_to))
    index, padding = _grid(corpus.offsets[rows.sequence] + rows.start, lengths, width)

    arrays: dict[str, np.ndarray] = {}
    for name, field in corpus.tokens.items():
        if isinstance(field, Ragged):
            arrays |= _gather_ragged(name, field, index[~padding])
        else:
            arrays[name] = _gather(field, index, padding)
    for name, field in corpus.sequences.items():
        if isinstance(field, Ragged):
            arrays |= _gather_ragged(name, field, rows.sequence)
        else:
            arrays[name] = field[rows.sequence]

    def move(array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array).to(device, non_blocking=True)
        # Corpora store ids in 32 bits, and PyTorch's losses want 64.
        return tensor.long() if tensor.dtype == torch.int32 else tensor

    return Batch(
        fields={name: move(array) for name, array in arrays.items()},
        host=arrays,
        lengths=move(lengths),
        width=width,
        rows=rows,
        last=rows.stop == corpus.lengths[rows.sequence],
        keys=draws(np.array([derive(seed, epoch, "sequences")], np.uint64), rows.sequence),
    )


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
