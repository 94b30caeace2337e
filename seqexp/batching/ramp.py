"""The start of a run in smaller steps: a batch-size ramp, and a length warm-up."""

from dataclasses import replace

import numpy as np

from seqexp.batching.plan import Plan, Rows


def divisions(start: float, done: np.ndarray) -> np.ndarray:
    """The fewest equal parts that keep within a share which grows linearly from `start` to 1."""
    share = start + (1 - start) * done.clip(max=1)
    return np.ceil(1 / share - 1e-9).astype(np.int64)


class DividedPlan(Plan):
    """A plan with each step divided into smaller ones, by rows and along time.

    Rows keep their lanes, so their state is carried. `entry` and `exit` count undivided steps.

    Args:
        parts: For each step of `plan`, the groups of rows that take turns.
        windows: For each step of `plan`, the most tokens that a row may hold at once.
    """

    def __init__(self, plan: Plan, parts: np.ndarray, windows: np.ndarray) -> None:
        vars(self).update(vars(plan))
        self._plan, self._parts, self._windows = plan, np.minimum(parts, plan.rows), windows
        counts = self._parts * np.maximum(1, -(-plan.widths // windows))
        self._first = np.cumsum(counts) - counts
        self._origin = np.repeat(np.arange(len(plan)), counts)
        self._slot = np.arange(len(self._origin)) - self._first[self._origin]

        figures = np.column_stack([plan.rows, plan.tokens, plan.widths])[self._origin]
        for step in np.flatnonzero(counts > 1):
            rows = plan[step]
            for slot in range(counts[step]):
                lengths = self._piece(rows, step, slot).lengths
                width = lengths.max(initial=plan.pad_to)
                figures[self._first[step] + slot] = len(lengths), lengths.sum(), width
        # All the rows of a group may have ended before the step's last window.
        busy = figures[:, 0] > 0
        self._origin, self._slot = self._origin[busy], self._slot[busy]
        self.rows, self.tokens, self.widths = figures[busy].T

    def __len__(self) -> int:
        return len(self._origin)

    def __getitem__(self, step: int) -> Rows:
        origin = self._origin[step]
        return self._piece(self._plan[origin], origin, self._slot[step])

    def _piece(self, rows: Rows, step: int, slot: int) -> Rows:
        parts, window = self._parts[step], self._windows[step]
        turn, part = divmod(slot, parts)
        # Neighbouring lanes stay together, so that every process has its share of them.
        rows = rows[len(rows) * part // parts : len(rows) * (part + 1) // parts]
        if turn:
            rows = rows[rows.lengths > turn * window]
        start = rows.start + turn * window
        return replace(rows, start=start, stop=np.minimum(start + window, rows.stop))
