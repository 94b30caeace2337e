"""Beam search over all rows of a batch at once."""

import torch
from torch import Tensor

from seqexp.tasks.decoder import Decoder, DecoderState, Memory

BOUNDARY = 0
"""The label that starts and ends a transcript."""


def beam_search(
    decoder: Decoder, memory: Memory, state: DecoderState, limits: Tensor, beam: int
) -> tuple[list[list[int]], Tensor]:
    """Each row's likeliest transcript of at most `limits` labels, and its log-probability.

    A beam of 1 is greedy search. Scores are not normalised by length, so they only fall, and a
    row is decided once its best hypothesis has ended.
    """
    rows, device = len(limits), limits.device
    memory = Memory(*(part.repeat_interleave(beam, dim=0) for part in memory))
    state = DecoderState(*(part.repeat_interleave(beam, dim=0) for part in state))
    scores = torch.full((rows, beam), -torch.inf, device=device)
    scores[:, 0] = 0
    labels = torch.full((rows * beam, 1), BOUNDARY, device=device)
    ended = torch.zeros(rows * beam, dtype=torch.bool, device=device)
    first_of_row = beam * torch.arange(rows, device=device)[:, None]
    limits = limits.repeat_interleave(beam)

    while not ended[::beam].all():
        log_p, state = decoder(labels[:, -1], memory, state)
        log_p[ended, BOUNDARY] = 0
        log_p[ended | (labels.shape[1] > limits), BOUNDARY + 1 :] = -torch.inf
        # Ranking NaN last lets a diverged model end, and its loss then reports it.
        log_p = log_p.nan_to_num(-1e30, neginf=-torch.inf)
        scores, choices = (scores.reshape(-1, 1) + log_p).view(rows, -1).topk(beam)
        parents = (first_of_row + choices // log_p.shape[1]).flatten()
        labels = torch.cat([labels[parents], (choices % log_p.shape[1]).view(-1, 1)], dim=1)
        state = DecoderState(*(part[parents] for part in state))
        ended = labels[:, -1] == BOUNDARY
    best = labels[::beam, 1:].tolist()
    return [ids[: ids.index(BOUNDARY)] for ids in best], scores[:, 0]
