"""Linear attention as matrix products over chunks of tokens (Dao and Gu, 2024; Yang et al., 2025).

Within a chunk it is masked attention, and only the state passes from one chunk to the next. Each
sequence is padded to whole chunks with tokens of zeros, which leave a state as it is.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from seqexp.models.kernels.linear_attention import Inputs
from seqexp.models.packing import Packing
from seqexp.models.selection import HostIndices, Indices, put_back, select, selection

CHUNK = 64


def padded(inputs: Inputs, state: Tensor, delta: bool) -> tuple[Tensor, Tensor]:
    """`definition` on (B, T, ...) inputs and a (B, H, K, V) state."""
    rows, tokens = inputs.value.shape[:2]
    steps = -(-tokens // CHUNK)
    size = -(-tokens // steps)

    def chunks(x: Tensor) -> Tensor:
        x = pad(x, (0, 0) * (x.ndim - 2) + (0, steps * size - tokens))
        return x.unflatten(1, (steps, size)).transpose(0, 1).flatten(0, 1)

    output, state = _over_chunks(inputs.map(chunks), state, delta, [rows] * steps)
    return output.unflatten(0, (steps, rows)).transpose(0, 1).flatten(1, 2)[:, :tokens], state


def chunk_indices(packing: Packing) -> HostIndices:
    """All sequences' first chunks, then their second ones, and so on, longest sequence first."""
    size, order, counts = _schedule(packing.lengths)
    rows = np.concatenate([order[:count] for count in counts])[:, None]
    positions = size * np.repeat(np.arange(len(counts)), counts)[:, None] + np.arange(size)
    tokens = np.where(positions < packing.lengths[rows], packing.starts[rows] + positions, -1)
    chunked = selection("chunked", tokens.ravel(), len(packing.sequences))
    return chunked | selection("longest first", order, len(packing))


def packed(
    inputs: Inputs, state: Tensor, delta: bool, packing: Packing, indices: Indices
) -> tuple[Tensor, Tensor]:
    """`definition` for each sequence of (N, ...) inputs, given the `chunk_indices`."""
    size, _, counts = _schedule(packing.lengths)
    inputs = inputs.map(lambda x: select(x, indices, "chunked").unflatten(0, (sum(counts), size)))
    output, state = _over_chunks(inputs, select(state, indices, "longest first"), delta, counts)
    output = put_back(output.flatten(0, 1), indices, "chunked")
    return output, put_back(state, indices, "longest first")


def _schedule(lengths: np.ndarray) -> tuple[int, np.ndarray, list[int]]:
    """The size of a chunk, the order of the sequences, and how many have each further chunk."""
    # With chunks no longer than the mean sequence, padding cannot double the tokens.
    size = int(min(CHUNK, max(1, lengths.sum() // max(1, np.count_nonzero(lengths)))))
    ended = np.bincount(-(-lengths // size), minlength=2).cumsum()[:-1]
    return size, np.argsort(-lengths, kind="stable"), (len(lengths) - ended).tolist()


def _over_chunks(
    chunks: Inputs, state: Tensor, delta: bool, counts: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Step i takes the next `counts[i]` chunks, which continue that many of the first rows."""
    # The fields are named, since PyTorch 2.6 cannot compile a slice of a named tuple.
    query, key, value = (x.transpose(1, 2) for x in (chunks.query, chunks.key, chunks.value))
    log_decay, beta = (x.mT[..., None] for x in (chunks.log_decay, chunks.beta))
    ones = value.new_ones(value.shape[2], value.shape[2]).tril()
    # Each stretch is summed by itself. A difference of running sums would lose digits.
    between = (ones @ (log_decay * ones.tril(-1))).exp() * ones
    since_start = (ones @ log_decay).exp()
    written, erased = beta * value, key
    if delta:
        # A token's update depends on the earlier ones in its chunk, which is a triangular system.
        overlap = beta * (key @ key.mT) * between
        both = torch.cat([written, beta * since_start * key], dim=-1)
        both = torch.linalg.solve_triangular(overlap, both, upper=False, unitriangular=True)
        written, erased = both.split([value.shape[-1], key.shape[-1]], dim=-1)

    states, updates, ended = [], [], []
    parts = written, erased, key.mT * between[:, :, -1:], since_start[:, :, -1:]
    for update, erase, keys, decay in zip(*(x.split(list(counts)) for x in parts), strict=True):
        if len(update) < len(state):
            state, rest = state.split([len(update), len(state) - len(update)])
            ended.append(rest)
        if delta:
            update = update - erase @ state
        states.append(state)
        updates.append(update)
        state = torch.addcmul(keys @ update, decay, state)

    within = (query @ key.mT * between) @ torch.cat(updates)
    output = torch.addcmul(within, since_start, query @ torch.cat(states))
    return output.transpose(1, 2), torch.cat([state, *reversed(ended)])
