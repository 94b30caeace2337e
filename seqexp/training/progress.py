"""How far a run has come."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from seqexp.errors import SeqexpError, alternatives
from seqexp.metrics import badness

_ACTIVITIES = ("data", "compute", "evaluation", "checkpoints")


@dataclass
class Progress:
    """Plain values only, since a checkpoint stores them."""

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
    lines: int = 0
    validated_step: int = 0
    best: dict[str, Any] = field(default_factory=dict)
    """The best validation at the end of an epoch."""
    stale_epochs: int = 0
    skipped_steps: int = 0
    skipped_tokens: int = 0
    """Loss scaling skips a step whose gradient overflows, and its tokens train nothing."""

    @property
    def seconds(self) -> float:
        """The time in training itself."""
        return self.spent["data"] + self.spent["compute"]

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.spent[activity] += time.perf_counter() - began

    def judge(self, valid: dict[str, Any], monitor: str) -> bool:
        """Say whether a validation is the best so far. The loss breaks ties.

        One within an epoch, at `max_steps`, is not kept: should the run go on, it must end as if
        it had never stopped.
        """
        if monitor not in valid:
            known = valid.keys() - {"targets", "joined"}
            raise SeqexpError(
                f"trainer.monitor={monitor} does not apply here. {alternatives(monitor, known)}"
            )
        self.validated_step = self.steps
        improved = not self.best or _badness(valid, monitor) < _badness(self.best, monitor)
        if self.position == 0:
            self.best = valid if improved else self.best
            self.stale_epochs = 0 if improved else self.stale_epochs + 1
        return improved


def _badness(valid: dict[str, Any], monitor: str) -> tuple[float, ...]:
    return not math.isfinite(valid["loss"]), *(badness(n, valid[n]) for n in (monitor, "loss"))
