"""Forward passes over a plan's steps: their batches, carried state and dropout keys."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import compress, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from seqexp.batching.batch import Batch, HostWork, real_places, send
from seqexp.batching.collate import collate, widened
from seqexp.batching.packed import by_length
from seqexp.batching.placement import Resident
from seqexp.batching.plan import Plan, Rows
from seqexp.data.corpus import Corpus, Ragged
from seqexp.errors import SeqexpError
from seqexp.models.backbone import Backbone, State
from seqexp.models.dropout import Dropout, Layout, find_layouts, key_places, keyed, keyed_at
from seqexp.tasks.task import Task, TokenTask
from seqexp.training.device import Machine
from seqexp.training.lanes import Lanes

_TRIAL_WIDTH = 48
# What `by_length` allows where a packed step has to be padded. The free positions cost less than a
# further call would. A whole-sequence loss holds far less for a position than a model does.
_PADDED_MODEL, _PADDED_LOSS = (0.5, 256), (7, 8192)


class Job(NamedTuple):
    """Rows to make a batch of, the work whose arrays go with it, and the fields to leave out."""

    rows: Rows
    works: Sequence[HostWork]
    omit: Collection[str] = ()


class Pass:
    """Forward passes over a plan's steps, which must come in order."""

    def __init__(
        self,
        task: Task,
        corpus: Corpus,
        plan: Plan,
        machine: Machine,
        seed: int = 0,
        epoch: int = 0,
    ) -> None:
        self.task, self.corpus, self.plan, self.machine = task, corpus, plan, machine
        self.seed, self.epoch = seed, epoch
        self.packs = plan.packed and task.needs_padding() is None
        """Whether the task gets packed batches. If it cannot, a packed step runs in groups."""
        self.carries = plan.carries
        """Whether a row gets the state that its lane was left with."""
        self.lanes = Lanes(plan.lanes)
        self.resident: Mapping[str, Resident] = {}
        self.collating = 0.0
        """Seconds spent on batches."""

    def parts(self, rows: Rows) -> list[Rows]:
        """This process's share of a step, in the parts that it runs one after another."""
        return [group for part in self.machine.parts(rows) for group in self._groups(part)]

    def positions(self, step: int) -> int:
        """A step's real tokens and padding."""
        if self.packs or not self.plan.packed:
            return int(self.plan.shapes[step].prod())
        return sum(len(rows) * int(rows.lengths.max()) for rows in self._groups(self.plan[step]))

    def _groups(self, rows: Rows) -> list[Rows]:
        if not self.plan.packed or (self.packs and isinstance(self.task, TokenTask)):
            return [rows]
        return by_length(rows, *(_PADDED_LOSS if self.packs else _PADDED_MODEL))

    def gather(self, rows: Rows, omit: Iterable[str] = ()) -> Batch:
        """The rows' batch on the host, without the resident fields."""
        return collate(self.corpus, rows, "cpu", self.seed, self.epoch, {*self.resident, *omit})

    def send(self, jobs: Sequence[Job]) -> list[Batch]:
        """The jobs' batches on the device, after one upload for them all."""
        began, on_host = time.perf_counter(), []
        resident = [bool(self.resident.keys() - set(job.omit)) for job in jobs]
        for job, gathers in zip(jobs, resident, strict=True):
            works = [*job.works, *[self._corpus_places] * gathers]
            on_host.append((self.gather(job.rows, job.omit), works))
        batches = send(on_host, self.machine.device)
        for batch, (name, field) in product(compress(batches, resident), self.resident.items()):
            batch.fields[name] = widened(field.gather(batch.derived(self._corpus_places)[name]))
        self.collating += time.perf_counter() - began
        return batches

    def batch(self, rows: Rows, loss_work: Sequence[HostWork] = ()) -> Batch:
        """What `forward` takes for a part of a step."""
        works, corpus = self.forward_work(self.carries and not self.packs), self.corpus
        if not self.packs:
            return self.collate(rows, [*works, *loss_work])
        lane_work = [self.lanes.host_work] * self.carries
        if isinstance(self.task, TokenTask):
            works, whole = [*works, *loss_work], Job(rows, lane_work, corpus.tokens)
        else:
            # A loss over whole sequences is padded, but it seldom needs the large fields.
            large = [k for k, v in corpus.tokens.items() if isinstance(v, Ragged) or v.ndim > 1]
            spared = [] if self.task.loss_reads_inputs() else large
            whole = Job(rows, [real_places, *lane_work, *loss_work], spared)
        batch, batch.whole = self.send([Job(rows.by_token(), works, corpus.sequences), whole])
        batch.wants_state = self.carries
        return batch

    def collate(self, rows: Rows, works: Sequence[HostWork] = ()) -> Batch:
        return self.send([Job(rows, works)])[0]

    def forward_work(self, carries: bool) -> list[HostWork]:
        works: list[HostWork] = [real_places] if isinstance(self.task, TokenTask) else []
        if carries:
            works.append(self.lanes.host_work)
        if self.task.training:
            works += [self._keys, *self.task.forward_host_work()]
        return works

    def batches(self) -> Iterator[Batch]:
        """This process's parts of each step."""
        return (self.batch(part) for rows in self.plan for part in self.parts(rows))

    def whole(self, sequences: np.ndarray) -> Batch:
        return self.collate(Rows.whole(sequences, self.corpus.lengths))

    def forward(self, batch: Batch, lanes: Lanes | None = None) -> tuple[Tensor, Tensor]:
        """The task's per-token part, with the state in `lanes` or else in the pass's own."""
        lanes, rows = lanes or self.lanes, batch.sequences
        y, lengths, state = self.run_task(batch, lanes.take(rows) if self.carries else None)
        if self.carries:
            lanes.keep(rows, state)
        if batch.whole is not None and not isinstance(self.task, TokenTask):
            return batch.whole.padded(y.squeeze(1)), batch.whole.lengths
        return y, lengths

    def run_task(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        keys = batch.derived(self._keys) if self.task.training else None
        noise = nullcontext() if keys is None else keyed_at(keys, self.layouts)
        with self.machine.autocast(), noise:
            return self.task(batch, state)

    def finished(
        self, batches: Iterable[Batch], lanes: Lanes | None = None
    ) -> Iterator[tuple[int, Tensor]]:
        """Run consecutive windows, and give each sequence with its whole `y` as it ends."""
        begun: dict[int, list[Tensor]] = defaultdict(list)
        for batch in batches:
            y, lengths = self.forward(batch, lanes)
            rows = zip(
                batch.rows.sequence.tolist(),
                y,
                host_lengths(lengths, batch),
                batch.last,
                strict=True,
            )
            for sequence, row, length, last in rows:
                begun[sequence].append(row[:length].clone())
                if last:
                    yield sequence, torch.cat(begun.pop(sequence))

    def together(self, ys: dict[int, Tensor]) -> tuple[Tensor, Tensor, Batch]:
        """Whole sequences' `y` as the arguments of a whole-sequence loss."""
        batch, lengths = self.whole(np.array(list(ys))), np.array([len(y) for y in ys.values()])
        return (
            pad_sequence(list(ys.values()), batch_first=True).float(),
            batch.tensor(lengths),
            batch,
        )

    def at_tokens(self, function: Callable[[Tensor, Batch], Any], batch: Batch) -> Any:
        """Run a token task's `loss` or `score`."""
        y, _ = self.forward(batch)
        if y.shape[1] != batch.width:
            raise SeqexpError(
                "This task has a target at every token, so no backbone may subsample."
            )
        with self.machine.autocast(), self.head_noise(batch):
            return function(batch.real(y), batch)

    def head_noise(self, batch: Batch) -> AbstractContextManager[None]:
        """Key the dropout of a loss, which sees real tokens as rows, or else whole sequences."""
        if not self.task.training or not self._drops:
            return nullcontext()
        return keyed(batch.derived(self._head_keys)["keys"])

    def loss_work(self) -> list[HostWork]:
        return [*self.task.loss_host_work(), *([self._head_keys] if self._drops else [])]

    def _corpus_places(self, batch: Batch) -> dict[str, np.ndarray]:
        """(B, T) where each token lies in each resident field."""
        index = self.corpus.offsets[batch.rows.sequence, None] + batch.positions
        index = np.where(batch.positions < batch.rows.stop[:, None], index, -1)
        return {name: field.places(index) for name, field in self.resident.items()}

    def _keys(self, batch: Batch) -> dict[Any, np.ndarray]:
        places = key_places(batch.rows.start, batch.width, self.layouts)
        return {rate: batch.random("dropout", at) for rate, at in places.items()}

    def _head_keys(self, batch: Batch) -> dict[str, np.ndarray]:
        keys = batch.random("head", batch.positions)
        if isinstance(self.task, TokenTask):
            keys = keys[batch.positions < batch.rows.stop[:, None]][:, None]
        return {"keys": keys}

    @cached_property
    def _drops(self) -> bool:
        """Whether there is a `Dropout` outside the backbones, which a loss might call."""
        inside = {m for b in self.task.modules() if isinstance(b, Backbone) for m in b.modules()}
        return any(isinstance(m, Dropout) and m.p and m not in inside for m in self.task.modules())

    @cached_property
    def layouts(self) -> list[Layout]:
        if self.packs:
            return []

        def forward(count: int, width: int) -> None:
            zeros, stop = np.zeros(count, np.int64), min(width, int(self.corpus.lengths.max()))
            rows = Rows(zeros + self.corpus.lengths.argmax(), zeros, zeros + stop, zeros, width)
            batch = collate(self.corpus, rows, self.machine.device)
            with self.machine.autocast(), keyed(batch.tensor(batch.positions)):
                self.task(batch, None)

        # A window is a multiple of any stride, so it shows the rate exactly.
        longest = int(self.corpus.lengths.max())
        windows = self.plan.windowed and self.plan.window < longest
        width = self.plan.window if windows else min(_TRIAL_WIDTH, longest)
        return find_layouts(self.task, forward, width)


def host_lengths(lengths: Tensor, batch: Batch) -> np.ndarray:
    """Output lengths on the host, without waiting for the device if they are the input's."""
    return batch.rows.lengths if lengths is batch.lengths else lengths.cpu().numpy()
