"""How far a run has come."""

import math
from dataclasses import dataclass, field
from typing import Any

from seqexp.errors import SeqexpError, alternatives
from seqexp.metrics import metric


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
    seconds: float = 0.0
    """Time in steps, without evaluation and checkpoints."""
    loss: float = 0.0
    targets: int = 0
    """With `loss`, the sums since the last line of `metrics.jsonl`."""
    lines: int = 0
    validated_step: int = 0
    best_step: int = 0
    best: dict[str, Any] = field(default_factory=dict)
    """The best validation so far."""
    best_of_epochs: dict[str, Any] = field(default_factory=dict)
    stale_epochs: int = 0
    """Early stopping heeds only the ends of epochs, so stopping at `max_steps` cannot shift it."""

    def judge(self, valid: dict[str, Any], monitor: str) -> bool:
        """Take note of a validation, and say whether it is the best. The loss breaks ties."""

        def better_than(other: dict[str, Any]) -> bool:
            return not other or _badness(valid, monitor) < _badness(other, monitor)

        if monitor not in valid:
            known = valid.keys() - {"targets", "joined"}
            raise SeqexpError(
                f"trainer.monitor={monitor} does not apply here. {alternatives(monitor, known)}"
            )
        self.validated_step = self.steps
        if self.position == 0:
            self.stale_epochs += 1
            if better_than(self.best_of_epochs):
                self.best_of_epochs, self.stale_epochs = valid, 0
        if improved := better_than(self.best):
            self.best, self.best_step = valid, self.steps
        return improved


def _badness(valid: dict[str, Any], monitor: str) -> tuple[float, ...]:
    value = -valid[monitor] if metric(monitor).higher_is_better else valid[monitor]
    return tuple(math.inf if math.isnan(x) else x for x in (value, valid["loss"]))
