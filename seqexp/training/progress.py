"""How far a run has come, and the losses that are still on the device."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus
from seqexp.errors import Diverged, SeqexpError, alternatives, some
from seqexp.metrics.definitions import badness
from seqexp.models.aux_losses import Logged
from seqexp.runs.directory import LABELS
from seqexp.training.distributed import World
from seqexp.training.divergence import Divergence
from seqexp.training.evaluation import Evaluation
from seqexp.training.optim import Update
from seqexp.training.planner import Planner
from seqexp.training.selection import is_worse, jackknife
from seqexp.training.steps.step import Losses

_ACTIVITIES = ("setup", "data", "compute", "evaluation", "checkpoints")
_KEPT = "kept: within sampling error of the best"

Totals = dict[str, list[float]]
"""A sum and a count for each name."""


@dataclass
class Progress:
    """A run's counters. They are plain values, since a checkpoint stores them."""

    epoch: int = 0
    position: int = 0
    """The next step of this epoch's plan."""
    steps: int = 0
    tokens: int = 0
    positions: int = 0
    """Tokens and padding."""
    spent: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_ACTIVITIES, 0.0))
    """Seconds by activity."""
    loss: float = 0.0
    targets: int = 0
    """With `loss`, the sums since the last line of `metrics.jsonl`."""
    norms: float = 0.0
    updates: int = 0
    """Likewise the sum of the gradients' norms, and the steps that were not skipped."""
    logged: Totals = field(default_factory=dict)
    """Likewise for what parts and callbacks have logged."""
    lines: int = 0
    validated_step: int = 0
    best: dict[str, Any] = field(default_factory=dict)
    """The best of the scheduled validations."""
    best_jackknife: list[float] = field(default_factory=list)
    """What tells its sampling error, if the validation split is small."""
    stale_validations: int = 0
    """The scheduled validations since the last one whose checkpoint was kept."""
    skipped_steps: int = 0
    skipped_tokens: int = 0
    """Loss scaling skips a step whose gradient overflows, and its tokens train nothing."""
    divergence: Divergence = field(default_factory=Divergence)

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "Progress":
        return replace(cls(**stored), divergence=Divergence(**stored["divergence"]))

    @property
    def seconds(self) -> float:
        """The time in training itself."""
        return self.spent["data"] + self.spent["compute"]

    def costs(self, tokens_an_epoch: int) -> dict[str, Any]:
        """What a result says of each stage."""
        return {
            "steps": self.steps,
            "epochs": self.tokens / tokens_an_epoch,
            "tokens": self.tokens,
            "train_seconds": self.seconds,
        }

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.spent[activity] += time.perf_counter() - began

    def record_validation(
        self, valid: Evaluation, monitor: str, level: float | None, margin: float, scheduled: bool
    ) -> str | None:
        """Say why a validation's checkpoint is to be kept, if it is. The loss breaks ties.

        With a significance `level`, it need only be within sampling error of the best, or within
        the objective's `margin`. A validation that only `max_steps` called for is not recorded:
        should the run go on, it must end as if it had never stopped.
        """
        figures = valid.summary
        if monitor not in figures:
            known = figures.keys() - {"targets", *LABELS}
            raise SeqexpError(
                f"trainer.monitor={monitor} does not apply here. {alternatives(monitor, known)}"
            )
        self.validated_step = self.steps
        ours, verdict = jackknife(monitor, valid.outputs), None
        if not self.best or _badness(figures, monitor) < _badness(self.best, monitor):
            verdict = "best"
            if scheduled:
                self.best, self.best_jackknife = figures, ours
        elif level and math.isfinite(figures["loss"]):
            is_near = abs(figures[monitor] - self.best[monitor]) < margin * abs(self.best[monitor])
            if is_near or (ours and not is_worse(ours, self.best_jackknife, level)):
                verdict = _KEPT
        if scheduled:
            self.stale_validations = 0 if verdict else self.stale_validations + 1
        return verdict


def _badness(valid: dict[str, Any], monitor: str) -> tuple[float, ...]:
    return not math.isfinite(valid["loss"]), *(badness(n, valid[n]) for n in (monitor, "loss"))


def add_logged(totals: Totals, logged: Iterable[Logged]) -> Totals:
    """This waits for the device."""
    for name, *pair in logged:
        total = totals.setdefault(name, [0.0, 0.0])
        for index, each in enumerate(pair):
            total[index] += float(each.double().sum() if isinstance(each, Tensor) else each)
    return totals


class Taken(NamedTuple):
    """A step whose figures are still on the device."""

    step: int
    rows: Rows
    losses: list[Losses]
    update: Update
    logged: list[Logged]


class _Share(NamedTuple):
    """One process's part of a step, on the host. `bad` are the sequences without a finite loss."""

    loss: float
    targets: int
    bad: list[int]
    logged: list[Logged]


class Meter:
    """Reading a loss waits for the GPU, so steps only queue theirs.

    `flush` runs before every log line and checkpoint. No checkpoint can follow a bad step.
    """

    def __init__(self, world: World, planner: Planner) -> None:
        self._world = world
        self._planner = planner
        self._queue: list[Taken] = []

    def add(self, taken: Taken) -> None:
        self._queue.append(taken)

    def flush(self, progress: Progress, corpus: Corpus, patience: float | None) -> None:
        """Add all processes' losses to `progress`, or stop a run that has diverged.

        Args:
            corpus: The epoch's, whose sequences the rows name.
            patience: The tokens for which a finite loss may stay exploded, if it is watched.
        """
        queue, self._queue = self._queue, []
        shares = self._world.gather([self._read(taken, corpus) for taken in queue])
        for (step, rows, _, (norm, skipped), _), *parts in zip(queue, *shares, strict=True):
            culprits = sorted({sequence for part in parts for sequence in part.bad})
            if culprits or not math.isfinite(norm):
                names = some(map(corpus.name, culprits or rows.sequence.tolist()))
                raise Diverged(
                    f"The {'loss' if culprits else 'gradient'} is not finite at step {step}, for "
                    f"{names}. No checkpoint holds that step. Look at those sequences, or lower "
                    "optim.lr."
                )
            if skipped:
                progress.skipped_steps += 1
                progress.skipped_tokens += int(rows.lengths.sum())
            else:
                progress.norms += float(norm)
                progress.updates += 1
            loss, targets = sum(part.loss for part in parts), sum(part.targets for part in parts)
            if patience is not None:
                progress.divergence.add(step, loss, targets, int(rows.lengths.sum()), patience)
            progress.loss += loss
            progress.targets += targets
            add_logged(progress.logged, (entry for part in parts for entry in part.logged))

    def _read(self, taken: Taken, corpus: Corpus) -> _Share:
        loss, targets, bad = 0.0, 0, []
        for part in taken.losses:
            values = part.values.double().cpu().numpy()
            loss += float(values.sum())
            targets += int(part.targets)
            bad += part.sequences[~np.isfinite(values)].tolist()
        rows = taken.rows.share(self._world.rank, self._world.size)
        sums = add_logged({}, taken.logged + self._planner.in_training(corpus, rows, taken.losses))
        return _Share(loss, targets, bad, [Logged(name, *pair) for name, pair in sums.items()])
