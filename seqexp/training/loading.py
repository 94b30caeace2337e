"""From a step's rows to batches on the device: grouping, packing, and one upload for each part."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from seqexp.batching.batch import Batch, HostWork, PackedStep, real_indices, send
from seqexp.batching.collate import collate, widened
from seqexp.batching.packed import group_by_length
from seqexp.batching.placement import Resident
from seqexp.batching.plan import Plan, Rows
from seqexp.data.corpus import Corpus, Ragged
from seqexp.training.device import Machine
from seqexp.training.division import UNDIVIDED, Division

# The padding that a group may have: a share of its tokens, and some positions that cost less than
# a further call would. A whole-sequence loss holds far less for a position than a model does.
_MODEL_PADDING = (0.5, 256)
_LOSS_PADDING = (7, 8192)
_LARGE_MODEL_PADDING, _LARGE_MODEL = (0.1, 32), 2_000_000
"""On a CPU, a model that multiplies by so many weights pays for positions and hardly for calls."""


class Request(NamedTuple):
    """The rows of one batch, the work whose arrays go with it, and the fields to leave out."""

    rows: Rows
    works: Sequence[HostWork] = ()
    omit: Collection[str] = ()


@dataclass(eq=False)
class BatchLoader:
    """Loads the steps of one epoch's plan.

    Attributes:
        packs: Whether the model gets packed steps. If it cannot, they run in padded groups.
        pads_loss: Whether the loss needs padded rows even then.
        equal_lengths: Whether a padded batch may hold only rows of one length.
        weights: The number of weights by which the model multiplies each position.
        resident: The fields that are on the device already.
        division: What keeps a part within the memory.
        seconds: The time spent on loading.
    """

    corpus: Corpus
    plan: Plan
    machine: Machine
    seed: int = 0
    epoch: int = 0
    packs: bool = False
    pads_loss: bool = False
    equal_lengths: bool = False
    weights: int = 0
    resident: Mapping[str, Resident] = field(default_factory=dict)
    division: Division = UNDIVIDED
    seconds: float = 0.0

    def parts(self, rows: Rows) -> list[Rows]:
        """This process's share of a step, in the parts that it runs one after another."""
        world = self.machine.world
        parts = rows.share(world.rank, world.size).split(self.machine.accumulate)
        groups = [group for part in parts for group in self._groups(part)]
        return [part for group in groups for part in self.division.parts(group)]

    def _groups(self, rows: Rows) -> list[Rows]:
        if self.packs:
            return group_by_length(rows, *_LOSS_PADDING) if self.pads_loss else [rows]
        if self.equal_lengths:
            return [rows[rows.lengths == length] for length in np.unique(rows.lengths)]
        if not self.plan.packed:
            return [rows]
        is_large = self.weights > _LARGE_MODEL and self.machine.device.type == "cpu"
        return group_by_length(rows, *(_LARGE_MODEL_PADDING if is_large else _MODEL_PADDING))

    def positions(self, step: int) -> int:
        """The real tokens and the padding that the model sees in a step."""
        if self.packs or self.equal_lengths:
            return int(self.plan.tokens[step])
        if not self.plan.packed and self.division == UNDIVIDED:
            return int(self.plan.shapes[step].prod())
        groups = self._groups(self.plan[step])
        parts = [part for group in groups for part in self.division.parts(group)]
        if window := self.division.window:
            parts = [each for part in parts for each in part.windows(window)]
        return sum(len(rows) * int(rows.lengths.max(initial=rows.pad_to)) for rows in parts)

    def load(
        self, rows: Rows, token_works: Sequence[HostWork], row_works: Sequence[HostWork]
    ) -> Batch:
        """A part of a step, in the layout that the model takes.

        Args:
            token_works: Host work for each token alone, such as its dropout key.
            row_works: Host work that needs a row for each sequence.
        """
        # The loss gets the other layout than the model, by these indices.
        if self.packs == self.pads_loss:
            row_works = [*row_works, real_indices]
        if not self.packs:
            return self.send([Request(rows, [*token_works, *row_works])])[0]
        # A loss over whole sequences may choose shapes by the small fields, on the host.
        omit = [
            name
            for name, values in self.corpus.tokens.items()
            if not self.pads_loss or isinstance(values, Ragged) or values.ndim > 1
        ]
        by_token = Request(rows.by_token(), token_works, self.corpus.sequences)
        tokens, sequences = self.send([by_token, Request(rows, row_works, omit)])
        return PackedStep.of(sequences, tokens)

    def whole_sequences(self, sequences: np.ndarray) -> Batch:
        return self.send([Request(Rows.whole(sequences, self.corpus.lengths))])[0]

    def send(self, requests: Sequence[Request]) -> list[Batch]:
        """The batches on the device, after one upload for them all."""
        began = time.perf_counter()
        resident = [self.resident.keys() - set(request.omit) for request in requests]
        on_host = []
        for request, names in zip(requests, resident, strict=True):
            works = [*request.works, self._resident_indices] if names else request.works
            on_host.append((self.gather(request.rows, request.omit), works))
        batches = send(on_host, self.machine.device)
        for batch, names in zip(batches, resident, strict=True):
            for name in names:
                indices = batch.derived(self._resident_indices)[name]
                batch.fields[name] = widened(self.resident[name].gather(indices))
        self.seconds += time.perf_counter() - began
        return batches

    def gather(self, rows: Rows, omit: Collection[str] = ()) -> Batch:
        """The rows' batch on the host, without the resident fields."""
        return collate(self.corpus, rows, "cpu", self.seed, self.epoch, {*self.resident, *omit})

    def _resident_indices(self, batch: Batch) -> dict[str, np.ndarray]:
        """(B, T) where each token lies in each resident field."""
        index = self.corpus.offsets[batch.rows.sequence, None] + batch.positions
        index = np.where(batch.host_mask, index, -1)
        return {name: values.indices(index) for name, values in self.resident.items()}
