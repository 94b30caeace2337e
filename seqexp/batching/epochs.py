"""A resumable walk through a strategy's plans, for loops other than seqexp's own."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import ArrayLike

from seqexp.batching.plan import Rows
from seqexp.batching.strategy import Strategy, as_lengths
from seqexp.errors import SeqexpError

_FORMAT = 1


class Epochs:
    """Each pass is the next epoch, so `set_epoch` is optional."""

    def __init__(self, strategy: Strategy, lengths: ArrayLike, seed: int) -> None:
        if not isinstance(strategy, Strategy):
            raise SeqexpError(
                f"Give a strategy such as seqexp.Bucketed(max_tokens=8000), not {strategy!r}."
            )
        self._strategy, self._seed = strategy, seed
        self._lengths = as_lengths(lengths).copy()
        self._begin(0)

    def _begin(self, epoch: int, position: int = 0) -> None:
        self._plan = self._strategy.plan(self._lengths, self._seed, epoch)
        self._epoch = epoch
        self._first = self._position = position
        self._fresh, self._ended = True, False

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A position just loaded for that epoch is kept."""
        if not (self._fresh and epoch == self._epoch):
            self._begin(epoch)
        self._ended = False

    @property
    def steps(self) -> int:
        """The number of batches in the current epoch, those already served included."""
        return len(self._plan)

    def _pass(self) -> Iterator[Rows]:
        if self._ended or not self._fresh:
            self._begin(self._epoch + 1)
        self._fresh = False
        for step in range(self._first, self.steps):
            self._position = step + 1
            yield self._plan[step]
        self._ended = True

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The position to resume from.

        Args:
            consumed: How many batches of this pass the loop has trained on. Give it whenever
                something draws batches ahead of the loop, as a `DataLoader`'s workers do.
        """
        position = self._position if consumed is None else self._first + consumed
        if not self._first <= position <= self._position:
            served = self._position - self._first
            raise SeqexpError(f"consumed={consumed}, but this pass has served {served} batches.")
        return {
            "format": _FORMAT,
            "epoch": self._epoch,
            "position": position,
            "ended": self._ended and position == self.steps,
            "plan": self._digest(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass serve the rest of the saved epoch, or the next if that had ended."""
        if state.get("format") != _FORMAT:
            raise SeqexpError("This state comes from something else, or from a later seqexp.")
        before = vars(self).copy()
        self._begin(state["epoch"], state["position"])
        if self._digest() != state["plan"]:
            vars(self).update(before)
            raise SeqexpError(
                "This state was saved with another strategy, seed or list of lengths."
            )
        self._ended = state["ended"]

    def _digest(self) -> str:
        plan = self._plan
        arrays = [plan.lengths, plan.lane, plan.entry]
        if len(plan) > plan.full_steps:
            arrays += [plan.rows, plan.tokens]
        parts = (part.astype("<i8").tobytes() for part in arrays)
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
