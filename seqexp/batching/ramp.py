"""The start of a run in smaller steps: a batch-size ramp, and a length warm-up."""

import numpy as np

from seqexp.batching.plan import Plan, Rows


class RampedPlan(Plan):
    """A plan whose early steps are divided, by rows and along time.

    Rows keep their lanes, and so their state. `entry` and `exit` still count the full steps.

    Args:
        done: For each full step, the share of the ramp that lies before it.
        size: The share of a step's rows at the start. It grows linearly, and so does `window`.
    """

    def __init__(self, plan: Plan, done: np.ndarray, size: float, window: int) -> None:
        vars(self).update(vars(plan))
        self._full = plan
        self._parts = np.minimum(_divisor(size, done), plan.rows)
        self._windows = -(-plan.window // _divisor(window / plan.window, done))
        early = [
            (step, number, len(rows), rows.lengths.sum(), rows.lengths.max(initial=plan.pad_to))
            for step in np.flatnonzero(done < 1).tolist()
            for number, rows in enumerate(self._divided(step))
        ]
        steps = np.arange(len(plan))
        full = np.column_stack([steps, np.zeros_like(steps), plan.rows, plan.tokens, plan.widths])
        table = np.vstack([np.array(early, np.int64).reshape(-1, 5), full[done >= 1]])
        self._step, self._number, self.rows, self.tokens, self.widths = table.T

    def __len__(self) -> int:
        return len(self._step)

    def __getitem__(self, step: int) -> Rows:
        return self._divided(self._step[step])[self._number[step]]

    def _divided(self, step: int) -> list[Rows]:
        rows, window = self._full[step], self._windows[step]
        # Neighbouring lanes stay together, so that every process has its share of them.
        groups = [rows[part] for part in np.array_split(np.arange(len(rows)), self._parts[step])]
        if window == self.window:
            return groups
        return [piece for group in groups for piece in list(group.windows(window)) or [group]]


def _divisor(start: float, done: np.ndarray) -> np.ndarray:
    """The fewest equal parts that keep within a share which grows from `start` to 1."""
    return np.ceil(1 / np.interp(done, [0, 1], [start, 1]) - 1e-9).astype(np.int64)
