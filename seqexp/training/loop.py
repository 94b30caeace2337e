"""The training loop. It names no dataset, strategy or model."""

import time
from dataclasses import asdict
from typing import Any

import torch

from seqexp.data.cache import Data
from seqexp.randomness import derive
from seqexp.tasks.task import Task
from seqexp.training.backward import TrainingPass
from seqexp.training.checkpoint import Checkpoints
from seqexp.training.evaluation import evaluate, view
from seqexp.training.experiment import Experiment
from seqexp.training.interruption import Interruption
from seqexp.training.journal import Journal
from seqexp.training.machine import Machine
from seqexp.training.meter import Meter
from seqexp.training.progress import Progress
from seqexp.training.updater import Updater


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
        self.corpus = view(data.splits["train"], data.codec, experiment.strategy)
        self.updater = Updater(task, experiment.optim, machine)
        self.meter = Meter(self.world, self.corpus.name)
        self.progress, self.rate = Progress(), 0.0
        self._lanes: list[dict[str, Any]] = []
        self._saved_at = time.monotonic()

    def train(self, interruption: Interruption) -> bool:
        """Train to the end and return True, or save when interrupted and return False."""
        progress, options, seed = self.progress, self.options, self.experiment.seed
        while not self._finished():
            plan = self.experiment.strategy.plan(self.corpus.lengths, seed, progress.epoch)
            run = TrainingPass(self.task, self.corpus, plan, self.machine, seed, progress.epoch)
            if progress.position:
                run.load_state_dict(self._lanes)
            self.task.train()
            self.journal.begin_epoch(progress, len(plan))
            while progress.position < len(plan) and not self._at_step_limit():
                self._step(run)
                if progress.steps % options.log_every == 0:
                    self._log()
                stop, due = self.world.any(interruption.requested(), self._checkpoint_due())
                if stop or due:
                    self._save(run)
                if stop:
                    return False
            self._log()
            if progress.position == len(plan):
                progress.epoch, progress.position = progress.epoch + 1, 0
            self._validate()
            self._save(run)
        return True

    def _step(self, run: TrainingPass) -> None:
        progress, world, began = self.progress, self.world, time.perf_counter()
        rows = run.plan[progress.position]
        tokens = int(run.plan.tokens[progress.position])
        # seqexp's own layers draw nothing from this. It is for a user's nn.Dropout and the like.
        _reseed(derive(self.experiment.seed, progress.steps, world.rank), self.machine.device)

        scale = self.updater.begin()
        parts = rows.share(world.rank, world.size).split(self.options.accumulate)
        losses = [run.backward(part, scale) for part in parts]
        done = (progress.tokens + tokens / 2) / (self.options.epochs * self.corpus.size)
        self.rate = self.experiment.optim.rate(done, self.options.epochs)
        self.meter.add(progress.steps + 1, rows, losses, self.updater.step(self.rate))

        progress.tokens += tokens
        progress.positions += len(rows) * int(run.plan.widths[progress.position])
        progress.position += 1
        progress.steps += 1
        progress.seconds += time.perf_counter() - began
        self.journal.step()

    def _at_step_limit(self) -> bool:
        return self.options.max_steps is not None and self.progress.steps >= self.options.max_steps

    def _finished(self) -> bool:
        progress, patience = self.progress, self.options.patience
        return progress.validated_step == progress.steps and (
            self._at_step_limit()
            or progress.epoch >= self.options.epochs
            or (patience is not None and progress.stale_epochs >= patience)
        )

    def _checkpoint_due(self) -> bool:
        steps, minutes = self.options.checkpoint_every, self.options.checkpoint_minutes
        return bool(steps and self.progress.steps % steps == 0) or bool(
            minutes and time.monotonic() - self._saved_at > 60 * minutes
        )

    def _settle(self) -> None:
        """Wait for the device to catch up, which is part of the steps' time."""
        began = time.perf_counter()
        self.meter.settle(self.progress)
        self.progress.seconds += time.perf_counter() - began

    def _log(self) -> None:
        self._settle()
        self.journal.training(self.progress, self.rate)

    def _validate(self) -> None:
        data, strategy = self.data, self.experiment.strategy
        valid = evaluate(self.task, data.splits["valid"], data.codec, strategy, self.machine)
        best = self.progress.judge(valid.summary, self.experiment.monitor)
        if best and self.world.leads:
            self.checkpoints.save_best(
                self._model() | {"valid": valid.summary}, provisional=self.progress.position > 0
            )
        self.journal.validation(
            self.progress, valid.summary, best, self.task.examples(valid.outputs)
        )

    def _model(self) -> dict[str, Any]:
        return {
            "weights": self.task.state_dict(),
            "codec": asdict(self.data.codec),
            "base_codec": self.data.base and asdict(self.data.base),
            "source": self.data.source,
            "fingerprint": self.data.fingerprint,
            "progress": asdict(self.progress),
        }

    def _save(self, run: TrainingPass) -> None:
        self._settle()
        rest = {"updater": self.updater.state_dict(), "lanes": run.state_dict(), "rate": self.rate}
        if self.world.leads:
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
