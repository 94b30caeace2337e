"""How a step is divided, by rows and along time, to save memory. It changes no result."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from seqexp.batching.plan import Rows


@dataclass(frozen=True)
class Division:
    """Which rows of a step run together, and in what windows.

    Attributes:
        window: Longer rows run in windows of so many tokens, and are recomputed for the gradient.
        limits: Pairs of a length and the most rows of that length that run at once, by length.
    """

    window: int | None = None
    limits: tuple[tuple[int, int], ...] = ()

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
        rows = replace(rows[np.argsort(-rows.lengths, kind="stable")], pad_to=0)
        parts = []
        while len(rows):
            # Short rows stay out of a group of long ones, since they need no second pass.
            alike = int((rows.lengths > window).sum()) or len(rows)
            count = min(alike, self.most_rows(int(rows.lengths[0])) or alike)
            parts.append(rows[:count])
            rows = rows[count:]
        return parts


UNDIVIDED = Division()
