"""State passing (Buitrago Ruiz and Gu, 2025): a sequence starts where another one ended.

A row gets the final state of the last sequence in its lane. Lanes follow from the plan alone, so
neither accumulation nor the number of processes changes which sequence that is.
"""

import logging
from functools import partial

import numpy as np

from seqexp.batching.batch import Batch
from seqexp.batching.plan import Plan
from seqexp.errors import SeqexpError
from seqexp.models.backbone import State
from seqexp.tasks.task import Task
from seqexp.training.experiment import Experiment
from seqexp.training.lanes import Lanes

log = logging.getLogger(__name__)


class PassingLanes(Lanes):
    """A sequence starts from its lane's last state with the probability `prob`, or else afresh."""

    def __init__(self, count: int, task: Task, prob: float) -> None:
        super().__init__(count, partial(_starts_afresh, prob))
        self._task = task

    def keep(self, batch: Batch, state: State) -> None:
        state = self._task.passed_state(state)
        if state is None:
            raise SeqexpError(
                "This model returns no state, so trainer.state_passing has nothing to pass. Set "
                "it to null, or use model=lstm."
            )
        super().keep(batch, state)


def _starts_afresh(prob: float, batch: Batch) -> np.ndarray:
    return batch.random("state passing", np.zeros(1, np.int64))[:, 0] >= prob * 2**31


def validate_state_passing(experiment: Experiment) -> None:
    """Refuse a model or a strategy that cannot pass state. Evaluation may use any strategy."""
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
    """Refuse a plan in which no state would be passed, and say if its steps will be slow."""
    if plan.full_steps == 1:
        raise SeqexpError(
            "An epoch is one step here, and it starts afresh, so trainer.state_passing would pass "
            "nothing. Make the steps smaller."
        )
    packs = task.needs_padding() is None
    if not (packs and plan.packed) and len(np.unique(plan.lengths)) > 2:
        advice = " batching=packed runs it at once." if packs else ""
        log.info(
            "State passing allows no padding, so a step runs in groups of equal length.%s", advice
        )
