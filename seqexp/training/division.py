"""How a step is divided, by rows and along time, to save memory. It changes no result."""

from bisect import bisect_left
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from seqexp.batching.plan import Plan, Rows


@dataclass(frozen=True)
class Division:
    """Which rows of a step run together, and in what windows.

    Attributes:
        window: Longer rows run in windows of so many tokens, and are recomputed for the gradient.
        limits: Pairs of a length and the most rows of that length that run at once, by length.
        memory: The bytes for which those were chosen.
    """

    window: int | None = None
    limits: tuple[tuple[int, int], ...] = ()
    memory: int | None = None

    def most_rows(self, length: int) -> int | None:
        if not self.limits:
            return None
        longest, rows = self.limits[min(bisect_left(self.limits, (length,)), len(self.limits) - 1)]
        return rows if length <= longest else max(1, rows * longest // length)

    def parts(self, rows: Rows) -> list[Rows]:
        """The rows as they are if they fit, or else in groups that are sorted by length."""
        if not (self.window or self.limits):
            return [rows]
        width = int(rows.lengths.max(initial=rows.pad_to))
        window = self.window or width
        if width <= window and len(rows) <= (self.most_rows(width) or len(rows)):
            return [rows]
        rows = rows[np.argsort(-rows.lengths, kind="stable")]
        if self.window:
            rows = replace(rows, pad_to=0)
        parts = []
        while len(rows):
            # Short rows stay out of a group of long ones, since they need no second pass.
            alike = int((rows.lengths > window).sum()) or len(rows)
            count = min(alike, self.most_rows(int(rows.lengths[0])) or alike)
            parts.append(rows[:count])
            rows = rows[count:]
        return parts

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"limits": [list(pair) for pair in self.limits]}

    def describe(self, plan: Plan) -> str:
        parts = max(len(self.parts(rows)) for rows in _largest_steps(plan))
        ways = [f"runs in up to {parts} groups of rows"] if parts > 1 else []
        if self.window:
            ways.append(f"is recomputed in windows of {self.window:,} tokens")
        if not ways:
            return f"Each step fits into {readable(self.memory) if self.memory else 'one window'}."
        aim = f"To keep within {readable(self.memory)}, a" if self.memory else "A"
        return f"{aim} large step {' and '.join(ways)}. The gradient is the same."


UNDIVIDED = Division()


def readable(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 0.9995e9 else f"{size / 1e6:.3g} MB"


def _largest_steps(plan: Plan) -> list[Rows]:
    return [plan[int(sizes.argmax())] for sizes in (plan.positions, plan.rows, plan.widths)]
