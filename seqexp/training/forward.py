"""Running a task on a batch, in the run's precision and with the batch's dropout masks."""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from seqexp.batching.batch import Batch, HostWork, PackedStep
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.errors import SeqexpError
from seqexp.models.backbone import State
from seqexp.models.dropout import Layout, find_layouts, key_positions, keyed, keyed_at
from seqexp.tasks.probe import TRIAL_WIDTH
from seqexp.tasks.task import Task
from seqexp.training.compilation import Compiled
from seqexp.training.loading import BatchLoader


class Forward:
    """The task's forward pass over the batches of one loader."""

    def __init__(
        self, task: Task, loader: BatchLoader, wants_state: bool, compiled: Compiled | None = None
    ) -> None:
        self.task = task
        self.loader = loader
        self.machine = loader.machine
        self.wants_state = wants_state
        self.compiled = compiled
        self.host_work: list[HostWork] = []
        """What a pass asks of each token on the host."""
        if task.training:
            self.host_work = [self._keys, *task.forward_host_work()]

    def by_token(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        """The (N, ...) outputs at the real tokens, and the state to carry on."""
        if isinstance(batch, PackedStep):
            return self._packed(batch, state)
        y, _, state = self.padded(batch, state)
        if y.shape[1] != batch.width:
            raise SeqexpError(
                "This task has a target at every token, so no backbone may subsample."
            )
        return batch.real(y), state

    def by_row(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        """The (B, T, ...) outputs, their lengths, and the state to carry on."""
        if isinstance(batch, PackedStep):
            y, state = self._packed(batch, state)
            return batch.padded(y), batch.lengths, state
        return self.padded(batch, state)

    def padded(
        self, batch: Batch, state: State, may_compile: bool = True
    ) -> tuple[Tensor, Tensor, State]:
        compiled = self.compiled if may_compile else None
        graph = compiled.running(batch.rows) if compiled else nullcontext()
        with graph, self.machine.autocast(), self._noise(batch):
            return self.task(batch, state)

    def _packed(self, batch: PackedStep, state: State) -> tuple[Tensor, State]:
        with self.machine.autocast(), self._noise(batch.tokens):
            return self.task.forward_packed(batch, state, self.wants_state)

    def _noise(self, batch: Batch) -> AbstractContextManager[None]:
        if not self.task.training:
            return nullcontext()
        return keyed_at(batch.derived(self._keys), self.layouts)

    def _keys(self, batch: Batch) -> dict[Any, np.ndarray]:
        positions = key_positions(batch.rows.start, batch.width, self.layouts)
        return {stride: batch.random("dropout", at) for stride, at in positions.items()}

    @cached_property
    def layouts(self) -> list[Layout]:
        """How the input of each call of `Dropout` follows the batch's rows and tokens."""
        corpus, plan = self.loader.corpus, self.loader.plan
        if self.loader.packs:
            return []
        longest = int(corpus.lengths.max())

        def trial(count: int, width: int) -> None:
            zeros = np.zeros(count, np.int64)
            sequence, stop = zeros + corpus.lengths.argmax(), zeros + min(width, longest)
            batch = collate(corpus, Rows(sequence, zeros, stop, zeros, width), self.machine.device)
            with self.machine.autocast(), keyed(batch.tensor(batch.positions)):
                self.task(batch, None)

        # A window is a multiple of any stride, so it shows the stride exactly.
        cuts = plan.windowed and plan.window < longest
        return find_layouts(self.task, trial, plan.window if cuts else min(TRIAL_WIDTH, longest))
