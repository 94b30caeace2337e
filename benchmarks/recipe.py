"""The usual PyTorch recipe for CTC: DataLoader, pad_sequence, pack_padded_sequence, nn.LSTM."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader

from seqexp import BatchSampler, Packed
from seqexp.data.corpus import Corpus

Pair = tuple[Tensor, Tensor]
Padded = tuple[Tensor, Tensor, Tensor, Tensor]


def pairs(corpus: Corpus) -> list[Pair]:
    """Each utterance's frames and labels, as tensors in memory."""
    frames, labels = corpus.by_sequence(corpus.tokens["frames"]), corpus.sequences["labels"]
    return [(torch.tensor(frames[i]), torch.tensor(labels[i]).long()) for i in range(len(corpus))]


def pad(items: list[Pair]) -> Padded:
    frames, labels = zip(*items, strict=True)
    return (
        pad_sequence(list(frames), batch_first=True),
        torch.tensor([len(x) for x in frames]),
        pad_sequence(list(labels), batch_first=True),
        torch.tensor([len(y) for y in labels]),
    )


class SortedBatches:
    """Batches of neighbours in length, in a new order each epoch."""

    def __init__(self, items: list[Pair], size: int) -> None:
        order = np.argsort([len(frames) for frames, _ in items]).tolist()
        self.batches = [order[start : start + size] for start in range(0, len(order), size)]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[list[int]]:
        return (self.batches[i] for i in torch.randperm(len(self.batches)).tolist())


PEERS = {
    "usual recipe, shuffled": {"by_length": False, "packs": True},
    "usual recipe, sorted by length": {"by_length": True, "packs": True},
    "plain loop, sorted and not packed": {"by_length": True, "packs": False},
}
"""The last is plain PyTorch's fastest on a CPU, though its backward direction reads padding."""


def loader(
    items: list[Pair], size: int, by_length: bool, device: torch.device, seed: int = 0
) -> DataLoader:
    """Shuffled batches are those that `batching=packed` has at this seed."""
    options = {"collate_fn": pad}
    if device.type == "cuda":
        options |= {"pin_memory": True, "num_workers": 4, "persistent_workers": True}
    if by_length:
        return DataLoader(items, batch_sampler=SortedBatches(items, size), **options)
    shuffled = BatchSampler(Packed(batch_size=size), [len(frames) for frames, _ in items], seed)
    return DataLoader(items, batch_sampler=shuffled, **options)


class Recogniser(nn.Module):
    """With the optimiser and the clipping of seqexp, and weight decay on every parameter."""

    def __init__(
        self,
        features: int,
        labels: int,
        lr: float,
        dropout: float,
        device: torch.device,
        packs: bool,
    ) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, 128, 2, batch_first=True, bidirectional=True, dropout=dropout)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(256, labels))
        self.device, self.packs = device, packs
        self.to(device)
        self.optimiser = torch.optim.AdamW(self.parameters(), lr, (0.9, 0.99), weight_decay=0.05)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        frames = frames.to(self.device, non_blocking=True)
        # Validation is one batch, with far more padding than sorted batches have taught it to read.
        if self.training and not self.packs:
            return self.head(self.lstm(frames)[0]).log_softmax(dim=-1).transpose(0, 1)
        packed = pack_padded_sequence(frames, lengths, batch_first=True, enforce_sorted=False)
        return self.head(pad_packed_sequence(self.lstm(packed)[0])[0]).log_softmax(dim=-1)

    def step(self, frames: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor) -> None:
        log_p = self(frames, lengths)
        loss = nn.functional.ctc_loss(
            log_p, labels.to(self.device), lengths, counts, reduction="sum"
        )
        self.optimiser.zero_grad()
        (loss / counts.sum()).backward()
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        self.optimiser.step()
