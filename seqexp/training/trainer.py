"""The training loop. It names no dataset, strategy or model."""

import gc
import logging
import math
import time
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch

from seqexp.batching.placement import resident_fields
from seqexp.batching.plan import Plan, Rows
from seqexp.data.cache import Data
from seqexp.errors import SeqexpError
from seqexp.migrations import name_optimiser_state
from seqexp.models.aux_losses import Logged, collecting
from seqexp.models.backbone import keeping_buffers, load_buffers
from seqexp.runs.checkpoints import Checkpoints
from seqexp.tasks.protocols import HasExamples
from seqexp.tasks.task import Task
from seqexp.training.callback import Callbacks, Training
from seqexp.training.compilation import Compiled, compile_for
from seqexp.training.device import Machine
from seqexp.training.divergence import SHARE_OF_BUDGET
from seqexp.training.divider import Divider
from seqexp.training.division import UNDIVIDED
from seqexp.training.evaluation import evaluate
from seqexp.training.experiment import Experiment
from seqexp.training.interruption import Interruption
from seqexp.training.journal import Journal
from seqexp.training.memory import PeakMemory
from seqexp.training.occupancy import note_small_steps
from seqexp.training.optim import Updater
from seqexp.training.planner import make_planner
from seqexp.training.progress import Meter, Progress, Taken, add_logged
from seqexp.training.solving import adapt_backbone, solve_head
from seqexp.training.steps import Step, make_step
from seqexp.training.steps.step import Losses
from seqexp.utils.randomness import derive

log = logging.getLogger(__name__)


class Trainer:
    is_refit = False

    def __init__(
        self,
        experiment: Experiment,
        data: Data,
        task: Task,
        machine: Machine,
        checkpoints: Checkpoints,
        journal: Journal,
    ) -> None:
        self.experiment = experiment
        self.options = experiment.trainer
        self.data = data
        self.task = task
        self.machine = machine
        self.world = machine.world
        self.checkpoints = checkpoints
        self.journal = journal
        strategy, weights = experiment.strategy, experiment.weights
        self.planner = make_planner(strategy, experiment.seed, weights, data, task.objective)
        self.corpus = self.planner.corpus
        self.updater = Updater(task, experiment.optim, machine)
        self.meter = Meter(self.world, self.planner)
        self.divider = Divider(machine)
        self.progress = Progress()
        self.lr = 0.0
        self._lanes: list[dict[str, Any]] = []
        self.callbacks = Callbacks(experiment.callbacks, machine, experiment.seed)
        self._callback_states: list[dict[str, Any]] = []
        self._resident = resident_fields(self.corpus, machine.device, memory=machine.memory)
        self._compiled = self._compile() if self.options.compile else None
        self.provenance: dict[str, Any] = {}
        """The record of the data, for the checkpoints."""
        self.until = math.inf
        """Pause at the first validation at or past this share of the budget."""
        self._saved_at = time.monotonic()

    def train(self, interruption: Interruption) -> bool:
        """Train to the end and return True, or save when interrupted and return False."""
        progress = self.progress
        if not self._finished():
            self.planner.announce(self.options.budget(self.corpus.size))
            self.world.on_leader(self.checkpoints.withdraw_provisional)
            with progress.timing("setup"):
                adapt_backbone(self.task, self.corpus, self.experiment.seed, self.machine.device)
                self._warm_up()
        weights = sum(parameter.nbytes for parameter in self.task.parameters())
        updater = self.updater  # A reference to `self` would keep the optimiser after the end.
        self.memory = PeakMemory(self.machine.device, lambda: weights + updater.nbytes)
        with self.callbacks.started(self._view(), self._callback_states):
            if not self.options.budget(self.corpus.size) and not progress.best:
                self._validate()
                self._save(self.begin_epoch())
            while not self._finished():
                with progress.timing("data"):
                    step = self.begin_epoch()
                if progress.position:
                    step.load_state_dict(self._lanes)
                if self.experiment.solves:
                    self._solve(step)
                elif not self._train_epoch(step, interruption):
                    return False
        # A signal during the last validation still stops the run, and the sweep that it is in.
        return not self.world.any(interruption.signal is not None)[0]

    def _view(self) -> Training:
        folder, steps, tokens = self.checkpoints.folder, self.progress.steps, self.progress.tokens
        return Training(self.task, folder, steps, tokens, self.lr, self.world.rank, self.is_refit)

    def _warm_up(self) -> None:
        """Take a trial step, so that loading and compiling kernels counts as no step's cost."""
        on_gpu = self.machine.device.type == "cuda"
        if on_gpu:
            gc.collect()  # The models of earlier jobs and checks may be in cycles of references.
        step = self.begin_epoch()
        if step.loader.division != UNDIVIDED:
            log.info("%s", step.loader.division.describe(step.plan))
        elif not self.experiment.solves:
            note_small_steps(step)
        if on_gpu:
            self.divider.run(step, try_largest_step)
        elif not step.loader.division.limits:  # Otherwise the limits' own trials have served.
            _try(step, step.plan[0])
        if self._compiled:
            self._compiled.seconds_since_asked()

    def _train_epoch(self, step: Step, interruption: Interruption) -> bool:
        """Train to the end of the epoch or of the run. False means interrupted."""
        progress, epoch = self.progress, self.progress.epoch
        while progress.epoch == epoch and not self._finished():
            self.task.train()
            self.journal.show_epoch(progress, len(step.plan))
            while progress.position < len(step.plan) and not self._validation_due():
                positions = step.loader.positions(progress.position)
                with self.memory.step(progress.steps + 1, positions), progress.timing("compute"):
                    step = self._update(step)
                if progress.steps % self.options.log_every == 0:
                    self._log(step)
                stop, due = self.world.any(interruption.requested(), self._checkpoint_due())
                if stop or due:
                    self._save(step)
                if stop:
                    return False
            self._log(step)
            if progress.position == len(step.plan):
                progress.epoch, progress.position = progress.epoch + 1, 0
            if self._validation_due():
                with self.memory.paused(), self.updater.averaged():
                    self._validate()
            self._save(step)
        return True

    def _solve(self, step: Step) -> None:
        """The whole epoch as one step, which leaves nothing to train."""
        progress, strategy = self.progress, self.experiment.strategy
        log.info(
            "Solving the output layer in one step, so optim, dropout and trainer.epochs play no "
            "part. Another model, such as model=lstm, or trainer.solve=false trains by gradient."
        )
        progress.positions = sum(map(step.loader.positions, range(len(step.plan))))
        with self.memory.step(1, progress.positions), progress.timing("compute"):
            loss = solve_head(self.task, self.corpus, strategy, self.machine)
        progress.epoch, progress.steps, progress.tokens = 1, 1, self.corpus.size
        progress.targets = int(step.targets.sum())
        progress.loss = loss * progress.targets
        self._log(step)
        self._validate()
        self._save(step)

    def begin_epoch(self) -> Step:
        seed, epoch = self.experiment.seed, self.progress.epoch
        corpus, plan = self.planner.plan(epoch)
        make = partial(
            make_step,
            self.task.train(),
            corpus,
            plan,
            self.machine,
            seed,
            epoch,
            state_passing=self.options.state_passing,
            resident=self._resident,
            compiled=self._compiled,
        )
        step = self.divider.step(make)
        # These may take trial passes, which are no part of a step.
        _ = step.layouts, step.weight
        return step

    def _compile(self) -> Compiled | None:
        experiment, machine = self.experiment, self.machine
        after_ramp = max(2, math.ceil(experiment.strategy.ramp_epochs))
        plans = [self.planner.plan(epoch)[1] for epoch in (0, 1, after_ramp)]
        if self.options.state_passing:
            log.warning("trainer.compile is ignored, since state passing allows no padding.")
        elif machine.memory or machine.recompute_window:
            log.warning("trainer.compile is ignored, since its shapes allow no division of steps.")
        elif plans[0].carries and experiment.probe(self.task).state_grows(self.corpus):
            log.warning("trainer.compile is ignored, since the state grows with each window.")
        else:
            return compile_for(self.task, plans, machine)
        return None

    def _update(self, step: Step) -> Step:
        """Returns the step to go on with, which is another if this one ran out of memory."""
        progress = self.progress
        rows = step.plan[progress.position]
        tokens = int(step.plan.tokens[progress.position])
        before = self.callbacks.call("before_step", self._view())
        step, (losses, logged) = self.divider.run(step, partial(self._backward, rows))
        # The last step is taken whole, so it may reach past the budget.
        budget = self.options.budget(self.corpus.size)
        done = min(1.0, (progress.tokens + min(tokens, budget - progress.tokens) / 2) / budget)
        self.lr = self.experiment.optim.lr_at(done, budget / self.corpus.size)
        update = self.updater.step(self.lr)

        progress.tokens += tokens
        progress.positions += step.loader.positions(progress.position)
        progress.position += 1
        progress.steps += 1
        logged += before + self.callbacks.call("after_step", self._view())
        self.meter.add(Taken(progress.steps, rows, losses, update, logged))
        self.journal.step()
        return step

    def _backward(self, rows: Rows, step: Step) -> tuple[list[Losses], list[Logged]]:
        # seqexp's own layers draw nothing from this. It is for a user's nn.Dropout and the like.
        self.machine.reseed(derive(self.experiment.seed, self.progress.steps, self.world.rank))
        scale = self.updater.begin()
        with collecting() as logged:
            return [step.backward(part, scale) for part in step.loader.parts(rows)], logged

    def _at_step_limit(self) -> bool:
        return self.options.max_steps is not None and self.progress.steps >= self.options.max_steps

    def _budget_spent(self) -> bool:
        total, progress = self.options.total_tokens, self.progress
        return progress.tokens >= total if total else progress.epoch >= self.options.epochs

    def _validation_scheduled(self) -> bool:
        """Whether the run validates here wherever `max_steps` may stop it."""
        if self._budget_spent():
            return True
        every = self.options.validate_every
        return self.progress.steps % every == 0 if every else self.progress.position == 0

    def _validation_due(self) -> bool:
        fresh = self.progress.validated_step != self.progress.steps
        return fresh and (self._validation_scheduled() or self._at_step_limit())

    def _finished(self) -> bool:
        if self.progress.validated_step != self.progress.steps:
            return False
        patience = self.options.patience
        stalled = patience is not None and self.progress.stale_validations >= patience
        paused = self.progress.tokens >= self.until * self.options.budget(self.corpus.size)
        return stalled or paused or self._at_step_limit() or self._budget_spent()

    def _checkpoint_due(self) -> bool:
        steps, minutes = self.options.checkpoint_every, self.options.checkpoint_minutes
        if steps and self.progress.steps % steps == 0:
            return True
        return minutes is not None and time.monotonic() - self._saved_at > 60 * minutes

    def _flush(self, step: Step) -> None:
        """Wait for the device to catch up, and book collating and compiling apart from compute."""
        with self.progress.timing("compute"):
            self.meter.flush(self.progress, step.corpus, self._patience_with_loss())
        compiling = self._compiled.seconds_since_asked() if self._compiled else 0.0
        self.progress.spent["compute"] -= step.loader.seconds + compiling
        self.progress.spent["data"] += step.loader.seconds
        self.progress.spent["setup"] += compiling
        step.loader.seconds = 0.0

    def _patience_with_loss(self) -> float | None:
        """The tokens for which the loss may stay exploded, or None if it is not watched."""
        order, windowed = self.experiment.strategy.order, self.experiment.strategy.windowed
        # No later epoch of sortagrad has a step like its very first.
        if not self.options.stop_diverged or (order == "sortagrad" and not self.progress.epoch):
            return None
        # The first step may hold only short sequences, or only their starts. Each epoch's does.
        is_typical = order == "random" and (self.planner.joined or not windowed)
        least = 0 if is_typical else self.corpus.size
        return max(least, SHARE_OF_BUDGET * self.options.budget(self.corpus.size))

    def _log(self, step: Step) -> None:
        self._flush(step)
        self.journal.training(self.progress, self.lr)

    def _validate(self) -> None:
        data, strategy, progress = self.data, self.experiment.strategy, self.progress
        corpus, reset = data.splits["valid"], self.options.eval_reset_every
        scheduled = self._validation_scheduled()
        # A validation that only `max_steps` calls for must not change how the run goes on.
        with progress.timing("evaluation"), self.world.leaders_buffers(self.task, keep=scheduled):
            valid = evaluate(self.task, corpus, data.codec, strategy, self.machine, reset)
        try:
            valid.require_finite("valid")
        except SeqexpError as error:
            log.warning("%s The run fails unless some validation has a finite loss.", error)
        monitor, level = self.experiment.monitor, self.options.significance
        margin = self.task.objective.margin
        verdict = progress.record_validation(valid, monitor, level, margin, scheduled)
        if verdict and self.world.leads:
            with progress.timing("checkpoints"):
                content = self._model() | {"valid": valid.summary}
                content["result"] = self.planner.result(valid)
                self.checkpoints.save_best(content, provisional=not scheduled)
        objective = self.task.objective
        examples = objective.examples(valid.outputs) if isinstance(objective, HasExamples) else []
        logged = self.planner.in_validation(valid)
        if scheduled:
            logged += self.callbacks.call("on_validation", self._view(), dict(valid.summary))
        totals = add_logged({}, logged)
        self.journal.validation(progress, valid.summary, verdict, examples, totals)

    def _model(self) -> dict[str, Any]:
        return {
            "weights": self.task.state_dict(),
            "codec": self.data.codec.stored(),
            "data": self.provenance,
            "joins": self.task.objective.joins,
            "progress": asdict(self.progress),
            "budget": self.options.budget(self.corpus.size),
        }

    def _save(self, step: Step) -> None:
        self._flush(step)
        lanes = self.world.gather(step.state_dict())
        rest = {"updater": self.updater.state_dict(), "lanes": lanes, "lr": self.lr}
        rest["buffers"] = self.world.differing_buffers(self.task)
        rest["divisions"] = self.world.gather(self.divider.state_dict())
        rest["callbacks"] = self.world.gather(self.callbacks.state_dict())
        if self.world.leads:
            with self.progress.timing("checkpoints"):
                self.checkpoints.save_last(self._model() | rest)
        self._saved_at = time.monotonic()

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Go on from a checkpoint whose weights the task has already."""
        try:
            name_optimiser_state(checkpoint, self.updater.groups)
            self.updater.load_state_dict(checkpoint["updater"])
        except (LookupError, TypeError, ValueError) as error:
            raise SeqexpError(
                f"The optimiser's state in {self.checkpoints.last} does not fit this run's config "
                f"({error!r}). Leave freeze and optim in its config.yaml as they were trained."
            ) from error
        self.progress = Progress.restored(checkpoint["progress"])
        self.lr = checkpoint["lr"]
        self._lanes = checkpoint["lanes"]
        self._callback_states = checkpoint["callbacks"]
        self.divider.load_state_dict(checkpoint["divisions"])
        if len(checkpoint["buffers"]) == self.world.size:
            load_buffers(self.task, checkpoint["buffers"][self.world.rank])


def try_largest_step(step: Step) -> None:
    """Run out of memory now if at all, with room set aside for the optimiser's two moments."""
    trained = [parameter for parameter in step.task.parameters() if parameter.requires_grad]
    moments = [torch.empty_like(parameter) for parameter in 2 * trained]
    _try(step, largest_step(step.plan))
    del moments


def _try(step: Step, rows: Rows) -> None:
    with keeping_buffers(step.task):
        for part in step.loader.parts(rows):
            step.backward(part)


def largest_step(plan: Plan) -> Rows:
    """The step with the most positions or, under windows, the longest sequences entering."""
    if plan.windowed:
        longest = np.argsort(plan.lengths)[-plan.lanes :]
        return next(Rows.whole(longest, plan.lengths).windows(plan.window))
    return plan[int(plan.positions.argmax())]
