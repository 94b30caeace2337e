"""When a loss that is still finite has exploded for good."""

from dataclasses import dataclass

from seqexp.errors import Diverged

_MARGIN = 2
"""A loss has exploded once it is above the first by this many times the first's size, or 1."""
_LEAST_STEPS = 20
SHARE_OF_BUDGET = 0.1


@dataclass
class Divergence:
    """The first step's loss, and the latest steps, all of whose losses were far above it."""

    first_loss: float | None = None
    steps: int = 0
    tokens: int = 0

    def add(self, step: int, loss: float, targets: int, tokens: int, patience: float) -> None:
        """Take a step's summed loss. Stop the run after `patience` tokens without a sound one."""
        if not targets:
            self.tokens += tokens if self.steps else 0
            return
        if self.first_loss is None:
            self.first_loss = loss / targets
        limit = self.first_loss + _MARGIN * max(abs(self.first_loss), 1)
        if loss / targets <= limit:
            self.steps = self.tokens = 0
            return
        self.steps += 1
        self.tokens += tokens
        if self.steps >= _LEAST_STEPS and self.tokens >= patience:
            raise Diverged(
                f"The run diverged. Its loss began at {self.first_loss:.4g}, has been over "
                f"{limit:.4g} for {self.steps:,} steps, and is {loss / targets:.4g} at step "
                f"{step:,}. Lower optim.lr, or go on with trainer.stop_diverged=false."
            )
