"""A whole run in its directory: prepare, train or resume, test, and record."""

import logging
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import torch

from seqexp.data.cache import Data, prepare, prepare_again
from seqexp.errors import SeqexpError
from seqexp.metrics import summarise
from seqexp.tasks.task import Task
from seqexp.training.allocator import keeping_memory
from seqexp.training.checkpoint import Checkpoints, weights_sha256
from seqexp.training.distributed import join_world
from seqexp.training.environment import describe_environment, record_environment
from seqexp.training.evaluation import evaluate
from seqexp.training.experiment import Experiment
from seqexp.training.interruption import Interruption
from seqexp.training.journal import Journal
from seqexp.training.loop import Trainer
from seqexp.training.machine import Machine, configured
from seqexp.training.memory import peak_bytes, reset_peak
from seqexp.training.opening import introduce
from seqexp.training.resume import STOPPING, allowed_changes
from seqexp.training.run_directory import RunDirectory, write_rows
from seqexp.training.summary import describe_result
from seqexp.training.transfer import Transfer, freeze
from seqexp.training.trial import advice_on_memory

log = logging.getLogger(__name__)


def run(experiment: Experiment, path: Path) -> dict[str, Any]:
    """Returns what `result.json` holds. A run that is refused leaves the directory as it was."""
    world = join_world()
    # A default directory is named after the time, on which the processes need not agree.
    directory = RunDirectory(world.on_leader(lambda: path))
    interruption = Interruption(experiment.trainer.max_time)
    with ExitStack() as stack:
        machine = stack.enter_context(configured(experiment.trainer, world))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        world.on_leader(lambda: stack.enter_context(directory.claimed()))
        if world.leads:
            stack.enter_context(directory.logging())
        result = _Run(experiment, directory, machine).to_end(interruption)
    interruption.pass_on()
    return result


class _Run:
    def __init__(self, experiment: Experiment, directory: RunDirectory, machine: Machine) -> None:
        self.experiment, self.directory, self.machine = experiment, directory, machine
        self.world, self.checkpoints = machine.world, Checkpoints(directory.path)
        self.result: dict[str, Any] = {}

    def to_end(self, interruption: Interruption) -> dict[str, Any]:
        checkpoint, changes, earlier = self.world.on_leader(self._earlier)
        data = None
        if checkpoint is not None:
            data = self._same_data(checkpoint)
            if earlier.get("status") == "finished" and not changes.keys() & set(STOPPING):
                log.info(
                    "%s is finished already.\n%s", self.directory.path, describe_result(earlier)
                )
                return earlier
        if self.world.leads:
            self.directory.write_config(self.experiment.config)
        # Should the process be killed, this is the record that stays.
        self._record(status="interrupted")
        try:
            data, task = (
                self._begin() if data is None else (data, self.experiment.build_task(data.codec))
            )
            with advice_on_memory(self.machine.accumulate):
                self._train_and_test(data, task, checkpoint, interruption)
        except Exception as error:
            with suppress(SeqexpError):
                self._record(status="failed", error=str(error) or type(error).__name__)
            raise
        return self.result

    def _earlier(self) -> tuple[dict[str, Any] | None, dict[str, Any], dict[str, Any]]:
        """The checkpoint to go on from, the config's changes since, and the result so far."""
        if (checkpoint := self.checkpoints.load_last()) is None:
            if self.directory.config.exists():
                self.directory.read_config()  # Refuses to overwrite a file that is not a run's.
            return None, {}, {}
        changes = allowed_changes(self.directory.read_config(), self.experiment.config)
        limit, steps = self.experiment.trainer.max_steps, checkpoint["progress"]["steps"]
        if limit is not None and limit < steps:
            raise SeqexpError(
                f"trainer.max_steps={limit}, but this run is already at step {steps}."
            )
        if "trainer.epochs" in changes:
            log.warning(
                "From %s epochs to %s: the schedule is stretched.", *changes["trainer.epochs"]
            )
        return checkpoint, changes, self.directory.read_json(self.directory.result)

    def _begin(self) -> tuple[Data, Task]:
        """The data and the first weights of a new run."""
        experiment, reader = self.experiment, self.experiment.reader
        transfer = experiment.init_from and Transfer(experiment.init_from)
        data = prepare(reader, base=transfer.codec(reader) if transfer else None)
        task = experiment.build_task(data.codec)
        if transfer:
            transfer.load(task, data.codec, experiment.config)
        else:
            task.initialise()
        return data, task

    def _same_data(self, checkpoint: dict[str, Any]) -> Data:
        data = prepare_again(self.experiment.reader, checkpoint["base_codec"])
        if data.fingerprint != checkpoint["fingerprint"]:
            raise SeqexpError(
                f"The data ({data.name}) is not what {self.directory.path} was trained on: its "
                f"fingerprint was {checkpoint['fingerprint'][:12]} and is now "
                f"{data.fingerprint[:12]}. Restore the data, or choose another hydra.run.dir."
            )
        return data

    def _record(self, **fields: Any) -> None:
        self.result |= fields
        if self.world.leads:
            self.directory.write_json(self.directory.result, self.result)

    def _train_and_test(
        self, data: Data, task: Task, checkpoint: dict[str, Any] | None, interruption: Interruption
    ) -> None:
        experiment, world = self.experiment, self.world
        reset_peak(self.machine.device)
        freeze(task.to(self.machine.device), experiment.freeze)
        self._record(**introduce(experiment, data, task, self.machine))
        if world.leads:
            now = describe_environment(experiment, data, self.machine)
            record_environment(self.directory, now, resumed=checkpoint is not None)
        journal = Journal(
            self.directory if world.leads else None, experiment.trainer.epochs, experiment.logger
        )
        trainer = Trainer(experiment, data, task, self.machine, self.checkpoints, journal)
        if checkpoint is not None:
            trainer.restore(checkpoint)
            log.info("Resuming after step %d.", trainer.progress.steps)
        journal.begin(trainer.progress)
        with closing(journal), interruption, keeping_memory():
            finished = trainer.train(interruption)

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
            "weights_sha256": weights_sha256(task.state_dict()),
            "valid": progress.best or None,
        }
        if finished:
            with progress.timing("evaluation"):
                self._test(data, task)
            self._record(status="finished")
            log.info("%s\nThe run is in %s", describe_result(self.result), self.directory.path)
        else:
            cause = interruption.signal.name if interruption.signal else "trainer.max_time"
            self._record(status="interrupted", interrupted_by=cause)
            log.warning(
                "Stopped by %s, and saved at step %d. To go on: python -m seqexp resume=%s",
                *(cause, progress.steps, self.directory.path),
            )

    def _test(self, data: Data, task: Task) -> None:
        best = self.world.on_leader(self.checkpoints.load_best)
        task.load_state_dict(best["weights"])
        self.result |= {"best_step": best["progress"]["steps"], "valid": best["valid"]}
        corpus = data.splits["test"]
        test = evaluate(task, corpus, data.codec, self.experiment.strategy, self.machine)
        self.result["test"] = test.summary
        if (baseline := task.baseline(data.splits["train"], corpus)) is not None:
            name, outputs = baseline
            outputs = {"targets": task.targets(corpus), **outputs}
            self.result["baseline"] = {"name": name, **summarise(task.metrics, outputs)}
        if self.world.leads:
            write_rows(self.directory.outputs, test.outputs)
            with torch.no_grad():
                task.draw(corpus, test.scores, self.directory.pictures)
