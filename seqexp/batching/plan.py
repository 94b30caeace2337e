"""An epoch's plan: which tokens of which sequences each step holds. It is all integers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Rows:
    """One step, or part of one. Row i holds tokens `start[i]:stop[i]` of `sequence[i]`."""

    sequence: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    lane: np.ndarray
    pad_to: int = 0

    @classmethod
    def whole(cls, sequence: np.ndarray, lengths: np.ndarray, pad_to: int = 0) -> "Rows":
        """The given sequences, uncut, out of a corpus with these `lengths`."""
        count = len(sequence)
        return cls(sequence, np.zeros(count, np.int64), lengths[sequence], np.arange(count), pad_to)

    def __len__(self) -> int:
        return len(self.sequence)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        return Rows(
            self.sequence[which], self.start[which], self.stop[which], self.lane[which], self.pad_to
        )

    @property
    def lengths(self) -> np.ndarray:
        return self.stop - self.start

    def windows(self, window: int) -> Iterator["Rows"]:
        """These rows cut along time. A row is left out once it has ended."""
        for offset in range(0, int(self.lengths.max(initial=0)), window):
            rest = self[self.lengths > offset] if offset else self
            start = rest.start + offset
            yield Rows(rest.sequence, start, np.minimum(start + window, rest.stop), rest.lane)

    def by_token(self, least: int = 0) -> "Rows":
        """Each token as a separate row, in order, and then empty rows until there are `least`."""
        lengths = self.lengths
        row = np.repeat(np.arange(len(self)), lengths)
        start = np.arange(len(row)) + (self.stop - np.cumsum(lengths))[row]
        columns = np.zeros((4, max(least, len(row))), np.int64)
        columns[:, : len(row)] = self.sequence[row], start, start + 1, self.lane[row]
        sequence, start, stop, lane = columns
        return Rows(sequence, start, stop, lane, pad_to=1)

    def share(self, rank: int, processes: int) -> "Rows":
        """One process's rows. A lane stays with its process, and so does its state."""
        return self if processes == 1 else self[self.lane % processes == rank]

    def split(self, parts: int) -> list["Rows"]:
        """At most `parts` parts, none of them empty."""
        return [self[part::parts] for part in range(min(parts, len(self)))]


class Plan:
    """Sequence i enters `lane[i]` at step `entry[i]`, and stays there until it is used up.

    A lane is a slot in the batch, whose recurrent state is carried from one step to the next.
    Each step takes `window` of a sequence's tokens, or all of them when there is no window. The
    rows of a step are worked out on demand, so a plan does not grow with the number of windows.
    """

    def __init__(
        self,
        lengths: np.ndarray,
        lane: np.ndarray,
        entry: np.ndarray,
        window: int | None = None,
        pad_to: int = 0,
    ) -> None:
        self.lengths, self.lane, self.entry = lengths, lane, entry
        self.windowed = self.carries = window is not None
        self.window = window or int(lengths.max(initial=1))
        self.pad_to = pad_to
        self.max_tokens: int | None = None
        """Under windows, a limit on the positions that a backbone sees at once."""
        self.packed = False
        """Whether a step's rows lie end to end."""
        self.packed_size = 0
        """The positions to which each packed step is padded, if they are fixed."""
        self.exit = entry + windows_in(lengths, self.window)
        self.lanes = int(lane.max(initial=-1)) + 1
        self.full_steps = int(self.exit.max(initial=0))
        """The number of steps, before a ramp divides any."""

    @classmethod
    def of_batches(
        cls, lengths: np.ndarray, order: np.ndarray, sizes: np.ndarray, steps: np.ndarray,
        window: int | None = None, pad_to: int = 0,
    ) -> "Plan":  # fmt: skip
        """Cut `order` into consecutive batches of `sizes`. Batch b enters at `steps[b]`."""
        lane, entry = np.empty_like(order), np.empty_like(order)
        lane[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        entry[order] = np.repeat(steps, sizes)
        return cls(lengths, lane, entry, window, pad_to)

    def __len__(self) -> int:
        return self.full_steps

    def __iter__(self) -> Iterator[Rows]:
        return (self[step] for step in range(len(self)))

    def __getitem__(self, step: int) -> Rows:
        if not 0 <= step < len(self):
            raise IndexError(f"step {step} of a plan of {len(self)} steps")
        if not self.windowed:
            bounds, order = self._batches
            sequence = order[bounds[step] : bounds[step + 1]]
            return Rows.whole(sequence, self.lengths, self.pad_to)
        slots, order = self._slots
        lanes = np.arange(self.lanes)
        latest = order[np.searchsorted(slots, lanes * len(self) + step, side="right") - 1]
        busy = (self.lane[latest] == lanes) & (self.entry[latest] <= step)
        sequence = latest[busy & (step < self.exit[latest])]
        start = (step - self.entry[sequence]) * self.window
        stop = np.minimum(start + self.window, self.lengths[sequence])
        return Rows(sequence, start, stop, self.lane[sequence])

    @cached_property
    def _batches(self) -> tuple[np.ndarray, np.ndarray]:
        """Without windows, a step's lanes count up from 0, so its rows are one slice of `order`."""
        bounds = np.append(0, np.cumsum(self.rows))
        order = np.empty_like(self.lane)
        order[bounds[self.entry] + self.lane] = np.arange(len(order))
        return bounds, order

    @cached_property
    def _slots(self) -> tuple[np.ndarray, np.ndarray]:
        slots = self.lane * len(self) + self.entry
        order = np.argsort(slots)
        return slots[order], order

    @cached_property
    def rows(self) -> np.ndarray:
        """The number of rows in each step."""
        bins = len(self) + 1
        change = np.bincount(self.entry, minlength=bins) - np.bincount(self.exit, minlength=bins)
        return np.cumsum(change)[:-1]

    @cached_property
    def tokens(self) -> np.ndarray:
        """The number of real tokens in each step."""
        unused = np.bincount(self.exit - 1, self.window - self._tails, minlength=len(self))
        return self.rows * self.window - unused.astype(np.int64)

    @cached_property
    def widths(self) -> np.ndarray:
        """The length to which each step is padded."""
        ending = np.bincount(self.exit - 1, minlength=len(self))
        widths = np.where(self.rows > ending, self.window, 0)
        np.maximum.at(widths, self.exit - 1, self._tails)
        return np.maximum(widths, self.pad_to)

    @cached_property
    def shapes(self) -> np.ndarray:
        """(steps, 2) the rows and the length of each step's tensors. A packed step is one row."""
        if self.packed:
            return np.column_stack([np.ones_like(self.rows), self.tokens.clip(self.packed_size)])
        return np.column_stack([self.rows, self.widths])

    @property
    def positions(self) -> np.ndarray:
        """The real tokens and the padding in each step."""
        return self.shapes.prod(axis=1)

    @property
    def padding(self) -> float:
        """The share of all positions that hold no real token."""
        positions = int(self.positions.sum())
        return 1 - int(self.tokens.sum()) / positions if positions else 0.0

    @property
    def _tails(self) -> np.ndarray:
        return self.lengths - (self.exit - self.entry - 1) * self.window


def windows_in(lengths: np.ndarray, window: int) -> np.ndarray:
    """The steps that each sequence takes. An empty one takes one, so that it is still served."""
    return np.maximum(1, -(-lengths // window))
