"""A GRU decoder with location-aware attention (Chorowski et al., 2015)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqexp.batching.batch import mask_of

_LOCATION_FILTERS = 8
_LOCATION_REACH = 15


class Memory(NamedTuple):
    """The encoder's output, prepared for attention."""

    values: Tensor
    keys: Tensor
    padding: Tensor


class DecoderState(NamedTuple):
    hidden: Tensor
    context: Tensor
    weights: Tensor


class Decoder(nn.Module):
    """Where it looks next depends on where it looked last, which tells repeated words apart."""

    def __init__(self, symbols: int, memory_size: int, size: int, attention_size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(symbols, size)
        self.cell = nn.GRUCell(size + memory_size, size)
        self.key = nn.Linear(memory_size, attention_size)
        self.query = nn.Linear(size, attention_size, bias=False)
        self.filters = nn.Linear(2 * _LOCATION_REACH + 1, _LOCATION_FILTERS, bias=False)
        self.location = nn.Linear(_LOCATION_FILTERS, attention_size, bias=False)
        self.energy = nn.Linear(attention_size, 1, bias=False)
        self.head = nn.Linear(size + memory_size, symbols)

    def start(self, y: Tensor, lengths: Tensor) -> tuple[Memory, DecoderState]:
        """From the encoder's (B, T, H). Attention starts on the first token."""
        memory = Memory(y, self.key(y), ~mask_of(lengths, y.shape[1]))
        weights = y.new_zeros(y.shape[:2])
        weights[:, 0] = 1
        hidden = y.new_zeros(len(y), self.cell.hidden_size)
        return memory, DecoderState(hidden, torch.zeros_like(y[:, 0]), weights)

    def forward(
        self, previous: Tensor, memory: Memory, state: DecoderState
    ) -> tuple[Tensor, DecoderState]:
        """(B, V) log-probabilities of the label after the (B,) `previous` ones."""
        hidden = self.cell(torch.cat([self.embedding(previous), state.context], -1), state.hidden)
        around = nn.functional.pad(state.weights, (_LOCATION_REACH, _LOCATION_REACH))
        location = self.location(self.filters(around.unfold(1, 2 * _LOCATION_REACH + 1, 1)))
        energy = self.energy(torch.tanh(memory.keys + location + self.query(hidden)[:, None]))
        weights = energy.squeeze(-1).masked_fill(memory.padding, -torch.inf).softmax(dim=-1)
        context = torch.bmm(weights[:, None], memory.values).squeeze(1)
        logits = self.head(torch.cat([hidden, context], dim=-1))
        return logits.log_softmax(dim=-1), DecoderState(hidden, context, weights)
