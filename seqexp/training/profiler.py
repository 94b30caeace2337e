"""`callbacks=profiler`: where a few steps spend their time."""

import logging
from pathlib import Path
from typing import Any

from torch.profiler import ProfilerActivity, profile

from seqexp.settings import Count, Natural
from seqexp.training.callback import Callback, Training
from seqexp.utils.atomic import write_text

log = logging.getLogger(__name__)

_TABLE_ROWS = 20
_EVERY = [ProfilerActivity.CPU, ProfilerActivity.CUDA, ProfilerActivity.XPU]
"""PyTorch warns unless all are switched on or off together, even those that it does not record."""


class Profiler(Callback):
    """Records `steps` steps after the first `skip`, in the first process and not in a refit."""

    read_only = True

    def __init__(self, skip: Natural = 10, steps: Count = 5) -> None:
        self._steps = range(skip, skip + steps)
        self._profile: profile | None = None
        self._folder: Path | None = None

    def on_start(self, run: Training) -> None:
        if run.rank == 0 and not run.refit and run.step < self._steps.stop:
            self._folder = run.folder / "profile"
        self._on_gpu = next(run.model.parameters()).is_cuda

    def before_step(self, run: Training) -> None:
        if self._profile is not None:
            self._profile.toggle_collection_dynamic(True, _EVERY)
        elif self._folder and run.step in self._steps:
            activities = _EVERY[:2] if self._on_gpu else _EVERY[:1]
            self._profile = profile(activities=activities, record_shapes=True)
            self._profile.start()

    def after_step(self, run: Training) -> None:
        if run.step == self._steps.stop:
            self.close()
        elif self._profile is not None:  # A validation may come before the next step.
            self._profile.toggle_collection_dynamic(False, _EVERY)

    def close(self) -> None:
        recorded, folder, self._profile, self._folder = self._profile, self._folder, None, None
        if recorded is not None and folder is not None:
            recorded.stop()
            key = "self_device_time_total" if self._on_gpu else "self_cpu_time_total"
            write_text(folder / "table.txt", recorded.key_averages().table(key, _TABLE_ROWS))
            recorded.export_chrome_trace(str(folder / "trace.json"))
            log.info("The profile is in %s.", folder)
        elif folder is not None:
            log.warning("No step was profiled yet: callbacks.profiler.skip is %d.", self._steps[0])

    def state_dict(self) -> dict[str, Any]:
        return {}
