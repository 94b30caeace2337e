"""The second stage of a run: training afresh, on the training and validation data together."""

import logging
import math
from dataclasses import replace
from typing import Any

from seqexp.data.cache import Data
from seqexp.settings import AUTO
from seqexp.tasks.objective import Objective
from seqexp.training.trainer import Trainer

log = logging.getLogger(__name__)

_SMALL = 10_000
"""A training split with fewer targets is small."""


def refits(setting: bool | str, data: Data, objective: Objective) -> bool:
    """A run applies the rule behind `auto` again when it resumes, so it must not change."""
    if setting != AUTO:
        return bool(setting)
    # A test that is cut from the training rows may come before a given validation split.
    by_time = "test_from" in data.codec.settled and list(data.held_out) != ["test"]
    is_small = objective.targets(data.splits["train"]).sum() < _SMALL
    return by_time or bool(is_small and "valid" in data.held_out)


class Refitter(Trainer):
    """Trains without validating, through as much of the schedule as a checkpoint had."""

    def retrace(self, chosen: dict[str, Any], tokens_an_epoch: int) -> None:
        """Scale the first stage's budget, and the part that `chosen` had spent, to this data."""
        size = self.corpus.size
        budget = chosen["budget"] * size // tokens_an_epoch
        self.options = replace(self.options, total_tokens=budget, max_steps=None)
        self._stop: int = min(budget, chosen["progress"]["tokens"] * size // tokens_an_epoch)
        self._chosen, self.provenance = chosen, chosen["data"]
        self.journal.epochs = math.ceil(self._stop / size)
        log.info("Refitting on both splits, for %.3g epoch(s).", self._stop / size)

    def _budget_spent(self) -> bool:
        return self.progress.tokens >= self._stop

    def _validation_scheduled(self) -> bool:
        return self._budget_spent()

    def _validate(self) -> None:
        """No data is held out, so the last weights are the best."""
        self.progress.validated_step = self.progress.steps
        if self.world.leads:
            self.checkpoints.save_best(self._model() | {"first_stage": self._chosen})
