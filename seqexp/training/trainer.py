"""The training loop. It names no dataset, strategy or model."""

import logging
import time
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

from seqexp.batching.batch import Batch
from seqexp.batching.collate import collate
from seqexp.batching.placement import resident_fields
from seqexp.batching.plan import Plan
from seqexp.data.cache import Data
from seqexp.errors import SeqexpError
from seqexp.runs.checkpoints import Checkpoints
from seqexp.tasks.task import Task
from seqexp.training.compilation import Compiled, compile_for
from seqexp.training.device import Machine
from seqexp.training.evaluation import evaluate, view
from seqexp.training.experiment import Experiment
from seqexp.training.interruption import Interruption
from seqexp.training.journal import Journal
from seqexp.training.lanes import state_grows
from seqexp.training.optim import Updater
from seqexp.training.progress import Meter, Progress
from seqexp.training.state_passing import PassingState
from seqexp.training.step import TrainingPass, try_largest_step
from seqexp.utils.randomness import derive

log = logging.getLogger(__name__)

_SHAPE_EPOCHS = 3
"""The shapes of a compiled run are chosen from so many epochs' plans."""


class Trainer:
    def __init__(
        self,
        experiment: Experiment,
        data: Data,
        task: Task,
        machine: Machine,
        checkpoints: Checkpoints,
        journal: Journal,
    ) -> None:
        self.experiment, self.options, self.data = experiment, experiment.trainer, data
        self.task, self.machine, self.world = task, machine, machine.world
        self.checkpoints, self.journal = checkpoints, journal
        self.corpus = view(data.splits["train"], data.codec, experiment.strategy, task)
        self.updater = Updater(task, experiment.optim, machine)
        self.meter = Meter(self.world, self.corpus.name)
        self.progress, self.rate = Progress(), 0.0
        self._lanes: list[dict[str, Any]] = []
        self._resident = resident_fields(self.corpus, machine.device)
        self._compiled = self._compile() if self.options.compile else None
        self.provenance: dict[str, Any] = {}
        """The record of the data, for the checkpoints."""
        self._saved_at = time.monotonic()

    def train(self, interruption: Interruption) -> bool:
        """Train to the end and return True, or save when interrupted and return False."""
        progress = self.progress
        if self.machine.device.type == "cuda":
            self._try_largest_step()
        while not self._finished():
            with progress.timing("data"):
                run = self._begin_epoch()
            if progress.position:
                run.load_state_dict(self._lanes)
            if not self._train_epoch(run, interruption):
                return False
        # A signal during the last validation still stops the run, and the sweep that it is in.
        return not self.world.any(interruption.signal is not None)[0]

    def _train_epoch(self, run: TrainingPass, interruption: Interruption) -> bool:
        """Train to the end of the epoch or of the run. False means interrupted."""
        progress, epoch = self.progress, self.progress.epoch
        while progress.epoch == epoch and not self._finished():
            self.task.train()
            self.journal.show_epoch(progress, len(run.plan))
            while progress.position < len(run.plan) and not self._validation_due():
                with progress.timing("compute"):
                    self._step(run)
                if progress.steps % self.options.log_every == 0:
                    self._log(run)
                stop, due = self.world.any(interruption.requested(), self._checkpoint_due())
                if stop or due:
                    self._save(run)
                if stop:
                    return False
            self._log(run)
            if progress.position == len(run.plan):
                progress.epoch, progress.position = progress.epoch + 1, 0
            if self._validation_due():
                with self.updater.averaged():
                    self._validate()
            self._save(run)
        return True

    def _try_largest_step(self) -> None:
        try_largest_step(self._begin_epoch())

    def _begin_epoch(self) -> TrainingPass:
        seed, epoch = self.experiment.seed, self.progress.epoch
        plan = self.experiment.strategy.plan(self.corpus.lengths, seed, epoch)
        chance = self.options.state_passing
        kind = partial(PassingState, chance=chance) if chance else TrainingPass
        run = kind(self.task.train(), self.corpus, plan, self.machine, seed, epoch)
        run.resident, run.compiled = self._resident, self._compiled
        _ = run.layouts  # Finding them takes trial passes, which are no part of a step.
        return run

    def _compile(self) -> Compiled | None:
        experiment, machine = self.experiment, self.machine
        plan = partial(experiment.strategy.plan, self.corpus.lengths, experiment.seed)
        plans = [plan(epoch) for epoch in range(_SHAPE_EPOCHS)]
        if self.options.state_passing:
            log.warning("trainer.compile is ignored, since state passing allows no padding.")
        elif plans[0].carries and state_grows(self.task, self._first_row(plans[0])):
            log.warning("trainer.compile is ignored, since the state grows with each window.")
        else:
            return compile_for(self.task, plans, machine)
        return None

    def _first_row(self, plan: Plan) -> Batch:
        return collate(self.corpus, plan[0][:1], self.machine.device)

    def _step(self, run: TrainingPass) -> None:
        progress, world = self.progress, self.world
        rows = run.plan[progress.position]
        tokens = int(run.plan.tokens[progress.position])
        # seqexp's own layers draw nothing from this. It is for a user's nn.Dropout and the like.
        _reseed(derive(self.experiment.seed, progress.steps, world.rank), self.machine.device)

        scale = self.updater.begin()
        losses = [run.backward(part, scale) for part in run.parts(rows)]
        # The last step is taken whole, so it may reach past the budget.
        budget = self.options.budget(self.corpus.size)
        done = (progress.tokens + min(tokens, budget - progress.tokens) / 2) / budget
        self.rate = self.experiment.optim.rate(done, budget / self.corpus.size)
        self.meter.add(progress.steps + 1, rows, losses, self.updater.step(self.rate))

        progress.tokens += tokens
        progress.positions += run.positions(progress.position)
        progress.position += 1
        progress.steps += 1
        self.journal.step()

    def _at_step_limit(self) -> bool:
        return self.options.max_steps is not None and self.progress.steps >= self.options.max_steps

    def _budget_spent(self) -> bool:
        total, progress = self.options.total_tokens, self.progress
        return progress.tokens >= total if total else progress.epoch >= self.options.epochs

    def _validation_scheduled(self) -> bool:
        """Whether the run validates here wherever `max_steps` may stop it."""
        every, progress = self.options.validate_every, self.progress
        return self._budget_spent() or (progress.steps % every if every else progress.position) == 0

    def _validation_due(self) -> bool:
        fresh = self.progress.validated_step != self.progress.steps
        return fresh and (self._validation_scheduled() or self._at_step_limit())

    def _finished(self) -> bool:
        progress, patience = self.progress, self.options.patience
        return progress.validated_step == progress.steps and (
            self._at_step_limit()
            or self._budget_spent()
            or (patience is not None and progress.stale_epochs >= patience)
        )

    def _checkpoint_due(self) -> bool:
        steps, minutes = self.options.checkpoint_every, self.options.checkpoint_minutes
        return bool(steps and self.progress.steps % steps == 0) or bool(
            minutes and time.monotonic() - self._saved_at > 60 * minutes
        )

    def _flush(self, run: TrainingPass) -> None:
        """Wait for the device to catch up, and book the steps' collation as data time."""
        with self.progress.timing("compute"):
            self.meter.flush(self.progress)
        self.progress.spent["compute"] -= run.collating
        self.progress.spent["data"] += run.collating
        run.collating = 0.0

    def _log(self, run: TrainingPass) -> None:
        self._flush(run)
        self.journal.training(self.progress, self.rate)

    def _validate(self) -> None:
        data, strategy, progress = self.data, self.experiment.strategy, self.progress
        corpus, reset = data.splits["valid"], self.options.eval_reset_every
        with progress.timing("evaluation"):
            valid = evaluate(self.task, corpus, data.codec, strategy, self.machine, reset)
        try:
            valid.require_finite("valid")
        except SeqexpError as error:
            log.warning("%s The run fails unless some validation has a finite loss.", error)
        scheduled = self._validation_scheduled()
        best = progress.record_validation(valid.summary, self.experiment.monitor, scheduled)
        if best and self.world.leads:
            with progress.timing("checkpoints"):
                content = self._model() | {"valid": valid.summary}
                self.checkpoints.save_best(content, provisional=not scheduled)
        self.journal.validation(progress, valid.summary, best, self.task.examples(valid.outputs))

    def _model(self) -> dict[str, Any]:
        return {
            "weights": self.task.state_dict(),
            "codec": self.data.codec.stored(),
            "data": self.provenance,
            "joins": self.task.joins,
            "progress": asdict(self.progress),
        }

    def _save(self, run: TrainingPass) -> None:
        self._flush(run)
        rest = {"updater": self.updater.state_dict(), "lanes": run.state_dict(), "rate": self.rate}
        if self.world.leads:
            with self.progress.timing("checkpoints"):
                self.checkpoints.save_last(self._model() | rest)
        self._saved_at = time.monotonic()

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.task.load_state_dict(checkpoint["weights"])
        self.updater.load_state_dict(checkpoint["updater"])
        self.progress = Progress(**checkpoint["progress"])
        self._lanes, self.rate = checkpoint["lanes"], checkpoint["rate"]
        if self.world.leads and not self._finished():
            self.checkpoints.withdraw_provisional()


def _reseed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
