"""Linear attention as matrix products over chunks of tokens (Dao and Gu, 2024; Yang et al., 2025).

Within a chunk it is masked attention. A chunk's effect on the state is an affine map, so one
parallel scan finds the state before every chunk. Each sequence is padded to whole chunks with
tokens of zeros, which leave a state as it is.

Step i holds the ith chunk of every sequence that has one, and the chunks lie step after step.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from seqexp.models.kernels.affine_scan import affine_scan, product
from seqexp.models.kernels.linear_attention import Inputs
from seqexp.models.packing import Packing
from seqexp.models.selection import HostIndices, Indices, put_back, select, selection

CHUNK = 64
FEW_STEPS = 20
"""Up to so many steps are taken in turn. A scan would save few operations, and move more data."""

_Carry = Callable[[Tensor, Tensor, Tensor], Sequence[Tensor]]
"""From initial states and the chunks' maps, the state before each chunk and the final states."""


def padded(inputs: Inputs, state: Tensor, delta: bool) -> tuple[Tensor, Tensor]:
    """`definition` on (B, T, ...) inputs and a (B, H, K, V) state."""
    rows, tokens = inputs.value.shape[:2]
    steps = -(-tokens // CHUNK)
    size = -(-tokens // steps)

    def chunks(x: Tensor) -> Tensor:
        if steps * size > tokens:
            x = pad(x, (0, 0) * (x.ndim - 2) + (0, steps * size - tokens))
        return x.unflatten(1, (steps, size)).transpose(0, 1).flatten(0, 1)

    def scan(state: Tensor, transitions: Tensor, added: Tensor) -> Sequence[Tensor]:
        added = torch.cat([state, added]).unflatten(0, (steps + 1, rows))
        states = affine_scan(transitions.unflatten(0, (steps, rows)), added, None, steps)
        before, final = states.flatten(0, 1).split([steps * rows, rows])
        # As a view, the final state would keep all the others alive while it is carried.
        return before, final.clone()

    carry = scan if steps > FEW_STEPS else partial(_in_turn, [rows] * steps)
    output, state = _over_chunks(inputs.map(chunks), state, delta, carry)
    return output.unflatten(0, (steps, rows)).transpose(0, 1).flatten(1, 2)[:, :tokens], state


def chunk_indices(packing: Packing) -> HostIndices:
    """Within a step the longest sequence comes first, so those that go on form a prefix."""
    size, order, counts = _schedule(packing.lengths)
    steps = Packing.of(counts)
    rows = order[steps.positions, None]
    positions = size * steps.sequences[:, None] + np.arange(size)
    tokens = np.where(positions < packing.lengths[rows], packing.starts[rows] + positions, -1)
    indices = selection("chunked", tokens.ravel(), len(packing.sequences))
    indices |= selection("longest first", order, len(packing))
    return indices | _scan_indices(steps, len(packing)) if len(steps) > FEW_STEPS else indices


def _scan_indices(steps: Packing, rows: int) -> HostIndices:
    """The scan has a slot for each sequence's initial state, and then one for each chunk."""
    slots = Packing.of(1 + np.bincount(steps.positions, minlength=rows))
    before = slots.starts[steps.positions] + steps.sequences
    final, total = slots.starts + slots.lengths - 1, len(slots.sequences)
    return (
        selection("initial, after", np.append(slots.starts, before + 1), total)
        | selection("before, final", np.append(before, final), total)
        | selection("transitions", before, total - 1)
        | {"cuts": (slots.positions[1:] == 0).reshape(-1, 1, 1, 1)}
    )


def packed(
    inputs: Inputs, state: Tensor, delta: bool, packing: Packing, indices: Indices
) -> tuple[Tensor, Tensor]:
    """`definition` for each sequence of (N, ...) inputs, given the `chunk_indices`."""
    size, _, counts = _schedule(packing.lengths)

    def scan(state: Tensor, transitions: Tensor, added: Tensor) -> Sequence[Tensor]:
        transitions = put_back(transitions, indices, "transitions")
        added = put_back(torch.cat([state, added]), indices, "initial, after")
        states = affine_scan(transitions, added, indices["cuts"], len(counts))
        return select(states, indices, "before, final").split([sum(counts), len(state)])

    carry = scan if len(counts) > FEW_STEPS else partial(_in_turn, counts)
    inputs = inputs.map(lambda x: select(x, indices, "chunked").unflatten(0, (sum(counts), size)))
    output, state = _over_chunks(inputs, select(state, indices, "longest first"), delta, carry)
    output = put_back(output.flatten(0, 1), indices, "chunked")
    return output, put_back(state, indices, "longest first")


def _schedule(lengths: np.ndarray) -> tuple[int, np.ndarray, list[int]]:
    """The size of a chunk, the order of the sequences, and the number of chunks in each step."""
    # With chunks no longer than the mean sequence, padding cannot double the tokens.
    size = int(min(CHUNK, max(1, lengths.sum() // max(1, np.count_nonzero(lengths)))))
    ended = np.bincount(-(-lengths // size), minlength=2).cumsum()[:-1]
    return size, np.argsort(-lengths, kind="stable"), (len(lengths) - ended).tolist()


def _in_turn(
    counts: list[int], state: Tensor, transitions: Tensor, added: Tensor
) -> Sequence[Tensor]:
    states, ended = [], []
    for transition, addition in zip(transitions.split(counts), added.split(counts), strict=True):
        if len(addition) < len(state):
            state, rest = state.split([len(addition), len(state) - len(addition)])
            ended.append(rest)
        states.append(state)
        state = product(transition, state) + addition
    return torch.cat(states), torch.cat([state, *reversed(ended)])


def _over_chunks(
    chunks: Inputs, state: Tensor, delta: bool, carry: _Carry
) -> tuple[Tensor, Tensor]:
    """The outputs of (chunks, size, ...) inputs, and the final states."""
    # The fields are named, since PyTorch 2.6 cannot compile a slice of a named tuple.
    query, key, value = (x.transpose(1, 2) for x in (chunks.query, chunks.key, chunks.value))
    log_decay, beta = (x.mT[..., None] for x in (chunks.log_decay, chunks.beta))
    ones = value.new_ones(value.shape[2], value.shape[2]).tril()
    # Each stretch is summed by itself. A difference of running sums would lose digits.
    between = (ones @ (log_decay * ones.tril(-1))).exp() * ones
    since_start = (ones @ log_decay).exp()
    keys, transitions = key.mT * between[:, :, -1:], since_start[:, :, -1:]
    written = beta * value
    if delta:
        # A token's update depends on the earlier ones in its chunk, which is a triangular system.
        overlap = beta * (key @ key.mT) * between
        both = torch.cat([written, beta * since_start * key], dim=-1)
        both = torch.linalg.solve_triangular(overlap, both, upper=False, unitriangular=True)
        written, erased = both.split([value.shape[-1], key.shape[-1]], dim=-1)
        identity = torch.eye(key.shape[-1], dtype=key.dtype, device=key.device)
        transitions = transitions * identity - keys @ erased

    states, final = carry(state, transitions, keys @ written)
    if delta:
        written = written - erased @ states
    within = (query @ key.mT * between) @ written
    return torch.addcmul(within, since_start, query @ states).transpose(1, 2), final
