"""From rows of a corpus to a batch, with one gather for each field."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from seqexp.batching.batch import Batch, PackedBatch
from seqexp.batching.placement import upload
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus, Ragged
from seqexp.data.stacked import Stacked

_LONG_ROW_BYTES = 1024


def collate(
    corpus: Corpus,
    rows: Rows,
    device: torch.device | str = "cpu",
    seed: int = 0,
    epoch: int = 0,
    omit: Container[str] = (),
) -> Batch:
    """Gather any subset of a step's rows, even none.

    `seed` and `epoch` fix the batch's keys. The fields in `omit` are left out.
    """
    device = torch.device(device)
    lengths = rows.lengths
    width = int(lengths.max(initial=rows.pad_to))
    spans = _Spans(corpus.offsets[rows.sequence] + rows.start, lengths, width)

    arrays: dict[str, np.ndarray] = {}
    for name, field in (corpus.tokens | corpus.sequences).items():
        if name in omit:
            continue
        per_token = name in corpus.tokens
        if isinstance(field, Ragged):
            items = spans.index[spans.real] if per_token else rows.sequence
            arrays |= _gather_ragged(name, field, items)
        else:
            arrays[name] = spans.gather(field) if per_token else field[rows.sequence]

    return Batch(
        fields={name: widened(upload(array, device)) for name, array in arrays.items()},
        host=arrays,
        lengths=upload(lengths, device),
        width=width,
        rows=rows,
        last=rows.stop == corpus.lengths[rows.sequence],
        seed=seed,
        epoch=epoch,
    )


def collate_packed(
    corpus: Corpus, rows: Rows, device: torch.device | str = "cpu", seed: int = 0, epoch: int = 0,
    size: int = 0,
) -> PackedBatch:  # fmt: skip
    """The rows end to end, and then zeros up to `size` positions."""
    batch = collate(corpus, rows, device, seed, epoch, omit=corpus.tokens)
    tokens = collate(corpus, rows.by_token(size), device, omit=corpus.sequences)
    flat = {name for name, field in corpus.tokens.items() if not isinstance(field, Ragged)}
    batch.fields |= {k: v[:, 0] if k in flat else v for k, v in tokens.fields.items()}
    batch.host |= {k: v[:, 0] if k in flat else v for k, v in tokens.host.items()}
    return PackedBatch(**vars(batch))


def widened(field: torch.Tensor) -> torch.Tensor:
    """Corpora store ids in 32 bits, and PyTorch's losses want 64."""
    return field.long() if field.dtype == torch.int32 else field


@dataclass
class _Spans:
    """Stretches of a flat array, each to become a row of `width`."""

    starts: np.ndarray
    lengths: np.ndarray
    width: int

    @cached_property
    def index(self) -> np.ndarray:
        return self.starts[:, None] + np.arange(self.width)

    @cached_property
    def real(self) -> np.ndarray:
        return np.arange(self.width) < self.lengths[:, None]

    def gather(self, values: np.ndarray | Stacked) -> np.ndarray:
        if isinstance(values, Stacked):
            rows = values.stored(self.index * self.real)
            rows[~self.real] = 0
            # PyTorch widens half precision several times faster than NumPy.
            return torch.from_numpy(rows).float().numpy()
        shape = (len(self.starts), self.width, *values.shape[1:])
        if self.width > 1 and self.width * values[:1].nbytes >= _LONG_ROW_BYTES:
            # A long row is copied faster as a block than token by token.
            rows = np.zeros(shape, values.dtype)
            starts, lengths = self.starts.tolist(), self.lengths.tolist()
            for row, start, n in zip(rows, starts, lengths, strict=True):
                row[:n] = values[start : start + n]
            return rows
        rows = values.take(self.index, axis=0, mode="clip")
        if self.real.all():
            return rows
        # Multiplying the bits is several times faster than a masked write, and clears NaN too.
        bits = rows.view(f"u{rows.itemsize}")
        bits *= self.real.reshape(*shape[:2], *[1] * (values.ndim - 1))
        return rows


def _gather_ragged(name: str, field: Ragged, items: np.ndarray) -> dict[str, np.ndarray]:
    starts = field.offsets[items]
    lengths = field.offsets[items + 1] - starts
    spans = _Spans(starts, lengths, int(lengths.max(initial=0)))
    return {name: spans.gather(field.values), f"{name}_lengths": lengths}
