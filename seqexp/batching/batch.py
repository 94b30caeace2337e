"""The tensors of some rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.placement import upload, upload_together
from seqexp.batching.plan import Rows
from seqexp.utils.randomness import derive, draws

HostWork = Callable[["Batch"], Mapping[Any, np.ndarray]]
"""Works out arrays, such as masks or indices, from what a batch knows on the host."""


@dataclass
class Batch:
    """B rows of up to T tokens, batch-first, with zeros as padding. N of the tokens are real.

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
    """T, the length to which the rows are padded."""
    rows: Rows
    """Each row's sequence, and the span of its tokens that the row holds."""
    last: np.ndarray
    """(B,) whether the row's sequence ends here."""
    seed: int
    epoch: int
    """With `seed`, it fixes what `random` gives."""

    layout: ClassVar[Literal["padded", "packed"]] = "padded"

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
    def mask(self) -> Tensor:
        """(B, T) true at real tokens."""
        return mask_of(self.lengths, self.width)

    @property
    def host_mask(self) -> np.ndarray:
        """`mask`, on the host."""
        return self.positions < self.rows.stop[:, None]

    @cached_property
    def offsets(self) -> Tensor:
        """(B + 1,) int32 `cu_seqlens`: where each row starts among the real tokens, and then N."""
        return torch.nn.functional.pad(self.lengths.cumsum(0, dtype=torch.int32), (1, 0))

    @cached_property
    def positions(self) -> np.ndarray:
        """(B, T) each token's position in its sequence."""
        return self.rows.start[:, None] + np.arange(self.width)

    @cached_property
    def _derived(self) -> dict[HostWork, dict[Any, Tensor]]:
        return {}

    def derived(self, work: HostWork) -> dict[Any, Tensor]:
        """The arrays of `work` on the device. They are there already if `send` knew of it."""
        if work not in self._derived:
            self._derived[work] = {key: self.tensor(array) for key, array in work(self).items()}
        return self._derived[work]

    def real(self, padded: Tensor | str) -> Tensor:
        """The real tokens (N, ...) of a (B, T, ...) tensor or of a named field, row by row."""
        flat = (self[padded] if isinstance(padded, str) else padded).flatten(0, 1)
        indices = self.derived(real_indices)
        return _move(flat, indices, True) if indices else flat

    def padded(self, real: Tensor) -> Tensor:
        """The inverse of `real`: (N, ...) to (B, T, ...), with zeros as padding."""
        indices = self.derived(real_indices)
        flat = _move(real, indices, False) if indices else real.clone()
        return flat.unflatten(0, (len(self), self.width))

    def random(
        self, purpose: str, counters: np.ndarray, sequences: np.ndarray | None = None
    ) -> np.ndarray:
        """(B, K) random integers below 2**31, fixed by the sequence, the epoch and the counter.

        Args:
            purpose: Keeps one use's numbers apart from another's.
            counters: (K,), or (B, K) such as `positions`.
            sequences: The sequence of each row of `counters`, if those are not the batch's rows.
        """
        keys = self._row_keys if sequences is None else self._keys_of(sequences)
        bits = draws(keys[:, None] ^ np.uint64(derive(purpose)), counters)
        return (bits >> np.uint64(33)).astype(np.int64)

    @cached_property
    def _row_keys(self) -> np.ndarray:
        return self._keys_of(self.rows.sequence)

    def _keys_of(self, sequences: np.ndarray) -> np.ndarray:
        """A random key for each sequence, the same in all its windows in this epoch."""
        return draws(np.array([derive(self.seed, self.epoch, "sequences")], np.uint64), sequences)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Batch":
        """A copy on that device. Only CUDA heeds `non_blocking`: elsewhere it can corrupt data."""
        queued = non_blocking and "cuda" in (torch.device(device).type, self.lengths.device.type)
        fields = {k: v.to(device, non_blocking=queued) for k, v in self.fields.items()}
        return replace(self, fields=fields, lengths=self.lengths.to(device, non_blocking=queued))

    def tensor(self, array: np.ndarray) -> Tensor:
        """A host array, on the batch's device."""
        return upload(array, self.lengths.device)


class PackedBatch(Batch):
    """A `Loader`'s packed batch, whose per-token fields are (N, ...), divided by `offsets`."""

    layout = "packed"

    def real(self, padded: Tensor | str) -> Tensor:
        """A field, and any tensor that is not (B, T, ...), starts with the real tokens."""
        if not isinstance(padded, str) and padded.shape[:2] == (len(self), self.width):
            return super().real(padded)
        return (self[padded] if isinstance(padded, str) else padded)[: self.rows.lengths.sum()]

    def padded(self, real: Tensor) -> Tensor:
        return super().padded(real[: self.rows.lengths.sum()])


class PackedStep(Batch):
    """A packed batch as the trainer holds it, which a loss can read as it would a padded one.

    `real(name)` costs nothing. A per-token field is padded only when it is asked for by name.
    """

    layout = "packed"
    tokens: Batch
    """The per-token fields, in N rows of one token."""

    @classmethod
    def of(cls, sequences: Batch, tokens: Batch) -> Self:
        """`sequences` has a row for each sequence, and may lack any per-token field."""
        step = cls.__new__(cls)
        vars(step).update(
            vars(sequences),
            tokens=tokens,
            fields=_PaddedOnDemand(sequences.fields, tokens.fields, sequences.padded),
            host=_PaddedOnDemand(sequences.host, tokens.host, partial(_pad_on_host, sequences)),
        )
        return step

    def real(self, padded: Tensor | str) -> Tensor:
        if isinstance(padded, str):
            return self.tokens[padded].flatten(0, 1)
        return super().real(padded)


@dataclass
class _PaddedOnDemand(Mapping[str, Any]):
    """The fields that are `ready`, and those that `pad` makes from (N, 1, ...) `by_token`."""

    ready: dict[str, Any]
    by_token: dict[str, Any]
    pad: Callable[[Any], Any]

    def __getitem__(self, name: str) -> Any:
        if name not in self.ready:
            values = self.by_token[name]
            stem = name.removesuffix("_lengths")
            is_ragged = {stem, f"{stem}_lengths"} <= self.by_token.keys()
            self.ready[name] = values if is_ragged else self.pad(values[:, 0])
        return self.ready[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_token | self.ready)

    def __len__(self) -> int:
        return len(self.by_token | self.ready)


def _pad_on_host(batch: Batch, real: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(batch), batch.width, *real.shape[1:]), real.dtype)
    padded[batch.host_mask] = real
    return padded


def mask_of(lengths: Tensor, width: int) -> Tensor:
    """(B, width) true in the first `lengths` columns of each row."""
    return torch.arange(width, device=lengths.device) < lengths[:, None]


def send(jobs: Sequence[tuple[Batch, Iterable[HostWork]]], device: torch.device) -> list[Batch]:
    """Move batches from the host to the device in one copy, each with the arrays of its work."""
    results = [{work: work(batch) for work in works} for batch, works in jobs]
    arrays = []
    for (batch, _), derived in zip(jobs, results, strict=True):
        arrays += [tensor.numpy() for tensor in (*batch.fields.values(), batch.lengths)]
        arrays += [array for result in derived.values() for array in result.values()]
    tensors = iter(upload_together(arrays, device))
    sent = []
    for (batch, _), derived in zip(jobs, results, strict=True):
        fields = {name: next(tensors) for name in batch.fields}
        sent.append(replace(batch, fields=fields, lengths=next(tensors)))
        for work, result in derived.items():
            sent[-1]._derived[work] = {key: next(tensors) for key in result}
    return sent


def real_indices(batch: Batch) -> dict[str, np.ndarray]:
    """The indices that `Batch.real` and `Batch.padded` need, which are none without padding."""
    real = batch.host_mask.ravel()
    if real.all():
        return {}
    return {"real": np.flatnonzero(real), "padded": (real.cumsum() - 1) * real, "padding": ~real}


def _move(values: Tensor, indices: dict[str, Tensor], to_real: bool) -> Tensor:
    if values.requires_grad and torch.is_grad_enabled():
        return _Move.apply(values, indices, to_real)
    if to_real:
        return values.index_select(0, indices["real"])
    if not len(values):
        return values.new_zeros(len(indices["padding"]), *values.shape[1:])
    padding = indices["padding"].view(-1, *[1] * (values.ndim - 1))
    return values.index_select(0, indices["padded"]).masked_fill_(padding, 0)


class _Move(torch.autograd.Function):
    """Removes or adds padding. Each direction's gradient is the other direction, so neither needs
    a scatter, which deterministic CUDA would do by sorting."""

    generate_vmap_rule = True

    @staticmethod
    def forward(values: Tensor, indices: dict[str, Tensor], to_real: bool) -> Tensor:
        return _move(values, indices, to_real)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.indices, ctx.to_real = inputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _move(gradient, ctx.indices, not ctx.to_real), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _move(tangent, ctx.indices, ctx.to_real)
