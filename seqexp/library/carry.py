"""Recurrent state between the windows of a `Loader`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.errors import SeqexpError
from seqexp.models.backbone import State, map_state
from seqexp.training.lanes import Lanes


class Carry:
    """Hands each row the state that its lane was left with, or zeros where a sequence starts.

    A state is a tensor, or plain tuples, lists and dicts of them. A tensor may grow along the
    first dimension that is not the rows', as a key-value cache does. Shorter rows then come back
    with zeros at the front, so keep each row's count of filled positions in the state too.

    Args:
        dim: The dimension that holds the rows: 1 for `nn.LSTM` and `nn.GRU`.

    Example:
        >>> y, state = lstm(batch["x"], carry.take(batch))
        >>> carry.keep(batch, state)
    """

    def __init__(self, dim: int = 0) -> None:
        self._dim = dim
        self._lanes = Lanes(0)
        self._reached: dict[int, tuple[int, int]] = {}
        """For each lane, the sequence and the position that its state belongs to."""

    def take(self, batch: Batch) -> State:
        """The state with which the batch starts, with its B rows in `dim`.

        It is `None` if all rows start afresh.
        """
        for lane, (sequence, start) in _by_lane(batch, batch.rows.start).items():
            if start and self._reached.get(lane) != (sequence, start):
                raise SeqexpError(
                    f"Sequence {sequence} goes on from token {start}, but no state was kept "
                    "there. Call keep after each take, give each Loader a Carry of its own, and "
                    "save and load the state_dict of both together."
                )
        self._fit(batch)
        return map_state(lambda t: t.movedim(0, self._dim).contiguous(), self._lanes.take(batch))

    def keep(self, batch: Batch, state: State) -> None:
        """Keep the state with which the batch ended, detached. It has the B rows in `dim`."""

        def rows_first(part: Tensor) -> Tensor:
            if not -part.ndim <= self._dim < part.ndim or part.shape[self._dim] != len(batch):
                raise SeqexpError(
                    f"A state of the shape {tuple(part.shape)} does not have the batch's "
                    f"{len(batch)} rows in dimension {self._dim}. Use Carry(dim=...): it is 1 for "
                    "nn.LSTM and nn.GRU."
                )
            return part.movedim(self._dim, 0)

        self._fit(batch)
        self._lanes.keep(batch, map_state(rows_first, state))
        self._reached |= _by_lane(batch, batch.rows.stop)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the kept state, to save beside the loader's `state_dict`."""
        state = map_state(lambda t: t.to("cpu", copy=True), self._lanes.state)
        return {
            "format": 1,
            "lanes": self._lanes.count,
            "state": state,
            "reached": {**self._reached},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("format") != 1 or "reached" not in state:
            raise SeqexpError("This is not the state_dict of a Carry, or is from a later seqexp.")
        self._reached = dict(state["reached"])
        self._lanes = Lanes(state["lanes"])
        self._lanes.state = map_state(torch.clone, state["state"])

    def _fit(self, batch: Batch) -> None:
        self._lanes.widen(int(batch.rows.lane.max(initial=-1)) + 1)
        self._lanes.state = map_state(lambda t: t.to(batch.lengths.device), self._lanes.state)


def _by_lane(batch: Batch, positions: np.ndarray) -> dict[int, tuple[int, int]]:
    """Each row's sequence and its entry of `positions`."""
    rows = np.column_stack([batch.rows.lane, batch.rows.sequence, positions]).tolist()
    return {lane: (sequence, position) for lane, sequence, position in rows}
