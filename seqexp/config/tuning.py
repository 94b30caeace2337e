"""Which of an arm's trials train to their end, and which wins. Only validation figures decide.

Under a decaying schedule the rate that leads early is often not the one that leads at the end. So
an early ranking only says where to begin: no trial wins before it has beaten its neighbours in the
grid, each trained to its end.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import badness, declare
from seqexp.runs.directory import RunDirectory
from seqexp.runs.resume import flatten, is_under
from seqexp.runs.trial import Outcome, Trial

FIRST_STAGE = 0.25
"""The share of its budget for which every trial trains."""
_PROMISING = 3
"""One trial in this many goes on for its rank after the first stage."""


class Score(NamedTuple):
    """A validation. The lower `rank` is the better, and `value` is the monitored metric."""

    rank: tuple[float, ...]
    value: float | None

    @classmethod
    def of(cls, figures: dict[str, Any], monitor: str) -> "Score":
        loss, value = (math.nan if figures[n] is None else figures[n] for n in ("loss", monitor))
        rank = math.isnan(loss), badness(monitor, value), badness("loss", loss)
        return cls(rank, figures[monitor])


@dataclass(frozen=True)
class Standing:
    """What a trial's job returns.

    Attributes:
        early: The best validation of the first stage, which took the `share` of the budget.
        chosen: The validation of the checkpoint that the run has chosen so far.
        measure: What the figures measure. Trials compare only if they agree in it.
        is_whole: Whether the first stage was all of its training.
    """

    folder: Path
    status: str
    monitor: str = ""
    early: Score | None = None
    share: float = 0.0
    chosen: Score | None = None
    measure: tuple[Any, ...] = ()
    is_whole: bool = False

    @classmethod
    def read(cls, folder: Path, status: str) -> "Standing":
        """`early` is the same however far the run has gone since, and whether or not it failed."""
        directory, is_sound = RunDirectory(folder), status in ("paused", "finished")
        try:
            result = directory.read_json(directory.result)
            # A run of an earlier release did not record its budget.
            budget, monitor = result.get("budget") or result["tokens"], result["monitor"]
            lines = [x for x in directory.read_lines(directory.metrics) if x["split"] == "valid"]
        except (SeqexpError, KeyError):
            lines = []
        if is_sound and not lines:
            raise SeqexpError(
                f"Tuning needs the validations in {directory.metrics}, which is damaged. Restore "
                "it, or delete that run's folder."
            )
        within = 1 + sum(line["tokens"] < FIRST_STAGE * budget for line in lines)
        if within > len(lines) and not is_sound:
            return cls(folder, status)
        declare(result.get("metrics", {}))
        first = lines[:within]
        early = min((Score.of(line, monitor) for line in first), key=lambda score: score.rank)
        chosen = Score.of(result["valid"], monitor) if is_sound else None
        keys = result["loss_measures"][1] if monitor == "loss" else []
        loss = [v for k, v in flatten(directory.read_config()).items() if is_under(k, keys)]
        measure = monitor, first[0]["targets"], first[0].get("joined"), *map(repr, loss)
        share = first[-1]["tokens"] / budget
        is_whole = share >= 1 or within > len(lines)
        return cls(folder, status, monitor, early, share, chosen, measure, is_whole)


@dataclass(eq=False)
class Candidate:
    """One value for each tuned key, with the overrides of its job for each seed."""

    values: dict[str, Any]
    jobs: list[list[str]] = field(default_factory=list)
    standing: Standing = Standing(Path(), "")
    until: float = 0.0
    """The share of its budget that it has been given."""

    @property
    def has_ended(self) -> bool:
        return self.until == 1 or self.standing.status == "failed"

    @property
    def final(self) -> Score | None:
        return self.standing.chosen if self.until == 1 else None

    def record(self, has_won: bool) -> Trial:
        standing, final = self.standing, self.final
        outcome: Outcome = "won" if has_won else "lost" if final else "stopped"
        return Trial(
            values=self.values,
            outcome="failed" if standing.status == "failed" else outcome,
            monitor=standing.monitor,
            valid=final.value if final else None,
            early=standing.early.value if standing.early else None,
            share=standing.share,
        )


def best_of(candidates: Sequence[Candidate]) -> Candidate | None:
    """The best that has trained to its end. Of equals, it is the one that was listed first."""
    ranks = {each: each.final.rank for each in candidates if each.final}
    return min(ranks, key=ranks.__getitem__, default=None)


def due(arm: Sequence[Candidate]) -> list[Candidate]:
    """The trials that train to their end next. Once there are none, the best has won."""
    grids: dict[str, list[Candidate]] = {}
    for candidate in arm:
        # Names have no order, so each gets a search of its own among the numbers.
        names = [None if _is_number(value) else value for value in candidate.values.values()]
        grids.setdefault(repr(names), []).append(candidate)
    return [candidate for grid in grids.values() for candidate in _due_in(grid)]


def _due_in(grid: Sequence[Candidate]) -> list[Candidate]:
    early = {each: each.standing.early.rank for each in grid if each.standing.early}
    ranked = sorted(early, key=early.__getitem__)
    promising = [c for c in ranked[: math.ceil(len(grid) / _PROMISING)] if not c.has_ended]
    waiting, best = [each for each in ranked if not each.has_ended], best_of(grid)
    if promising or best is None:
        return promising or waiting[:1]
    return [each for each in waiting if _are_neighbours(each, best, grid)]


def _are_neighbours(one: Candidate, other: Candidate, grid: Sequence[Candidate]) -> bool:
    """Whether no value of any key lies between theirs."""
    spans = {k: sorted([v, other.values[k]]) for k, v in one.values.items() if _is_number(v)}
    return not any(low < c.values[key] < high for key, (low, high) in spans.items() for c in grid)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
