"""A backbone's packed path, against its padded one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from seqexp.models.aux_losses import AuxLosses
from seqexp.models.backbone import Backbone, State, map_state, validate_packed_output
from seqexp.models.dropout import keyed, replaying
from seqexp.models.packing import Packing
from seqexp.models.trials import gradients, relative_gap
from seqexp.utils.randomness import draws

Run = Callable[[Backbone, list[Tensor], State], tuple[list[Tensor], State]]


def dropout_keys(rows: np.ndarray, positions: np.ndarray) -> Tensor:
    bits = draws(rows.astype(np.uint64)[:, None] << np.uint64(32), positions)
    return torch.from_numpy((bits >> np.uint64(33)).astype(np.int64))


@dataclass
class PackedTrial:
    """Each claim's method yields the gaps that should be zero.

    Attributes:
        fresh: Makes the backbone, in training or not.
        run: Its padded path, which gives each row's real outputs and the state.
        x: (T, D) random input, which is as long as the backbone allows.
    """

    fresh: Callable[[bool], Backbone]
    run: Callable[[Backbone, Tensor, Tensor, State], tuple[list[Tensor], State]]
    x: Tensor

    def sequences(self, shift: int = 0) -> list[Tensor]:
        """Out of order, with neighbours that are shorter and longer than any usual kernel."""
        lengths = (5, 1, 40, len(self.x) // 4 + 1, 2, 17, 130, 3)
        return [self.x.roll(shift + 31 * i, 0)[:n] for i, n in enumerate(lengths)]

    def padded(
        self, backbone: Backbone, xs: list[Tensor], state: State
    ) -> tuple[list[Tensor], State]:
        return self.run(backbone, pad_sequence(xs, True), torch.tensor([*map(len, xs)]), state)

    def packed(
        self, backbone: Backbone, xs: list[Tensor], state: State
    ) -> tuple[list[Tensor], State]:
        lengths = list(map(len, xs))
        packing = Packing.of(lengths)
        with keyed(dropout_keys(packing.sequences, packing.positions[:, None])):
            y, state = backbone.forward_packed(torch.cat(xs), packing, state)
        return list(validate_packed_output(backbone, y, sum(lengths)).split(lengths)), state

    @torch.no_grad()
    def boundaries(self) -> Iterator[float]:
        """Every second sequence is replaced, which the others must not notice."""
        backbone = self.fresh(False)
        xs, others = self.sequences(), self.sequences(7)
        before, _ = self.packed(backbone, xs, None)
        for kept in (0, 1):
            mixed = [x if i % 2 == kept else 3 * others[i] for i, x in enumerate(xs)]
            yield relative_gap(before[kept::2], self.packed(backbone, mixed, None)[0][kept::2])

    def as_padded(self) -> Iterator[float]:
        for training in (False, True):
            padded, packed = self._step(self.padded, training), self._step(self.packed, training)
            yield from map(relative_gap, padded, packed)

    def _step(self, run: Run, training: bool) -> list[list[Tensor]]:
        backbone = self.fresh(training)
        xs = [x.requires_grad_() for x in self.sequences()]
        with replaying(), AuxLosses() as aux:
            ys, _ = run(backbone, xs, None)
            aux.backward(torch.cat(ys).sin())
        return [ys, gradients(backbone.parameters()), gradients(xs)]

    @torch.no_grad()
    def state(self) -> Iterator[float]:
        """Each sequence goes on for a second piece, packed and padded, from the packed state."""
        backbone = self.fresh(False)
        firsts, seconds = self.sequences(), self.sequences(7)[::-1]
        joined = [torch.cat(pair) for pair in zip(firsts, seconds, strict=True)]
        ys, _ = self.padded(backbone, joined, None)
        expected = [y[len(first) :] for y, first in zip(ys, firsts, strict=True)]
        _, state = self.packed(backbone, firsts, None)
        for run in (self.packed, self.padded):
            yield relative_gap(expected, run(backbone, seconds, map_state(torch.clone, state))[0])
