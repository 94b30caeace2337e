"""The step for a loss over whole sequences, where a row holds one window of its sequence.

When a sequence enters a lane, a first pass without gradients gives all its outputs, and the loss is
differentiated with respect to them. That gradient waits, and each window backpropagates its slice.
The weights are updated in between, so the later windows train on a stale gradient.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from seqexp.batching.batch import Batch
from seqexp.batching.plan import Rows
from seqexp.models.aux_losses import AuxLosses
from seqexp.models.backbone import Backbone, map_state
from seqexp.models.dropout import replaying
from seqexp.training.loading import Request
from seqexp.training.steps.outputs import AllOutputs, on_host
from seqexp.training.steps.pending import PendingGradients
from seqexp.training.steps.sequence import SequenceStep
from seqexp.training.steps.step import Losses, Scored

# Without gradients a position takes far less memory, so a first pass may hold more of them than a
# step: this many times as many, or this many, whichever is more.
_FIRST_PASS_STEPS = 4
_FIRST_PASS_POSITIONS = 8192


class WindowedSequenceStep(SequenceStep):
    @cached_property
    def pending(self) -> PendingGradients:
        return PendingGradients(self.plan.lanes)

    @replaying()
    def backward(self, rows: Rows, scale: Tensor | float = 1.0) -> Losses:
        weight = self.weight * scale
        losses = self._differentiate_loss(rows[rows.start == 0], weight)

        batch = self.load(rows, [self._pending_indices])
        with AuxLosses() as aux:
            y, lengths, state = self.forward(batch, self.lanes.take(batch))
        self.lanes.keep(batch, state)
        gradient = self._take_pending(batch, lengths, y.shape[1])
        if y.requires_grad:
            aux.backward(y * gradient, weight)
        return losses

    def _differentiate_loss(self, entering: Rows, weight: Tensor | float) -> Losses:
        """Train the loss's own parameters, and leave the gradient of `y` waiting in the lanes."""
        if not len(entering):
            return Losses(
                torch.zeros(0, device=self.machine.device), entering.sequence, self.targets[:0]
            )
        # Sort by length, so that the active rows of each piece form a prefix.
        entering = entering[np.argsort(-self.corpus.lengths[entering.sequence], kind="stable")]
        batch, pieces = self._load_sequences(entering.sequence)
        y, lengths = self._first_pass(pieces, batch)
        with AuxLosses() as aux:
            losses = self.sequence_losses(y.requires_grad_(), lengths, batch)
        aux.backward(losses, weight)
        assert y.grad is not None
        # fp16's scale may change while the gradient waits, so it waits unweighted.
        self.pending.add(entering.lane, y.grad / weight, on_host(lengths, batch))
        return Losses(losses.detach(), entering.sequence, self.targets[entering.sequence])

    def _load_sequences(self, sequences: np.ndarray) -> tuple[Batch, list[Batch]]:
        """The whole sequences for the loss, and the pieces in which the first pass takes them."""
        rows = Rows.whole(sequences, self.corpus.lengths)
        pieces = list(rows.windows(self._piece_width(len(rows))))
        works = self.token_work
        if len(pieces) == 1:
            (batch,) = self.loader.send([Request(rows, [*works, *self.loss_work])])
            return batch, [batch]
        requests = [Request(rows, self.loss_work), *(Request(piece, works) for piece in pieces)]
        batch, *batches = self.loader.send(requests)
        return batch, batches

    def _piece_width(self, rows: int) -> int:
        """The tokens that a first pass takes at once from each of so many rows."""
        plan, machine = self.plan, self.machine
        if not self._merges_windows:
            return plan.window
        usual = max(_FIRST_PASS_STEPS * plan.lanes * plan.window, _FIRST_PASS_POSITIONS)
        positions = (plan.max_tokens or usual) // (machine.accumulate * machine.world.size)
        return max(1, positions // (rows * plan.window)) * plan.window

    @cached_property
    def _merges_windows(self) -> bool:
        backbones = [module for module in self.task.modules() if isinstance(module, Backbone)]
        if not self.plan.carries or {backbone.merges_windows for backbone in backbones} != {True}:
            return False
        # A mask that does not follow the tokens is drawn anew in each window.
        return all(len(layout.time) == 1 for layout in self.layouts)

    @torch.no_grad()
    def _first_pass(self, pieces: list[Batch], batch: Batch) -> tuple[Tensor, Tensor]:
        """The whole sequences' `y` and its lengths."""
        outputs, state = AllOutputs(), None
        for piece in pieces:
            state = map_state(itemgetter(slice(len(piece))), state) if self.plan.carries else None
            y, lengths, state = self.forward(piece, state, may_compile=False)
            outputs.add(y, lengths, piece)
        return outputs.joined(batch)

    def _pending_indices(self, batch: Batch) -> dict[str, np.ndarray]:
        return {"indices": self.pending.indices(batch.rows.lane, batch.rows.lengths, batch.width)}

    def _take_pending(self, batch: Batch, lengths: Tensor, width: int) -> Tensor:
        counts = on_host(lengths, batch)
        if lengths is batch.lengths and width == batch.width:
            indices = batch.derived(self._pending_indices)["indices"]
        else:
            indices = batch.tensor(self.pending.indices(batch.rows.lane, counts, width))
        return self.pending.take(indices, batch, counts)

    def scores(self) -> Iterator[Scored]:
        finished = self.whole_outputs(self.parts())
        at_once = -(-self.plan.lanes // self.machine.accumulate)
        while outputs := dict(islice(finished, at_once)):
            batch = self.loader.whole_sequences(np.array(list(outputs)))
            y, lengths = _stacked(list(outputs.values()), batch)
            yield batch.rows.sequence, self.objective.all_scores(y.float(), lengths, batch)

    def whole_outputs(self, windows: Iterable[Rows]) -> Iterator[tuple[int, Tensor]]:
        """Run consecutive windows, and give each sequence with all its outputs as it ends."""
        begun: dict[int, list[Tensor]] = defaultdict(list)
        for rows in windows:
            batch = self.load(rows)
            y, lengths, state = self.forward(batch, self.lanes.take(batch))
            self.lanes.keep(batch, state)
            counts = on_host(lengths, batch)
            for row, sequence in enumerate(rows.sequence.tolist()):
                begun[sequence].append(y[row, : counts[row]].clone())
                if batch.last[row]:
                    yield sequence, torch.cat(begun.pop(sequence))

    def carried(self) -> dict[str, Any]:
        return super().carried() | {"pending": self.pending.copy()}

    def state_dict(self) -> dict[str, Any]:
        pending = {lane: g.to("cpu", copy=True) for lane, g in self.pending.by_lane().items()}
        return super().state_dict() | {"pending": pending}

    def load_state_dict(self, shares: list[dict[str, Any]]) -> None:
        super().load_state_dict(shares)
        device, world = self.machine.device, self.machine.world
        for share in shares:
            for lane, gradient in share["pending"].items():
                if lane % world.size == world.rank:
                    lengths = np.array([len(gradient)])
                    self.pending.add(np.array([lane]), gradient[None].to(device), lengths)


def _stacked(rows: list[Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
    """Each row's outputs as one padded tensor, with their lengths."""
    return pad_sequence(rows, batch_first=True), batch.tensor(np.array([len(y) for y in rows]))
