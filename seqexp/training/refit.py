"""The second stage of a run: training afresh, on the training and validation data together."""

import logging
import math
from contextlib import closing
from dataclasses import replace
from typing import Any

from seqexp.data.cache import Data
from seqexp.data.origins import sources_of
from seqexp.data.provenance import Provenance, with_validation
from seqexp.errors import SeqexpError
from seqexp.runs.checkpoints import RefitCheckpoints, first_stage, weights_sha256
from seqexp.runs.directory import RunDirectory
from seqexp.settings import AUTO
from seqexp.tasks.objective import Objective
from seqexp.tasks.task import Task
from seqexp.training.device import Machine
from seqexp.training.experiment import Experiment
from seqexp.training.fine_tuning import freeze
from seqexp.training.interruption import Interruption
from seqexp.training.journal import Journal
from seqexp.training.memory import keeping_memory
from seqexp.training.preflight import check_training_split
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


class Refit:
    """It is made before the first stage, so that unfit data is refused before any training.

    Attributes:
        data: The run's data, with the validation split added to the training split.
    """

    def __init__(
        self, experiment: Experiment, data: Data, provenance: Provenance, task: Task,
        machine: Machine, directory: RunDirectory,
    ) -> None:  # fmt: skip
        self._experiment, self._machine = experiment, machine
        self._directory = RunDirectory(directory.path, "refit_metrics.jsonl")
        self._checkpoints = RefitCheckpoints(directory.path)
        self._first_size = data.splits["train"].size
        both = with_validation(experiment.reader, data, provenance)
        splits = {name: task.objective.presented(corpus) for name, corpus in both.splits.items()}
        self.data = replace(both, splits=data.splits | splits)
        try:
            task.inspect_split(splits["train"], "train")
            check_training_split(experiment, self.data, task)
            if experiment.weights:
                sources_of(self.data, "train", sorted(experiment.weights))
        except SeqexpError as error:
            raise SeqexpError(
                f"{error} Here the validation split counts as training data, since the run refits "
                "on it. trainer.refit=false keeps it out."
            ) from error
        log.info("A refit on training and validation data will follow (trainer.refit).")

    def keep_start(self, task: Task) -> None:
        """Save the untrained weights, from which the refit will start."""
        if self._machine.world.leads:
            start = {"weights": task.state_dict(), "joins": task.objective.joins}
            self._checkpoints.save(self._checkpoints.initial, start)

    def train(self, stop: Interruption, result: dict[str, Any]) -> bool:
        """Start or resume, and add the costs to `result`. Returns whether it came to its end."""
        experiment, machine, checkpoints = self._experiment, self._machine, self._checkpoints
        world = machine.world
        last = world.on_leader(checkpoints.load_last)
        start = last or world.on_leader(lambda: checkpoints.read(checkpoints.initial))
        task = experiment.rebuild_task(self.data.codec, start)
        freeze(task.to(machine.device), experiment.freeze)
        journal = Journal(self._directory if world.leads else None, 0, None)
        trainer = _Retracer(experiment, self.data, task, machine, checkpoints, journal)
        trainer.retrace(self._first_size)
        if last is not None:
            trainer.restore(last)
        del start, last  # These copies would hold memory.
        progress = trainer.progress
        world.on_leader(lambda: self._directory.keep_metrics(progress.lines, progress.steps))
        with closing(journal), stop.deferred(), keeping_memory(machine.memory):
            finished = trainer.train(stop)
        costs = progress.costs(trainer.corpus.size)
        result["refit"] = {"sequences": len(self.data.splits["train"]), **costs}
        result["weights_sha256"] = weights_sha256(task.state_dict())
        if "train" in self.data.notes:
            result["notes"]["the refit"] = self.data.notes["train"]
        return finished


class _Retracer(Trainer):
    """Trains without validating, through as much of the schedule as a checkpoint had."""

    is_refit = True

    def retrace(self, tokens_an_epoch: int) -> None:
        """Scale the first stage's budget, and the part that its best had spent, to this data."""
        chosen = first_stage(self.world.on_leader(self.checkpoints.load_best))
        size = self.corpus.size
        budget = chosen["budget"] * size // tokens_an_epoch
        self.options = replace(self.options, total_tokens=budget, max_steps=None)
        self._stop: int = min(budget, chosen["progress"]["tokens"] * size // tokens_an_epoch)
        self.provenance = chosen["data"]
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
            chosen = first_stage(self.checkpoints.load_best())
            self.checkpoints.save_best(self._model() | {"first_stage": chosen})
