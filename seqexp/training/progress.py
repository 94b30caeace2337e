"""How far a run has come, and the losses that are still on the device."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqexp.batching.plan import Rows
from seqexp.errors import SeqexpError, alternatives, some
from seqexp.metrics.definitions import badness
from seqexp.runs.directory import LABELS
from seqexp.training.distributed import World
from seqexp.training.evaluation import Evaluation
from seqexp.training.optim import Update
from seqexp.training.selection import is_worse, jackknife
from seqexp.training.steps.step import Losses

_ACTIVITIES = ("setup", "data", "compute", "evaluation", "checkpoints")
_KEPT = "kept: within sampling error of the best"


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


class Meter:
    """Reading a loss waits for the GPU, so steps only queue theirs.

    `flush` runs before every log line and checkpoint. No checkpoint can follow a bad step.
    """

    def __init__(self, world: World, name_of: Callable[[int], str]) -> None:
        self._world = world
        self._name_of = name_of
        self._queue: list[tuple[int, Rows, list[Losses], Update]] = []

    def add(self, step: int, rows: Rows, losses: list[Losses], update: Update) -> None:
        self._queue.append((step, rows, losses, update))

    def flush(self, progress: Progress) -> None:
        """Add all processes' losses to `progress`, or stop the run at one that is not finite."""
        queue, self._queue = self._queue, []
        shares = self._world.gather([_read(losses) for _, _, losses, _ in queue])
        for (step, rows, _, (norm, skipped)), *parts in zip(queue, *shares, strict=True):
            culprits = sorted({sequence for _, _, bad in parts for sequence in bad})
            if culprits or not math.isfinite(norm):
                names = some(map(self._name_of, culprits or rows.sequence.tolist()))
                raise SeqexpError(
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
            progress.loss += sum(loss for loss, _, _ in parts)
            progress.targets += sum(targets for _, targets, _ in parts)


def _read(parts: list[Losses]) -> tuple[float, int, list[int]]:
    """The summed loss, the target count, and the sequences whose loss is not finite."""
    loss, targets, bad = 0.0, 0, []
    for part in parts:
        values = part.values.double().cpu().numpy()
        loss += float(values.sum())
        targets += int(part.targets)
        bad += part.sequences[~np.isfinite(values)].tolist()
    return loss, targets, bad
