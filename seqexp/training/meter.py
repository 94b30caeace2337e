"""Training losses, left on the device until someone needs to read them."""

import math
from collections.abc import Callable

import numpy as np

from seqexp.batching.plan import Rows
from seqexp.errors import SeqexpError, some
from seqexp.training.backward import Losses
from seqexp.training.distributed import World
from seqexp.training.progress import Progress
from seqexp.training.updater import Update


class Meter:
    """Reading a loss waits for the GPU, so steps only queue theirs.

    `settle` runs before every log line and checkpoint. No checkpoint can follow a bad step.
    """

    def __init__(self, world: World, name_of: Callable[[int], str]) -> None:
        self._world, self._name_of = world, name_of
        self._queue: list[tuple[int, Rows, list[Losses], Update]] = []

    def add(self, step: int, rows: Rows, losses: list[Losses], update: Update) -> None:
        self._queue.append((step, rows, losses, update))

    def settle(self, progress: Progress) -> None:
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
