"""What a lane holds from one window to the next: its state, and its sequence's gradient.

The state is detached between windows, which is truncated backpropagation through time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch, HostWork
from seqexp.models.backbone import State, map_state, reset
from seqexp.tasks.task import Task

Fresh = Callable[[Batch], np.ndarray]
"""(B,) which of a batch's rows start afresh."""

_AT_THE_START: Fresh = attrgetter("first")


class Lanes:
    """State that is carried from one step to the next, kept by lane.

    A tensor's dimension 1 may differ between steps, as that of a growing cache does. The shorter
    one is then padded with zeros at the front.
    """

    def __init__(self, count: int, fresh: Fresh = _AT_THE_START) -> None:
        self.count, self._fresh = count, fresh
        self.state: State = None

    @property
    def host_work(self) -> HostWork:
        """What `take` and `keep` ask of `batch.derived`."""
        return _Indices(self.count, self._fresh)

    def take(self, batch: Batch) -> State:
        """The state with which the batch's rows start."""
        fresh = self._fresh(batch)
        if fresh.all():
            return None
        indices = batch.derived(self.host_work)
        state = self.select(indices["lane"])
        return reset(state, indices["fresh"]) if fresh.any() else state

    def select(self, lanes: Tensor) -> State:
        return map_state(lambda kept: kept.index_select(0, lanes), self.state)

    def widen(self, count: int) -> None:
        """Have at least `count` lanes."""
        if count > self.count:
            self.count, more = count, count - self.count
            self.state = map_state(
                lambda t: torch.cat([t, t.new_zeros(more, *t.shape[1:])]), self.state
            )

    def keep(self, batch: Batch, state: State) -> None:
        """Keep a copy of the state with which the batch ended, cut off from the graph."""
        self._merge(batch.derived(self.host_work)["source"], state)

    def restore(self, lanes: np.ndarray, state: State) -> None:
        self._merge(torch.from_numpy(_sources(lanes, self.count)), state)

    @torch.no_grad()
    def _merge(self, source: Tensor, state: State) -> None:
        """This gathers, since deterministic CUDA would sort for `index_copy_`."""

        def merged(new: Tensor, kept: Tensor) -> Tensor:
            kept = kept.to(new)
            both = torch.cat([_as_long_as(kept, new), _as_long_as(new, kept)])
            return both.index_select(0, source.to(new.device))

        if state is None:
            return
        if self.state is None:
            self.state = map_state(lambda new: new.new_zeros(self.count, *new.shape[1:]), state)
        self.state = map_state(merged, state, self.state)


@torch.no_grad()
def state_grows(task: Task, batch: Batch) -> bool:
    """Whether the state after the batch has other shapes when the batch comes a second time."""
    first = task.eval()(batch, None)[2]
    second = task(batch, first)[2]
    return bool(map_state(Tensor.size, first) != map_state(Tensor.size, second))


def _as_long_as(tensor: Tensor, other: Tensor) -> Tensor:
    if tensor.ndim < 2 or (missing := other.shape[1] - tensor.shape[1]) <= 0:
        return tensor
    return torch.cat([tensor.new_zeros(len(tensor), missing, *tensor.shape[2:]), tensor], dim=1)


@dataclass(frozen=True)
class _Indices:
    count: int
    fresh: Fresh

    def __call__(self, batch: Batch) -> dict[str, np.ndarray]:
        lanes = batch.rows.lane
        return {"lane": lanes, "fresh": self.fresh(batch), "source": _sources(lanes, self.count)}


def _sources(lanes: np.ndarray, count: int) -> np.ndarray:
    """Where each lane's state is, among all lanes' old states and then these lanes' new ones."""
    source = np.arange(count)
    source[lanes] = count + np.arange(len(lanes))
    return source


class Pending:
    """For each lane, the gradient with respect to the outputs that its sequence has yet to give.

    All lie end to end in one tensor, so that one gather serves a whole window. That tensor begins
    with a token of zeros, which is the gradient of padding.
    """

    def __init__(self, lanes: int) -> None:
        self._start, self._stop = np.zeros((2, lanes), np.int64)
        self._pool, self._used = torch.empty(0), 0

    def add(self, lanes: np.ndarray, gradient: Tensor, lengths: np.ndarray) -> None:
        """(B, T, ...) for the sequences that enter these lanes."""
        flat = gradient.flatten(0, 1)
        if self._used + len(flat) > len(self._pool) or not self._used:
            self._make_room(flat)
        self._pool[self._used : self._used + len(flat)] = flat
        self._start[lanes] = self._used + gradient.shape[1] * np.arange(len(lanes))
        self._stop[lanes] = self._start[lanes] + lengths
        self._used += len(flat)

    def places(self, lanes: np.ndarray, lengths: np.ndarray, width: int) -> np.ndarray:
        """(B, width) where the gradient of the lanes' next `lengths` outputs lies."""
        start, ahead = self._start[lanes, None], np.arange(width)
        real = (ahead < lengths[:, None]) & (start + ahead < self._stop[lanes, None])
        return (start + ahead) * real

    def take(self, places: Tensor, batch: Batch, lengths: np.ndarray) -> Tensor:
        """The (B, T, ...) gradient at those `places`. The lanes then move on."""
        lanes = batch.rows.lane
        self._start[lanes] = np.where(batch.last, self._stop[lanes], self._start[lanes] + lengths)
        return self._pool.index_select(0, places.flatten()).unflatten(0, places.shape)

    def by_lane(self) -> dict[int, Tensor]:
        busy = np.flatnonzero(self._start < self._stop).tolist()
        return {lane: self._pool[self._start[lane] : self._stop[lane]] for lane in busy}

    def _make_room(self, new: Tensor) -> None:
        """Close the gaps, and leave so much room that this is rarely needed."""
        lengths = np.maximum(0, self._stop - self._start)
        waiting, self._used = self.by_lane().values(), 1 + int(lengths.sum())
        spare = new.new_zeros(self._used + 2 * len(new), *new.shape[1:])
        self._pool = torch.cat([new.new_zeros(1, *new.shape[1:]), *waiting, spare])
        self._stop = 1 + lengths.cumsum()
        self._start = self._stop - lengths
