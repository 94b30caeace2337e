"""The second stage of a run: training afresh, on the training and validation data together."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from seqexp.data.cache import Data
from seqexp.data.provenance import Provenance, with_validation
from seqexp.settings import AUTO
from seqexp.tasks.objective import Objective
from seqexp.training.experiment import Experiment
from seqexp.training.trainer import Trainer

_SMALL = 10_000
"""A training split with fewer targets is small."""


def refits(experiment: Experiment, data: Data, objective: Objective) -> bool:
    """A run applies the rule behind `auto` again when it resumes, so it must not change."""
    if experiment.trainer.refit != AUTO:
        return bool(experiment.trainer.refit)
    by_time = "test_from" in data.codec.settled
    is_small = objective.targets(data.splits["train"]).sum() < _SMALL
    return by_time or bool(is_small and "valid" in data.held_out)


def refit_data(
    experiment: Experiment, data: Data, objective: Objective, provenance: Provenance
) -> Data | None:
    """The presented data with its validation split in training too, if the run is to refit."""
    if not refits(experiment, data, objective):
        return None
    both = with_validation(experiment.reader, data, provenance)
    splits = {name: objective.presented(corpus) for name, corpus in both.splits.items()}
    return replace(both, splits=data.splits | splits)


class Refitter(Trainer):
    """Trains without validating, through as much of the schedule as a checkpoint had."""

    _stop: int

    def retrace(self, checkpoint: Mapping[str, Any]) -> None:
        """Scale the first stage's budget, and the part that `checkpoint` had spent, to the data."""
        assert self.data.first_stage is not None
        size, before = self.corpus.size, self.data.first_stage.splits["train"].size
        budget = checkpoint["budget"] * size // before
        self.options = replace(self.options, total_tokens=budget)
        self._stop = min(budget, checkpoint["progress"]["tokens"] * size // before)
        self.journal.epochs = -(-self._stop // size)

    def model(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """The content of `best.pt`, which carries the checkpoint that the first stage chose."""
        with self.updater.averaged():
            weights = {name: value.clone() for name, value in self.task.state_dict().items()}
        return {**self._model(), "weights": weights, "data": chosen["data"], "first_stage": chosen}

    def _withdraw_ending(self) -> None:
        """Only the first stage can go on after its end."""

    def _finished(self) -> bool:
        return self.progress.tokens >= self._stop

    def _validation_due(self) -> bool:
        return self._finished()

    def _validate(self) -> None:
        """No data is held out."""
