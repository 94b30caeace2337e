"""TensorBoard, whose files go into the run's folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqexp.loggers.logger import Logger, final_metrics, require_package


class TensorBoard(Logger):
    def __init__(self, folder: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # Purging hides what a killed run logged after its last checkpoint.
        self._writer = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    @classmethod
    def check_setup(cls, settings: Mapping[str, Any]) -> None:
        require_package("tensorboard")

    def log(self, split: str, step: int, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(f"{split}/{name}", float(value), step)

    def on_run_end(self, result: Mapping[str, Any]) -> None:
        for name, value in final_metrics(result).items():
            self._writer.add_scalar(name, value, result["steps"])

    def close(self) -> None:
        self._writer.close()
