"""A whole run in its directory: prepare, train or resume, test, and record."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from seqexp.data.cache import Data, prepare
from seqexp.data.provenance import Provenance, reopen, warn_of_other_packages
from seqexp.errors import Diverged, SeqexpError, some
from seqexp.models.stack import checkpoint_blocks
from seqexp.runs.checkpoints import Checkpoints, first_stage, weights_sha256
from seqexp.runs.code import Record, code_of, record_code, require_same_code
from seqexp.runs.directory import RunDirectory
from seqexp.runs.environment import describe_environment, record_environment
from seqexp.runs.resume import find_earlier
from seqexp.runs.summary import describe_result
from seqexp.tasks.task import Task
from seqexp.training.device import Machine, advice_on_memory, configured
from seqexp.training.distributed import join_world
from seqexp.training.evaluation import evaluate, evaluate_test, presented
from seqexp.training.experiment import Experiment, weights_for
from seqexp.training.fine_tuning import Transfer, freeze
from seqexp.training.flops import flops_per_token
from seqexp.training.interruption import Interrupted, Interruption
from seqexp.training.journal import Journal
from seqexp.training.memory import keeping_memory
from seqexp.training.preflight import check_and_describe, machine_for
from seqexp.training.progress import Progress
from seqexp.training.quick_check import check_users_parts
from seqexp.training.refit import Refit, refits
from seqexp.training.results import baseline_allowance, record_test
from seqexp.training.state_passing import validate_state_passing
from seqexp.training.trainer import Trainer

log = logging.getLogger(__name__)

_AFTER_EDIT = (
    "Train the edited code in another folder. To train this run further, use resume=RUN --trust "
    "with --code=stored for that source, or --code=current for the edited code."
)


def run(
    experiment: Experiment,
    path: Path,
    kept_defaults: Sequence[str] = (),
    edited: bool = False,
    until: float | None = None,
) -> dict[str, Any]:
    """Returns what `result.json` holds. A run that is refused leaves the directory as it was.

    Args:
        kept_defaults: The config's keys that have an earlier release's default.
        edited: Whether the run may go on with code that the user has edited since it began.
        until: Makes the run a trial, which pauses after this share of its budget and is not tested.
    """
    if experiment.trainer.state_passing:
        validate_state_passing(experiment)
    world = join_world()
    # A default directory is named after the time, on which the processes need not agree.
    directory = RunDirectory(world.on_leader(lambda: path))
    interruption = Interruption(experiment.trainer.max_time)
    try:
        with interruption, configured(experiment.trainer, world) as machine, ExitStack() as stack:
            stack.enter_context(machine.keeping_generators())
            # This also turns gradients on, which the caller may have switched off.
            stack.enter_context(torch.inference_mode(False))
            world.on_leader(lambda: stack.enter_context(directory.claimed()))
            if world.leads:
                stack.enter_context(directory.logging())
            started = _Run(experiment, kept_defaults, directory, machine, interruption, until)
            if started.earlier.done or (started.earlier.has_weights and not edited):
                world.on_leader(lambda: require_same_code(directory, started.code, _AFTER_EDIT))
            result = started.to_end()
    except Interrupted as signal:  # It came before the directory was read, or after the end.
        result = {"status": "interrupted", "interrupted_by": str(signal)}
    interruption.pass_on()
    return result


class _Run:
    def __init__(
        self,
        experiment: Experiment,
        kept_defaults: Sequence[str],
        directory: RunDirectory,
        machine: Machine,
        interruption: Interruption,
        until: float | None,
    ) -> None:
        self.until = until
        self.experiment = experiment
        self.code = code_of(experiment.config)
        self.kept_defaults = kept_defaults
        self.directory = directory
        self.checkpoints = Checkpoints(directory.path)
        self.machine = machine
        self.world = machine.world
        self.interruption = interruption
        self.earlier = self.world.on_leader(
            lambda: find_earlier(directory, self.checkpoints, experiment.config, kept_defaults)
        )
        self.result: dict[str, Any] = {}
        """Empty until this command takes the directory over."""
        self.journal: Journal | None = None
        self.transfer: Transfer | None = None

    def to_end(self) -> dict[str, Any]:
        try:
            with advice_on_memory():
                self._start_or_resume()
        except (Exception, Interrupted) as error:
            # A signal can surface as any error, such as that of a peer which it stopped.
            if self.interruption.signal and not isinstance(error, SeqexpError):
                return self._stopped()
            if self.result:
                self.result |= {"diverged": True} if isinstance(error, Diverged) else {}
                with suppress(SeqexpError):
                    self._record(status="failed", error=str(error) or type(error).__name__)
            raise
        finally:
            if self.journal is not None:
                self.journal.end(self.result or {"status": "failed"})
        return self.result or self.earlier.result

    def _start_or_resume(self) -> None:
        experiment, earlier = self.experiment, self.earlier
        if self.until and earlier.result.get("until", 0) >= self.until:
            return
        stored = earlier.last or earlier.best
        if stored:
            then = Provenance(**stored["data"])
            data, provenance = reopen(experiment.reader, stored["codec"], then)
            warn_of_other_packages(experiment.reader, provenance)
        if earlier.done:
            summary = describe_result(earlier.result, data if stored else None)
            log.info("%s is finished already.\n%s", self.directory.path, summary)
            return
        experiment.validate_training()
        if earlier.last:
            task = experiment.rebuild_task(data.codec, earlier.last)
        else:
            self._take_over()
            data, task = self._new_data_and_task()
            provenance = Provenance.of(experiment.reader, data)

        data = presented(data, task.objective)
        experiment = self.experiment = experiment.sized(data.splits["train"].lengths)
        freeze(task.to(self.machine.device), experiment.freeze)
        if experiment.trainer.checkpoint_activations and not checkpoint_blocks(task):
            log.info("trainer.checkpoint_activations is unused: this model has no residual blocks.")
        known = check_and_describe(experiment, data, task, self.machine)
        if not earlier.last:
            self.world.on_leader(lambda: check_users_parts(experiment, data, task, self.machine))
        known |= {"metrics": experiment.own_metrics} if experiment.own_metrics else {}
        self.machine = machine_for(experiment, data, task, self.machine)
        refit = None
        trains = experiment.trainer.epochs or experiment.trainer.total_tokens
        if trains and refits(experiment.trainer.refit, data, task.objective):
            refit = Refit(experiment, data, provenance, task, self.machine, self.directory)
            if not (earlier.last and earlier.last["progress"]["steps"]):
                refit.keep_start(task)
        progress, finished = self._train(data, task, provenance, known)
        if finished and not self.interruption.signal:
            task.zero_grad()  # What follows needs the gradient's memory.
            self._choose(data, task)
            if self.until:
                self._record(status="paused", until=self.until)
                return
            if refit:
                finished = refit.train(self.interruption, self.result)
        if not finished or self.interruption.signal:
            self._stopped()
            return
        with progress.timing("evaluation"):
            self._test(refit.data if refit else data, task)
            limits = self.machine, experiment.window, self.result["division"]
            self.result |= self.world.on_leader(
                lambda: flops_per_token(task, data.splits["train"], *limits)
            )
        self.result.pop("finished_before", None)
        self._record(status="finished")
        log.info("%s\nThe run is in %s", describe_result(self.result, data), self.directory.path)

    def _new_data_and_task(self) -> tuple[Data, Task]:
        experiment, reader = self.experiment, self.experiment.reader
        if not any(word.startswith(("model=", "experiment=")) for word in experiment.overrides):
            log.info("model=%s is the default here.", experiment.config["choices"]["model"])
        transfer = self.transfer = Transfer(experiment.init_from) if experiment.init_from else None
        data = prepare(reader, base=transfer.codec(reader) if transfer else None)
        task = experiment.build_task(data.codec)
        if transfer:
            transfer.refuse_seen_test(reader, data, experiment.config)
            transfer.log_overruled(reader, data.codec)
            transfer.load(task, data.codec, experiment.config)
            edits = Record.of(RunDirectory(transfer.path)).edits(self.code)
            if edits:
                log.warning("Those weights were trained before an edit to %s.", some(edits))
        else:
            task.initialise_parts()
        return data, task

    def _train(
        self, data: Data, task: Task, provenance: Provenance, known: dict[str, Any]
    ) -> tuple[Progress, bool]:
        """The first stage. Returns how far it came, and whether that is its end."""
        experiment, world, checkpoint = self.experiment, self.world, self.earlier.last
        if self.transfer:
            self.transfer.hold_out_validation(task, data, experiment.config)
            self.transfer = None  # Its weights would hold memory.
        size = data.splits["train"].size
        epochs = math.ceil(experiment.trainer.budget(size) / size)
        journal = Journal(self.directory if world.leads else None, epochs, experiment.logger)
        trainer = Trainer(experiment, data, task, self.machine, self.checkpoints, journal)
        trainer.provenance = asdict(provenance)
        trainer.until = self.until or math.inf
        if checkpoint is not None:
            trainer.restore(checkpoint)
            del checkpoint["weights"], checkpoint["updater"]  # These copies would hold memory.
            log.info("Resuming after step %d.", trainer.progress.steps)
            trainer.begin_epoch()  # This refuses a new trainer.memory that is too little.

        # Only a logger can still refuse the run, and a resumed run's files are as they were.
        self.journal, progress = journal, trainer.progress
        world.on_leader(lambda: journal.begin(progress, experiment.config_as_chosen))
        with closing(journal), self.interruption.deferred(), keeping_memory(self.machine.memory):
            self._take_over()
            self._record(**known, budget=experiment.trainer.budget(trainer.corpus.size))
            if world.leads:
                now = describe_environment(
                    experiment.overrides, experiment.classes, data, self.machine.device, world.size
                )
                record_environment(self.directory, now, resumed=checkpoint is not None)
            finished = trainer.train(self.interruption)

        memory, division = trainer.memory.bytes, trainer.divider.division
        if checkpoint and checkpoint["progress"]["steps"] == progress.steps:
            memory = self.earlier.result.get("peak_memory_bytes")  # No step was left to measure.
        self.result |= progress.costs(trainer.corpus.size) | {
            "padding": 1 - progress.tokens / progress.positions if progress.steps else 0.0,
            "tokens_per_second": progress.tokens / progress.seconds if progress.steps else 0.0,
            "seconds": progress.spent,
            "peak_memory_bytes": memory,
            "division": division and division.as_json(),
            "skipped_steps": progress.skipped_steps,
            "skipped_tokens": progress.skipped_tokens,
            "weights_sha256": weights_sha256(task.state_dict()),
            "valid": progress.best or None,
        }
        return progress, finished

    def _choose(self, data: Data, task: Task) -> None:
        """Record the checkpoint that validation chose."""
        best = first_stage(self.world.on_leader(self.checkpoints.load_best))
        self.result |= {"best_step": best["progress"]["steps"], "valid": best["valid"]}
        self.result |= best.get("result", {})
        if not math.isfinite(best["valid"]["loss"]):
            task.load_state_dict(weights_for(task, best))
            strategy, reset = self.experiment.strategy, self.experiment.trainer.eval_reset_every
            valid = evaluate(task, data.splits["valid"], data.codec, strategy, self.machine, reset)
            valid.require_finite("valid")

    def _test(self, data: Data, task: Task) -> None:
        task.load_state_dict(weights_for(task, self.world.on_leader(self.checkpoints.load_best)))
        strategy, reset_every = self.experiment.strategy, self.experiment.trainer.eval_reset_every
        test = evaluate_test(task, data, strategy, self.machine, reset_every)
        allowance = baseline_allowance(self.experiment.trainer.baselines, self.result)
        data = replace(data, allowance=allowance, memory=self.machine.memory)
        self.result = self.world.on_leader(
            lambda: record_test(self.result, test, task.objective, data, self.directory)
        )
        test.require_finite("test")
        if self.world.leads:
            with torch.no_grad():
                task.draw_pictures(data.splits["test"], test.scores, self.directory.pictures)

    def _take_over(self) -> None:
        """From here on the directory describes this command. Should it be killed, this stays."""
        if self.world.leads and self.directory.is_outdated():
            self._upgrade()
        earlier = self.earlier
        before = earlier.result if earlier.finished else earlier.result.get("finished_before")
        if before:
            self.result["finished_before"] = before
        # The result comes first. A finished one would vouch for the new config.
        self._record(status="interrupted")
        if self.world.leads:
            self.directory.write_config(self.experiment.config, self.kept_defaults)
            record_code(self.directory, self.code, resumed=earlier.last is not None)

    def _upgrade(self) -> None:
        """Write out the files that are migrated with the help of the config, before it changes."""
        self.checkpoints.upgrade()
        for path in (self.directory.environment, self.directory.result):
            content = self.directory.salvage_json(path)
            if content:
                self.directory.write_json(path, content)

    def _stopped(self) -> dict[str, Any]:
        cause = self.interruption.signal.name if self.interruption.signal else "trainer.max_time"
        outcome = {"status": "interrupted", "interrupted_by": cause}
        earlier, past = self.earlier.result, ("error", "diverged", "until")
        self.result = self.result or {k: v for k, v in earlier.items() if k not in past}
        if self.result.get("status") != "finished":
            self._record(**outcome)
        stage = self.result.get("refit", self.result)
        saved = f", and saved at step {stage['steps']}" if "steps" in stage else ""
        path = self.directory.path
        log.warning("Stopped by %s%s. To go on: python -m seqexp resume=%s", cause, saved, path)
        return self.result | outcome

    def _record(self, **fields: Any) -> None:
        self.result |= fields
        if self.world.leads:
            self.directory.write_json(self.directory.result, self.result)
