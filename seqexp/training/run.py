"""A whole run in its directory: prepare, train or resume, test, and record."""

import copy
import logging
import math
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqexp.batching.plan import Rows
from seqexp.batching.strategy import Strategy
from seqexp.data.cache import Data, prepare
from seqexp.data.corpus import Corpus
from seqexp.data.provenance import Provenance, reopen, warn_of_other_packages
from seqexp.errors import SeqexpError
from seqexp.runs.checkpoints import Checkpoints, weights_sha256
from seqexp.runs.directory import RunDirectory
from seqexp.runs.environment import describe_environment, record_environment
from seqexp.runs.resume import Earlier
from seqexp.runs.summary import describe_data, describe_result
from seqexp.runs.warnings import result_warnings
from seqexp.tasks.task import Task, TokenTask
from seqexp.training.baselines import Baselines
from seqexp.training.device import (
    Machine,
    advice_on_memory,
    configured,
    keeping_memory,
    peak_bytes,
    reset_peak,
)
from seqexp.training.distributed import join_world
from seqexp.training.evaluation import evaluate, presented, view
from seqexp.training.experiment import Experiment
from seqexp.training.fine_tuning import Transfer, freeze
from seqexp.training.forward import Pass
from seqexp.training.interruption import Interrupted, Interruption
from seqexp.training.journal import Journal
from seqexp.training.state_passing import check_pairing, check_steps
from seqexp.training.testing import Tested
from seqexp.training.trainer import Trainer

log = logging.getLogger(__name__)


def run(experiment: Experiment, path: Path) -> dict[str, Any]:
    """Returns what `result.json` holds. A run that is refused leaves the directory as it was."""
    if experiment.trainer.state_passing:
        check_pairing(experiment)
    world = join_world()
    # A default directory is named after the time, on which the processes need not agree.
    directory = RunDirectory(world.on_leader(lambda: path))
    interruption = Interruption(experiment.trainer.max_time)
    try:
        with interruption, configured(experiment.trainer, world) as machine, ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(devices=[]))
            world.on_leader(lambda: stack.enter_context(directory.claimed()))
            if world.leads:
                stack.enter_context(directory.logging())
            result = _Run(experiment, directory, machine, interruption).to_end()
    except Interrupted as signal:  # It came before the directory was read, or after the end.
        result = {"status": "interrupted", "interrupted_by": str(signal)}
    interruption.pass_on()
    return result


class _Run:
    def __init__(
        self,
        experiment: Experiment,
        directory: RunDirectory,
        machine: Machine,
        interruption: Interruption,
    ) -> None:
        self.experiment, self.directory, self.machine = experiment, directory, machine
        self.world, self.checkpoints = machine.world, Checkpoints(directory.path)
        self.interruption = interruption
        self.earlier = self.world.on_leader(
            lambda: Earlier.find(directory, self.checkpoints, experiment.config)
        )
        self.result: dict[str, Any] = {}
        """Empty until this command takes the directory over."""
        self.journal: Journal | None = None

    def to_end(self) -> dict[str, Any]:
        try:
            with advice_on_memory(self.machine.accumulate):
                self._go_on()
        except (Exception, Interrupted) as error:
            # A signal can surface as any error, such as that of a peer which it stopped.
            if self.interruption.signal and not isinstance(error, SeqexpError):
                return self._stopped()
            if self.result:
                with suppress(SeqexpError):
                    self._record(status="failed", error=str(error) or type(error).__name__)
            raise
        finally:
            if self.journal is not None:
                self.journal.end(self.result or {"status": "failed"})
        return self.result or self.earlier.result

    def _go_on(self) -> None:
        experiment, earlier = self.experiment, self.earlier
        if stored := earlier.last or earlier.best:
            then = Provenance(**stored["data"])
            data, record = reopen(experiment.reader, stored["codec"], then)
            warn_of_other_packages(experiment.reader, record)
        if earlier.done:
            summary = describe_result(earlier.result, data if stored else None)
            log.info("%s is finished already.\n%s", self.directory.path, summary)
            self.world.on_leader(self._complete_record)
        elif earlier.last:
            self._train_and_test(data, record, experiment.rebuild_task(data.codec, earlier.last))
        else:
            self._take_over()
            data, task = self._begin()
            self._train_and_test(data, Provenance.of(experiment.reader, data), task)

    def _complete_record(self) -> None:
        """Give a finished run to a logger that it did not have, or could not reach at its end."""
        make, result, path = self.experiment.logger, self.earlier.result, self.directory.path
        kind: Any = make and make.func
        if make and kind.lacks_finished_run(path):
            with closing(make(path, result["steps"])) as logger:
                logger.on_run_start(self._config_with(result.get("chosen", {})))
                logger.on_run_end(result)

    def _config_with(self, chosen: dict[str, Any]) -> dict[str, Any]:
        """The config, with the value that was chosen for each `auto`."""
        config = copy.deepcopy(self.experiment.config)
        for key, value in chosen.items():
            section, name = key.split(".")
            config[section][name] = value
        return config

    def _take_over(self) -> None:
        """From here on the directory describes this command. Should it be killed, this stays."""
        if self.world.leads:
            if self.directory.is_outdated():
                self._upgrade()
            self.directory.write_config(self.experiment.config)
        earlier = self.earlier.result
        if before := earlier if self.earlier.finished else earlier.get("finished_before"):
            self.result["finished_before"] = before
        self._record(status="interrupted")

    def _upgrade(self) -> None:
        """Write out the files that are migrated with the help of the config, before it changes."""
        self.checkpoints.upgrade()
        for path in (self.directory.environment, self.directory.result):
            if content := self.directory.salvage_json(path):
                self.directory.write_json(path, content)

    def _stopped(self) -> dict[str, Any]:
        cause = self.interruption.signal.name if self.interruption.signal else "trainer.max_time"
        outcome = {"status": "interrupted", "interrupted_by": cause}
        self.result = self.result or {k: v for k, v in self.earlier.result.items() if k != "error"}
        if self.result.get("status") != "finished":
            self._record(**outcome)
        saved = f", and saved at step {self.result['steps']}" if "steps" in self.result else ""
        log.warning(
            "Stopped by %s%s. To go on: python -m seqexp resume=%s",
            *(cause, saved, self.directory.path),
        )
        return self.result | outcome

    def _begin(self) -> tuple[Data, Task]:
        """The data and the first weights of a new run."""
        experiment, reader = self.experiment, self.experiment.reader
        transfer = experiment.init_from and Transfer(experiment.init_from)
        data = prepare(reader, base=transfer.codec(reader) if transfer else None)
        task = experiment.build_task(data.codec)
        if transfer:
            transfer.log_overruled(reader, data.codec)
            transfer.load(task, data.codec, experiment.config)
        else:
            task.initialise()
        return data, task

    def _record(self, **fields: Any) -> None:
        self.result |= fields
        if self.world.leads:
            self.directory.write_json(self.directory.result, self.result)

    def _train_and_test(self, data: Data, record: Provenance, task: Task) -> None:
        data = presented(data, task)
        self.experiment = self.experiment.sized(data.splits["train"].lengths)
        experiment, world, checkpoint = self.experiment, self.world, self.earlier.last
        reset_peak(self.machine.device)
        freeze(task.to(self.machine.device), experiment.freeze)
        known = check_and_describe(experiment, data, task, self.machine)
        size = data.splits["train"].size
        epochs = math.ceil(experiment.trainer.budget(size) / size)
        journal = Journal(self.directory if world.leads else None, epochs, experiment.logger)
        trainer = Trainer(experiment, data, task, self.machine, self.checkpoints, journal)
        trainer.provenance = asdict(record)
        if checkpoint is not None:
            trainer.restore(checkpoint)
            log.info("Resuming after step %d.", trainer.progress.steps)
        self.journal, config = journal, self._config_with(experiment.chosen)
        world.on_leader(lambda: journal.begin(trainer.progress, config))
        with closing(journal), self.interruption.deferred(), keeping_memory():
            self._take_over()
            self._record(**known)
            if world.leads:
                now = describe_environment(
                    experiment.overrides, experiment.classes, data, self.machine.device, world.size
                )
                record_environment(self.directory, now, resumed=checkpoint is not None)
            finished = trainer.train(self.interruption)

        progress = trainer.progress
        self.result |= {
            "steps": progress.steps,
            "epochs": progress.tokens / trainer.corpus.size,
            "tokens": progress.tokens,
            "padding": 1 - progress.tokens / progress.positions,
            "train_seconds": progress.seconds,
            "tokens_per_second": progress.tokens / progress.seconds,
            "seconds": progress.spent,
            "peak_memory_bytes": peak_bytes(self.machine.device),
            "skipped_steps": progress.skipped_steps,
            "skipped_tokens": progress.skipped_tokens,
            "weights_sha256": weights_sha256(task.state_dict()),
            "valid": progress.best or None,
        }
        if not finished or self.interruption.signal:
            self._stopped()
            return
        with progress.timing("evaluation"):
            self._test(data, task)
        self.result.pop("finished_before", None)
        self._record(status="finished")
        log.info("%s\nThe run is in %s", describe_result(self.result, data), self.directory.path)

    def _test(self, data: Data, task: Task) -> None:
        best = self.world.on_leader(self.checkpoints.load_best)
        task.load_state_dict(best["weights"])
        self.result |= {"best_step": best["progress"]["steps"], "valid": best["valid"]}

        how = self.experiment.strategy, self.machine, self.experiment.trainer.eval_reset_every
        if not math.isfinite(best["valid"]["loss"]):
            evaluate(task, data.splits["valid"], data.codec, *how).require_finite("valid")
        tested = Tested.of(task, data, *how)
        figures = tested.figures(task, data)
        if self.world.leads:
            tested.write_outputs(self.directory)
        self.result |= self.world.on_leader(lambda: self._compared(figures, data, task))
        tested.whole.require_finite("test")
        if self.world.leads:
            with torch.no_grad():
                task.draw(data.splits["test"], tested.whole.scores, self.directory.pictures)

    def _compared(self, figures: dict[str, Any], data: Data, task: Task) -> dict[str, Any]:
        """The test figures, with the baselines' and the warnings."""
        baselines = Baselines.of(task, data)
        baselines.write_outputs(self.directory)
        figures = baselines.added_to(figures, self.experiment.monitor)
        lines = self.directory.read_lines(self.directory.metrics)
        warnings = [*baselines.warnings, *result_warnings(self.result | figures, lines)]
        return figures | {"warnings": warnings}


def check_and_describe(
    experiment: Experiment, data: Data, task: Task, machine: Machine
) -> dict[str, Any]:
    """Returns the part of the result that is known before training."""
    strategy, train = experiment.strategy, data.splits["train"]
    notes = {place: dict(counts) for place, counts in data.notes.items()}
    for split, corpus in data.splits.items():
        if counts := task.inspect(corpus, split):
            notes.setdefault(split, {}).update(counts)
        if not task.targets(corpus).sum():
            raise SeqexpError(f"The {split} split of {data.title} has nothing to predict.")
    if (misfit := strategy.misfit(train.lengths)) is not None:
        raise SeqexpError(
            f"Training sequence {train.name(misfit[0])} {misfit[1]}, drop such sequences with "
            "dataset.max_length, or cut them into windows with batching=stateful."
        )
    if strategy.windowed:
        _check_window(task, train, strategy, machine)

    log.info("%s", describe_data(data, notes))
    if view(train, data.codec, strategy, task) is not train:
        log.info("The lines are joined into running text (batching.join=false keeps them apart).")
    elif data.codec.running and strategy.joined_lanes() and not task.joins:
        log.info("The lines are kept apart, since the task does not set joins = True.")
    if experiment.trainer.state_passing:
        check_steps(task, strategy.plan(train.lengths, experiment.seed))
    elif strategy.packed and (part := task.needs_padding()) is not None:
        log.info(
            "%s has no packed path, so each step runs in padded groups of similar length. The "
            "gradient is the same.",
            type(part).__name__,
        )
    if chosen := experiment.chosen:
        settings = " ".join(f"{key}={value or 'null'}" for key, value in chosen.items())
        log.info("Chosen from the size of the training split: %s.", settings)
    if total := experiment.trainer.total_tokens:
        log.info("The budget is %s tokens, or %.3g epochs.", f"{total:,}", total / train.size)
    parameters = sum(parameter.numel() for parameter in task.parameters())
    choices = " ".join(f"{group}={name}" for group, name in experiment.config["choices"].items())
    processes = f", in {machine.world.size} processes" if machine.world.size > 1 else ""
    log.info("%s: %s parameters on %s%s.", choices, f"{parameters:,}", machine.device, processes)
    return {
        "data": data.name,
        "splits": {s: {"sequences": len(c), "tokens": c.size} for s, c in data.splits.items()},
        "held_out": data.held_out,
        "notes": notes,
        "parameters": parameters,
        **({"chosen": chosen} if chosen else {}),
        "training_length": _training_length(view(train, data.codec, strategy, task), strategy),
        "stale_gradients": _has_stale_gradients(task, train, strategy),
        "monitor": experiment.monitor,
        "loss_measures": [task.loss_name, list(task.loss_keys)],
    }


def _training_length(corpus: Corpus, strategy: Strategy) -> int:
    """The most tokens that a gradient spans."""
    longest = corpus.lengths.max(keepdims=True)
    return min(int(longest[0]), strategy.evaluation_plan(longest).window)


def _has_stale_gradients(task: Task, corpus: Corpus, strategy: Strategy) -> bool:
    """Whether the loss needs whole sequences, and some sequence takes more than one window."""
    cut = _training_length(corpus, strategy) < int(corpus.lengths.max())
    return strategy.windowed and cut and not isinstance(task, TokenTask)


@torch.no_grad()
def _check_window(task: Task, corpus: Corpus, strategy: Strategy, machine: Machine) -> None:
    """A backbone that subsamples keeps its rhythm only in windows that it divides evenly."""
    longest = np.array([corpus.lengths.argmax()])
    run = Pass(task.eval(), corpus, strategy.evaluation_plan(corpus.lengths[longest]), machine)
    windows = list(Rows.whole(longest, corpus.lengths).windows(run.plan.window))
    first = run.collate(windows[0])
    if isinstance(task, TokenTask) or run.forward(first)[0].shape[1] == first.width:
        return
    ((_, pieces),) = run.finished(map(run.collate, windows))
    whole, lengths = run.forward(run.whole(longest))
    if len(pieces) != lengths[0] or not torch.allclose(pieces, whole[0, : len(pieces)], 0.05, 0.05):
        raise SeqexpError(
            f"This backbone subsamples, and windows of {run.plan.window} change its outputs. Make "
            "batching.window a multiple of its factor."
        )
