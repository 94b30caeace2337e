"""A GRU decoder with location-aware attention (Chorowski et al., 2015), and its beam search."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss, pad

from seqexp.batching.batch import Batch, mask_of
from seqexp.data.corpus import Corpus
from seqexp.data.targets import Transcript
from seqexp.settings import Count, Positive, Share
from seqexp.tasks.heads.ctc_loss import after_delay, ctc_loss, feasible
from seqexp.tasks.heads.transcripts import TranscriptHead

BOUNDARY = 0
"""The label that starts and ends a transcript."""
_LOCATION_FILTERS = 8
_LOCATION_REACH = 15


class DecoderHead(TranscriptHead):
    """The end token is a target like any label. The settings are in `conf/task/seq2seq.yaml`.

    With `ctc_weight`, that share of the loss is CTC's (Watanabe et al., 2017). A sequence that is
    too short for CTC is counted, and has only the decoder's part. The decoder alone searches.
    """

    label_parts = ("decoder.embedding", "decoder.head", "ctc")
    optional_parts = ("ctc",)

    def __init__(
        self,
        target: Transcript,
        size: int,
        decoder_size: Count = 64,
        attention_size: Count = 64,
        beam: Count = 4,
        labels_per_token: Positive = 1.0,
        ctc_weight: Share = 0.0,
    ) -> None:
        super().__init__(target)
        self.beam, self.labels_per_token, self.ctc_weight = beam, labels_per_token, ctc_weight
        self.decoder = Decoder(len(target.symbols), size, decoder_size, attention_size)
        self.ctc = nn.Linear(size, len(target.symbols)) if ctc_weight else None
        self.loss_keys = ("task.ctc_weight",) if ctc_weight else ()

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        if self.ctc is None:
            return self._attention_loss(y, lengths, batch)
        outputs, counts = after_delay(y, lengths, batch, self.target.delay)
        ctc, _ = ctc_loss(self.ctc(outputs).log_softmax(dim=-1), counts, batch)
        attention = self._attention_loss(y, lengths, batch)
        return self.ctc_weight * ctc + (1 - self.ctc_weight) * attention

    def _attention_loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        counts = batch["labels_lengths"]
        real = mask_of(counts, batch["labels"].shape[1])
        labels = pad(batch["labels"].where(real, BOUNDARY), (1, 1), value=BOUNDARY)
        log_probs = self.decoder.follow(labels[:, :-1], *self.decoder.start(y, lengths))
        targets = labels[:, 1:]
        losses = nll_loss(log_probs.flatten(0, 1), targets.flatten(), reduction="none")
        return (losses.view_as(targets) * mask_of(counts + 1, targets.shape[1])).sum(dim=1)

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        limits = (batch.lengths * self.labels_per_token).ceil().clamp(min=self.target.longest)
        memory, state = self.decoder.start(y, lengths)
        best, log_probs = beam_search(self.decoder, memory, state, limits, self.beam)
        return {
            "prediction": [self.target.decode(ids) for ids in best],
            "log_probability": log_probs,
            "loss": self.loss(y, lengths, batch),
        }

    def targets(self, corpus: Corpus) -> np.ndarray:
        return corpus.sequences["labels"].lengths + 1

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        if self.ctc is None:
            return Counter()
        short = int((~feasible(corpus, self.target.delay, self.model_probe)).sum())
        note = f"{self.target.item}s too short for CTC, with the attention loss alone"
        return +Counter({note: short})


class Memory(NamedTuple):
    """The encoder's output, prepared for attention."""

    values: Tensor
    keys: Tensor
    padding: Tensor
    """Minus infinity at the padding, and 0 at real tokens."""


class DecoderState(NamedTuple):
    hidden: Tensor
    context: Tensor
    weights: Tensor


class Decoder(nn.Module):
    """Each step's attention depends on the last step's, which tells repeated words apart."""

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
        """The memory and first state for (B, T, H) outputs. Attention starts on the first."""
        memory = Memory(y, self.key(y), mask_of(lengths, y.shape[1]).to(y.dtype).log())
        weights = y.new_zeros(y.shape[:2])
        weights[:, 0] = 1
        hidden = y.new_zeros(len(y), self.cell.hidden_size)
        return memory, DecoderState(hidden, torch.zeros_like(y[:, 0]), weights)

    def forward(
        self, previous: Tensor, memory: Memory, state: DecoderState
    ) -> tuple[Tensor, DecoderState]:
        """(B, V) log-probabilities of the label after the (B,) `previous` ones."""
        state = self._advance(self.embedding(previous), memory, state)
        return self._log_probs(state.hidden, state.context), state

    def follow(self, previous: Tensor, memory: Memory, state: DecoderState) -> Tensor:
        """(B, L, V) `forward` along (B, L) known labels. Only the recurrence goes step by step."""
        states = []
        for embedded in self.embedding(previous).unbind(dim=1):
            state = self._advance(embedded, memory, state)
            states.append(state)
        hidden, context, _ = zip(*states, strict=True)
        return self._log_probs(torch.stack(hidden, dim=1), torch.stack(context, dim=1))

    def _advance(self, embedded: Tensor, memory: Memory, state: DecoderState) -> DecoderState:
        hidden = self.cell(torch.cat([embedded, state.context], -1), state.hidden)
        around = pad(state.weights, (_LOCATION_REACH, _LOCATION_REACH))
        location = self.location(self.filters(around.unfold(1, 2 * _LOCATION_REACH + 1, 1)))
        energy = self.energy(torch.tanh(memory.keys + location + self.query(hidden)[:, None]))
        weights = (energy.squeeze(-1) + memory.padding).softmax(dim=-1)
        context = torch.bmm(weights[:, None], memory.values).squeeze(1)
        return DecoderState(hidden, context, weights)

    def _log_probs(self, hidden: Tensor, context: Tensor) -> Tensor:
        return self.head(torch.cat([hidden, context], dim=-1)).log_softmax(dim=-1)


def beam_search(
    decoder: Decoder, memory: Memory, state: DecoderState, limits: Tensor, beam: int
) -> tuple[list[list[int]], Tensor]:
    """Each row's likeliest transcript of at most `limits` labels, and its log-probability.

    A beam of 1 is greedy search. Scores are not normalised by length, so they only fall, and a
    row is decided once its best hypothesis has ended.
    """
    rows = len(limits)
    device = limits.device
    memory = Memory(*(part.repeat_interleave(beam, dim=0) for part in memory))
    state = DecoderState(*(part.repeat_interleave(beam, dim=0) for part in state))
    scores = torch.full((rows, beam), -torch.inf, device=device)
    scores[:, 0] = 0
    labels = torch.full((rows * beam, 1), BOUNDARY, device=device)
    ended = torch.zeros(rows * beam, dtype=torch.bool, device=device)
    first_of_row = beam * torch.arange(rows, device=device)[:, None]
    limits = limits.repeat_interleave(beam)

    while not ended[::beam].all():
        log_probs, state = decoder(labels[:, -1], memory, state)
        log_probs[ended, BOUNDARY] = 0
        log_probs[ended | (labels.shape[1] > limits), BOUNDARY + 1 :] = -torch.inf
        # Ranking NaN last lets a diverged model end, and its loss then reports it.
        log_probs = log_probs.nan_to_num(-1e30, neginf=-torch.inf)
        scores, choices = (scores.reshape(-1, 1) + log_probs).view(rows, -1).topk(beam)
        parents = (first_of_row + choices // log_probs.shape[1]).flatten()
        labels = torch.cat([labels[parents], (choices % log_probs.shape[1]).view(-1, 1)], dim=1)
        state = DecoderState(*(part[parents] for part in state))
        ended = labels[:, -1] == BOUNDARY
    best = labels[::beam, 1:].tolist()
    return [ids[: ids.index(BOUNDARY)] for ids in best], scores[:, 0]
