"""State passing (Buitrago Ruiz and Gu, 2025): a sequence starts where another one ended.

A row gets the final state of the last sequence in its lane. Lanes follow from the plan alone, so
neither accumulation nor the number of processes changes which sequence that is.
"""

import logging
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.batching.plan import Plan, Rows
from seqexp.errors import SeqexpError
from seqexp.models.backbone import State
from seqexp.tasks.task import Task
from seqexp.training.experiment import Experiment
from seqexp.training.lanes import Lanes
from seqexp.training.step import TrainingPass

log = logging.getLogger(__name__)


class PassingState(TrainingPass):
    """A padded row's final state is undefined, so rows run packed or in groups of one length."""

    def __init__(self, *arguments: Any, chance: float) -> None:
        super().__init__(*arguments)
        self.carries, self.lanes = True, Lanes(self.plan.lanes, partial(_fresh, chance))

    def _groups(self, rows: Rows) -> list[Rows]:
        if self.packs:
            return super()._groups(rows)
        return [rows[rows.lengths == length] for length in np.unique(rows.lengths)]

    def positions(self, step: int) -> int:
        return int(self.plan.tokens[step])

    def run_task(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        y, lengths, state = super().run_task(batch, state)
        if (state := self.task.passed_state(state)) is None:
            raise SeqexpError(
                "This model returns no state, so trainer.state_passing has nothing to pass. Set "
                "it to null, or use model=lstm."
            )
        return y, lengths, state


def _fresh(chance: float, batch: Batch) -> np.ndarray:
    return batch.random("state passing", np.zeros(1, np.int64))[:, 0] >= chance * 2**31


def check_pairing(experiment: Experiment) -> None:
    """This is no part of assembly, since a trained run may be evaluated under any strategy."""
    choices, strategy = experiment.config["choices"], experiment.strategy
    if not getattr(experiment.backbone.func, "carries_state", True):
        raise SeqexpError(
            f"model={choices['model']} carries no state, so trainer.state_passing has nothing to "
            "pass. Set it to null, or use model=lstm."
        )
    if strategy.windowed:
        raise SeqexpError(
            "trainer.state_passing needs each sequence's final state, which is lost where "
            f"batching={choices['batching']} pads its last window. Use batching=packed."
        )
    if getattr(strategy, "pad_to", None):
        raise SeqexpError(
            "trainer.state_passing needs each sequence's final state, which is lost in the padding "
            "of batching.pad_to. Set that to null."
        )


def check_steps(task: Task, plan: Plan) -> None:
    if len(plan) == 1:
        raise SeqexpError(
            "An epoch is one step here, and it starts afresh, so trainer.state_passing would pass "
            "nothing. Make the steps smaller."
        )
    packs = task.needs_padding() is None
    if not (packs and plan.packed) and len(np.unique(plan.lengths)) > 2:
        log.info(
            "State passing allows no padding, so a step runs in groups of equal length.%s",
            " batching=packed runs it at once." * packs,
        )
