"""A whole run in its directory: prepare, train or resume, test, and record."""

import copy
import logging
import math
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from seqexp.data.cache import Data, prepare
from seqexp.data.provenance import Provenance, reopen, warn_of_other_packages
from seqexp.errors import SeqexpError
from seqexp.runs.checkpoints import Checkpoints, weights_sha256
from seqexp.runs.directory import RunDirectory
from seqexp.runs.environment import describe_environment, record_environment
from seqexp.runs.resume import Earlier
from seqexp.runs.summary import describe_result
from seqexp.runs.warnings import result_warnings
from seqexp.tasks.task import Task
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
from seqexp.training.evaluation import evaluate, presented
from seqexp.training.experiment import Experiment, weights_for
from seqexp.training.fine_tuning import Transfer, freeze
from seqexp.training.interruption import Interrupted, Interruption
from seqexp.training.journal import Journal
from seqexp.training.preflight import check_and_describe
from seqexp.training.state_passing import check_pairing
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
        elif earlier.last:
            self._train_and_test(data, record, experiment.rebuild_task(data.codec, earlier.last))
        else:
            self._take_over()
            data, task = self._begin()
            self._train_and_test(data, Provenance.of(experiment.reader, data), task)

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
            task.initialise_parts()
        return data, task

    def _record(self, **fields: Any) -> None:
        self.result |= fields
        if self.world.leads:
            self.directory.write_json(self.directory.result, self.result)

    def _train_and_test(self, data: Data, record: Provenance, task: Task) -> None:
        data = presented(data, task.objective)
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
        task.load_state_dict(weights_for(task, best))
        self.result |= {"best_step": best["progress"]["steps"], "valid": best["valid"]}

        how = self.experiment.strategy, self.machine, self.experiment.trainer.eval_reset_every
        if not math.isfinite(best["valid"]["loss"]):
            evaluate(task, data.splits["valid"], data.codec, *how).require_finite("valid")
        tested = Tested.of(task, data, *how)
        figures = tested.figures(task.objective, data)
        if self.world.leads:
            tested.write_outputs(self.directory)
        self.result |= self.world.on_leader(lambda: self._compared(figures, data, task))
        tested.whole.require_finite("test")
        if self.world.leads:
            with torch.no_grad():
                task.draw_pictures(
                    data.splits["test"], tested.whole.scores, self.directory.pictures
                )

    def _compared(self, figures: dict[str, Any], data: Data, task: Task) -> dict[str, Any]:
        """The test figures, with the baselines' and the warnings."""
        baselines = Baselines.of(task.objective, data)
        baselines.write_outputs(self.directory)
        figures = baselines.added_to(figures, self.experiment.monitor)
        lines = self.directory.read_lines(self.directory.metrics)
        warnings = [*baselines.warnings, *result_warnings(self.result | figures, lines)]
        return figures | {"warnings": warnings}
