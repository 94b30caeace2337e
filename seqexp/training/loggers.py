"""Further destinations for the lines of `metrics.jsonl`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqexp.errors import SeqexpError


class Logger(ABC):
    """The constructor takes the run's `folder` and the `step` after which the run starts or
    resumes, then the logger's config keys. Only the leading process has one."""

    @abstractmethod
    def log(self, split: str, step: int, values: Mapping[str, Any]) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Write out what is still buffered."""


class TensorBoard(Logger):
    def __init__(self, folder: Path, step: int) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise SeqexpError("logger=tensorboard needs it: pip install tensorboard.") from error
        # Purging hides what a killed run logged after its last checkpoint.
        self._writer = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def log(self, split: str, step: int, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(f"{split}/{name}", float(value), step)

    def close(self) -> None:
        self._writer.close()
