"""Keeps steps within `trainer.memory`, and divides them more finely when a GPU runs out."""

import gc
import logging
from collections.abc import Callable
from dataclasses import astuple
from typing import Any, TypeVar

import torch

from seqexp.tasks.probe import Probe
from seqexp.training.calibration import SHORTEST_WINDOW, MakeStep, calibrate
from seqexp.training.device import HALF_TYPES, Machine
from seqexp.training.division import Division
from seqexp.training.steps import Step, WindowedSequenceStep

log = logging.getLogger(__name__)

T = TypeVar("T")

_AFTER_RUNNING_OUT = 0.7
"""The share of the last limit with which to try again."""


class Divider:
    """Chooses one division for the epochs of a run, or for an evaluation."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.division: Division | None = None

    def step(self, make: MakeStep) -> Step:
        """An epoch's step. The first call chooses the division."""
        self._make = make
        if self.division is None:
            machine = self._machine
            is_set = machine.memory or machine.recompute_window
            self.division = self._choose(machine.memory) if is_set else Division()
        return make(division=self.division)

    def run(self, step: Step, work: Callable[[Step], T]) -> tuple[Step, T]:
        """Do the work, anew and more finely divided while it runs out of memory.

        Returns:
            The step to go on with, and the work's result.
        """
        device = self._machine.device
        while True:
            carried = step.carried()
            try:
                return step, work(step)
            except torch.OutOfMemoryError:
                last = step.loader.division.memory
                memory = int(_AFTER_RUNNING_OUT * last) if last else free_memory(device)
                if memory is None:
                    raise
            # The failed pass's tensors are free only once its exception is gone.
            gc.collect()
            self.division = self._choose(memory)
            step = self._make(division=self.division)
            vars(step).update(carried)
            log.info("The memory ran out. %s", self.division.describe(step.plan))

    def _choose(self, memory: int | None) -> Division:
        step = self._make()
        window = self._machine.recompute_window
        if window and window >= min(step.plan.window, step.plan.lengths.max()):
            window = None
        probe = Probe(step.task, HALF_TYPES.get(self._machine.precision))
        if window:
            probe.require_whole_strides(step.corpus, window, "trainer.recompute_window")
        if memory is None:
            return Division(window)
        return calibrate(self._make, memory, window, None if window else _stride(step, probe))

    def state_dict(self) -> dict[str, Any]:
        assert self.division is not None
        return {"settings": self._settings, "division": astuple(self.division)}

    def load_state_dict(self, shares: list[dict[str, Any]]) -> None:
        """Keep to this process's earlier choice, unless the settings or the processes differ."""
        world = self._machine.world
        if len(shares) == world.size and shares[world.rank]["settings"] == self._settings:
            self.division = Division(*shares[world.rank]["division"])

    @property
    def _settings(self) -> list[Any]:
        machine = self._machine
        return [machine.device.type, machine.memory, machine.recompute_window]


def free_memory(device: torch.device) -> int | None:
    """What this process holds on a GPU, and what no process does. A CPU does not tell."""
    if device.type != "cuda":
        return None
    return torch.cuda.memory_reserved(device) + torch.cuda.mem_get_info(device)[0]


def _stride(step: Step, probe: Probe) -> int | None:
    """What a window must be a multiple of, or None if the step cannot be divided along time."""
    if not (step.task.carries_state and step.machine.may_recompute):
        return None
    if step.plan.pad_to or isinstance(step, WindowedSequenceStep):
        return None
    stride = round(probe.stride(step.corpus))
    window = SHORTEST_WINDOW * stride
    if step.plan.window < 2 * window or probe.windows_change_outputs(step.corpus, window):
        return None
    return stride
