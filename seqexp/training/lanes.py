"""What a lane holds from one window to the next: its state.

That is detached between windows, which is truncated backpropagation through time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch, HostWork
from seqexp.models.backbone import State, map_state, reset

Fresh = Callable[[Batch], np.ndarray]
"""(B,) which of a batch's rows start afresh."""

_AT_THE_START: Fresh = attrgetter("first")


class Lanes:
    """State that is carried from one step to the next, kept by lane.

    A tensor's dimension 1 may differ between steps, as that of a growing cache does. The shorter
    one is then padded with zeros at the front.
    """

    def __init__(self, count: int, fresh: Fresh = _AT_THE_START) -> None:
        self.count = count
        self._fresh = fresh
        self.state: State = None

    def host_work(self) -> list[HostWork]:
        """What `take` and `keep` ask of `batch.derived`."""
        return [self._indices]

    @property
    def _indices(self) -> HostWork:
        return _Indices(self.count, self._fresh)

    def take(self, batch: Batch) -> State:
        """The state with which the batch's rows start."""
        fresh = self._fresh(batch)
        if fresh.all():
            return None
        indices = batch.derived(self._indices)
        state = self.select(indices["lane"])
        return reset(state, indices["fresh"]) if fresh.any() else state

    def select(self, lanes: Tensor) -> State:
        return map_state(lambda kept: kept.index_select(0, lanes), self.state)

    def widen(self, count: int) -> None:
        """Have at least `count` lanes."""
        more = count - self.count
        if more > 0:
            self.count = count
            self.state = map_state(lambda t: torch.cat([t, _zero_rows(t, more)]), self.state)

    def keep(self, batch: Batch, state: State) -> None:
        """Keep a copy of the state with which the batch ended, cut off from the graph."""
        self._merge(batch.derived(self._indices)["source"], state)

    def restore(self, lanes: np.ndarray, state: State) -> None:
        self._merge(torch.from_numpy(_sources(lanes, self.count)), state)

    @torch.no_grad()
    def _merge(self, source: Tensor, state: State) -> None:
        """Put new states into their lanes, by a gather: deterministic CUDA sorts to scatter."""

        def merged(new: Tensor, kept: Tensor) -> Tensor:
            kept = kept.to(new)
            both = torch.cat([_as_long_as(kept, new), _as_long_as(new, kept)])
            return both.index_select(0, source.to(new.device))

        if state is None:
            return
        if self.state is None:
            self.state = map_state(lambda new: _zero_rows(new, self.count), state)
        self.state = map_state(merged, state, self.state)


class FreshLanes(Lanes):
    """For a plan that carries nothing, so that every row starts afresh."""

    def host_work(self) -> list[HostWork]:
        return []

    def take(self, batch: Batch) -> State:
        return None

    def keep(self, batch: Batch, state: State) -> None:
        pass


def _zero_rows(like: Tensor, count: int) -> Tensor:
    return like.new_zeros(count, *like.shape[1:])


def _as_long_as(tensor: Tensor, other: Tensor) -> Tensor:
    if tensor.ndim < 2 or tensor.shape[1] >= other.shape[1]:
        return tensor
    zeros = tensor.new_zeros(len(tensor), other.shape[1] - tensor.shape[1], *tensor.shape[2:])
    return torch.cat([zeros, tensor], dim=1)


@dataclass(frozen=True)
class _Indices:
    """A batch keeps the result of equal host work, which must not outlast a change of `count`."""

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
