"""The `trainer` config keys."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Literal

from annotated_types import Gt, Le
from pydantic import ByteSize

from seqexp.errors import SeqexpError
from seqexp.settings import Count, Natural, Positive


@dataclass(frozen=True, kw_only=True)
class TrainerOptions:
    """Each is described in `conf/config.yaml`."""

    epochs: Natural
    total_tokens: Count | None = None
    max_steps: Count | None = None
    max_time: Annotated[timedelta, Gt(timedelta(0))] | None = None
    validate_every: Count | None = None
    patience: Count | None = 10
    stop_diverged: bool = True
    monitor: str | None = None
    significance: Annotated[float, Gt(0), Le(0.5)] | None = 0.05
    refit: bool | Literal["auto"] = "auto"
    baselines: bool | Literal["auto"] = "auto"
    solve: bool | Literal["auto"] = "auto"
    eval_reset_every: Count | None = None
    state_passing: Annotated[float, Gt(0), Le(1)] | None = None
    check: bool = True
    accumulate: Count = 1
    checkpoint_activations: bool = False
    recompute_window: Count | None = None
    memory: ByteSize | None = None
    checkpoint_every: Count | None = None
    checkpoint_minutes: Positive | None = 10
    log_every: Count = 50
    device: str = "auto"
    precision: Literal["float32", "bf16", "fp16"] = "float32"
    tf32: bool | Literal["auto"] = "auto"
    deterministic: bool = True
    compile: bool = False
    threads: Count | None = None

    def __post_init__(self) -> None:
        if self.memory is not None and self.memory < 10_000:
            raise SeqexpError(f"memory={self.memory:d} is a size in bytes. Give a unit, as in 8GB.")

    def budget(self, epoch_tokens: int) -> int:
        """The real tokens that the run trains on, and that its schedule spans."""
        return self.total_tokens or self.epochs * epoch_tokens
