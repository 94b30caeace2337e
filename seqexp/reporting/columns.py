"""A table's columns of numbers. Each has one precision, and one way of showing the seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from seqexp.metrics.definitions import decimals, metric
from seqexp.reporting.intervals import is_informative, over_seeds

_MOST_LISTED = 5


class Bold(str):
    """A cell whose mean, which is its first word, is set in bold where the format allows."""


@dataclass(frozen=True)
class Style:
    """How a column's numbers are written. A `rate` is in percent, and a difference is `signed`."""

    decimals: int
    rate: bool
    signed: bool = False

    @classmethod
    def of(cls, values: Iterable[tuple[str, float]], signed: bool = False) -> "Style":
        """The style for these pairs of a metric and a value, with decimals for the smallest."""
        named = list(values)
        if metric(named[0][0]).rate:
            return cls(2, True, signed)
        telling = [(name, x) for name, x in named if x and np.isfinite(x)] or named
        if signed:
            return cls(max(metric(n).decimals or decimals(n, x) for n, x in telling), False, True)
        return cls(max(decimals(name, x) for name, x in telling), False)

    def number(self, value: float) -> str:
        sign = "+" if self.signed else "z"
        return f"{value * (100 if self.rate else 1):{sign}.{self.decimals}f}"

    def cell(self, value: float) -> str:
        unit = "%" if self.rate and not self.signed else ""
        return self.number(value) + unit if np.isfinite(value) else "-"

    def span(self, low: float, high: float) -> str:
        known = np.isfinite([low, high]).all()
        return f"{self.cell(low)} to {self.cell(high)}" if known else "-"

    def seeds(self, values: Sequence[float]) -> str:
        if len(values) > _MOST_LISTED:
            return f"(seeds {self.number(min(values))} to {self.number(max(values))})"
        return f"({', '.join(map(self.number, values))})"


def cells(name: str, values: Sequence[float]) -> list[str]:
    style = Style.of((name, value) for value in values)
    return [style.cell(value) for value in values]


def estimates(name: str, rows: Sequence[Sequence[float]]) -> list[str]:
    """The mean of each row's seeds, with its interval if every row has a useful one.

    Otherwise the whole column shows the seeds' own values, so that its rows read alike.
    """
    intervals = [over_seeds(seeds) for seeds in rows]
    style = Style.of((name, interval.mean) for interval in intervals)
    useful = all(is_informative(name, s) for s, i in zip(rows, intervals, strict=True) if i.known)
    column = []
    for seeds, interval in zip(rows, intervals, strict=True):
        cell = style.cell(interval.mean)
        if interval.known and useful:
            cell += f" ± {style.number(interval.high - interval.mean)}"
        elif interval.known:
            cell += f" {style.seeds(seeds)}"
        column.append(cell)
    return column


def with_bold(column: Sequence[str], leads: Sequence[bool]) -> list[str]:
    """Means that read the same are set alike. If that leaves none out, bold would say nothing."""
    means = [cell.partition(" ")[0] for cell in column]
    bold = set(compress(means, leads))
    if bold >= set(means) - {"-"}:
        return list(column)
    return [Bold(cell) if mean in bold else cell for cell, mean in zip(column, means, strict=True)]


def explain(columns: Iterable[Sequence[str]]) -> list[str]:
    """The sentences that these columns of `estimates` need."""
    every = [cell for column in columns for cell in column]
    text = "".join(every)
    notes = []
    if "±" in text:
        notes.append("± is a 95% confidence interval.")
    if "(" in text:
        notes.append("Brackets hold the seeds' values, which are too few for a useful interval.")
    if any(isinstance(cell, Bold) for cell in every):
        notes.append(
            "In a column with bold, the other means are significantly worse than the best."
        )
    return ["Values are means over seeds.", *notes] if notes else []
