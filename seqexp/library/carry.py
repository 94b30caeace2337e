"""Recurrent state between the windows of a `Loader`."""

from collections.abc import Mapping
from typing import Any

import torch

from seqexp.batching.batch import Batch
from seqexp.models.state import State, map_state
from seqexp.training.lanes import Lanes


class Carry:
    """Hands each row the state that its lane was left with, or zeros where a sequence starts.

    A state is a tensor, or plain tuples, lists and dicts of them.

    Args:
        dim: The dimension that holds the rows: 1 for `nn.LSTM` and `nn.GRU`.

    Example:
        >>> y, state = lstm(batch["x"], carry.take(batch))
        >>> carry.keep(batch, state)
    """

    def __init__(self, dim: int = 0) -> None:
        self._dim, self._lanes = dim, Lanes(0)

    def take(self, batch: Batch) -> State:
        """The state with which the batch starts. `None` if all its rows start afresh."""
        self._fit(batch)
        return map_state(lambda t: t.movedim(0, self._dim).contiguous(), self._lanes.take(batch))

    def keep(self, batch: Batch, state: State) -> None:
        """Keep the state with which the batch ended, detached from the graph."""
        self._fit(batch)
        rows_first = map_state(lambda t: t.movedim(self._dim, 0), state)
        self._lanes.keep(batch.tensor(batch.rows.lane), rows_first)

    def state_dict(self) -> dict[str, Any]:
        state = map_state(lambda t: t.to("cpu", copy=True), self._lanes.state)
        return {"format": 1, "lanes": self._lanes.count, "state": state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._lanes = Lanes(state["lanes"])
        self._lanes.state = map_state(torch.clone, state["state"])

    def _fit(self, batch: Batch) -> None:
        self._lanes.widen(int(batch.rows.lane.max(initial=-1)) + 1)
        self._lanes.state = map_state(lambda t: t.to(batch.lengths.device), self._lanes.state)
