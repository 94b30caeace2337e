"""State that is carried from one window to the next, kept by lane."""

import torch
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.models.state import State, map_state, reset


class Lanes:
    def __init__(self, count: int) -> None:
        self.count = count
        self.state: State = None

    def take(self, batch: Batch) -> State:
        """The state with which the batch's rows start: fresh where a sequence starts."""
        if batch.first.all():
            return None
        state = self.select(batch.tensor(batch.rows.lane))
        return reset(state, batch.tensor(batch.first)) if batch.first.any() else state

    def select(self, lanes: Tensor) -> State:
        return map_state(lambda kept: kept.index_select(0, lanes), self.state)

    def widen(self, count: int) -> None:
        """Have at least `count` lanes."""
        if count > self.count:
            self.count, more = count, count - self.count
            self.state = map_state(
                lambda t: torch.cat([t, t.new_zeros(more, *t.shape[1:])]), self.state
            )

    @torch.no_grad()
    def keep(self, lanes: Tensor, state: State) -> None:
        """Keep a copy that is cut off from the graph."""
        if self.state is None:
            self.state = map_state(lambda new: new.new_zeros(self.count, *new.shape[1:]), state)
        map_state(lambda new, kept: kept.index_copy_(0, lanes, new.to(kept)), state, self.state)
