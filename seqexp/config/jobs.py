"""What Hydra runs: one job, alone or in a sweep whose jobs fail one by one."""

import json
import logging
import math
import os
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, read_write

from seqexp.config.folds import EveryFold, folds_to_sweep
from seqexp.config.open_width import is_open, resolve_with_open_width, with_width
from seqexp.config.repeated import EDITED, with_earlier_defaults
from seqexp.config.settings import given_keys
from seqexp.errors import SeqexpError
from seqexp.runs.directory import FIRST_COMMAND, LAST_COMMAND, RunDirectory
from seqexp.runs.resume import flatten
from seqexp.training.interruption import SIGNALS, Interrupted
from seqexp.utils.atomic import write_text
from seqexp.utils.console import FAILED, INTERRUPTED, leads, start_logging

log = logging.getLogger(__name__)

# Jobs may run in other processes or on other machines, so each leaves its outcome in this folder.
_OUTCOMES = ".outcomes"
_SIGNAL = "signal"


def job(composed: DictConfig) -> float:
    """Returns the monitored validation metric, for Hydra's sweepers."""
    start_logging()
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN:
        return sweep_job(composed, hydra)
    path = Path(hydra.runtime.output_dir)
    try:
        if folds_to_sweep(composed):
            raise EveryFold
        _refuse_misplaced_folder(hydra, "run", "sweep")
        result = train(resolve_with_open_width(composed, hydra), path, list(hydra.overrides.task))
    except SeqexpError as error:
        # Hydra would print a line of its own before it passed the error on.
        log.error("%s", error)
        raise SystemExit(FAILED) from error
    finally:
        # Hydra made it. It is still empty after a refusal, or in a process that does not lead.
        with suppress(OSError):
            path.rmdir()
    if result["status"] == "interrupted":
        raise SystemExit(INTERRUPTED)
    return objective(result, hydra)


def train(
    config: dict[str, Any],
    path: Path,
    overrides: list[str],
    in_sweep: bool = False,
    edited: bool = False,
) -> dict[str, Any]:
    """Start or resume the run in `path`, and return what its `result.json` holds."""
    # Importing PyTorch takes seconds, so it waits until Hydra has found the config sound.
    from seqexp.config.assembly import assemble
    from seqexp.runs.checkpoints import Checkpoints
    from seqexp.training.run import run

    config, kept_defaults = with_earlier_defaults(config, overrides, path, in_sweep)
    checkpoints = Checkpoints(path)
    if is_open(config) and (checkpoints.last.exists() or checkpoints.best.exists()):
        # A run that has weights keeps its width, and needs no search.
        width = flatten(RunDirectory(path).read_config()).get("model.hidden_size")
        config = with_width(config, width) if width else config
    return run(assemble(config, overrides), path, kept_defaults, edited)


def objective(result: Mapping[str, Any], hydra: HydraConf) -> float:
    """The monitored validation metric, or else the worst value. NaN would end an Optuna sweep."""
    value = result["valid"][result["monitor"]] if result["status"] == "finished" else None
    if value is not None:
        return float(value)
    return -math.inf if "maximize" in str(hydra.sweeper.get("direction")) else math.inf


def _refuse_misplaced_folder(hydra: HydraConf, mode: str, other: str) -> None:
    """Hydra ignores the other mode's key, so repeating the command would not resume anything."""
    keys = given_keys(hydra.overrides.hydra)
    if f"hydra.{other}.dir" in keys and f"hydra.{mode}.dir" not in keys:
        raise SeqexpError(
            f"This is a {mode}, so name its folder with hydra.{mode}.dir, not hydra.{other}.dir."
        )


def sweep_job(composed: DictConfig, hydra: HydraConf) -> float:
    path = Path(hydra.runtime.output_dir)
    overrides = list(hydra.overrides.task)
    config = None
    if EDITED.search(path.name) and not RunDirectory(path).config.exists():
        log.info("Your code has been edited since this job last ran, so it gets a new folder.")
    try:
        config = resolve_with_open_width(composed, hydra)
        with _listening(hydra) as stopped:
            result = stopped or train(config, path, overrides, in_sweep=True)
    except Exception as error:
        known = isinstance(error, SeqexpError)
        result = {"status": "failed", "error": str(error) if known else repr(error)}
        _record_refusal(RunDirectory(path), config, result | {"overrides": overrides})
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise  # The other processes may be in the middle of this job.
        log.error("%s", error, exc_info=not known)
    if leads():
        outcome = {
            "job": " ".join(overrides),
            "folder": path.name,
            "status": result["status"],
            "error": result.get("error"),
        }
        write_text(Path(hydra.sweep.dir) / _OUTCOMES / f"{hydra.job.num}.json", json.dumps(outcome))
    # A launcher's worker must return, or the launcher takes it for a crash.
    if Sweep.folder is not None and result.get("interrupted_by", "").startswith("SIG"):
        raise Interrupted(result["interrupted_by"])
    return objective(result, hydra)


def _under_joblib(hydra: HydraConf) -> bool:
    return "joblib" in hydra.launcher._target_


@contextmanager
def _listening(hydra: HydraConf) -> Iterator[dict[str, Any] | None]:
    """Take the signal that joblib's driver got. Gives a result if it came before this job."""
    if not _under_joblib(hydra) or Sweep.folder is not None:
        yield None
        return
    file = Path(hydra.sweep.dir) / _OUTCOMES / _SIGNAL
    done = threading.Event()

    def relay() -> None:
        while not done.wait(0.2):
            # Until the run has begun, the signal would be ignored.
            if file.exists() and signal.getsignal(signal.SIGTERM) is not _ignore:
                os.kill(os.getpid(), signal.Signals[file.read_text()])
                return

    # Between jobs a worker must outlive a signal, or joblib would kill the others at once.
    for number in SIGNALS:
        signal.signal(number, _ignore)
    threading.Thread(target=relay, daemon=True).start()
    try:
        yield {"status": "interrupted"} if file.exists() else None
    finally:
        done.set()


def _ignore(*_: object) -> None:
    """Unlike SIG_IGN, which a run respects, this gives way to the run's own handler."""


def outcomes_in(sweep: Path) -> list[dict[str, Any]]:
    """How each job ended that has run since the sweep was last started, in order."""
    files = sorted((sweep / _OUTCOMES).glob("*.json"), key=lambda file: int(file.stem))
    return [json.loads(file.read_text(encoding="utf-8")) for file in files]


def _record_refusal(
    run: RunDirectory, config: dict[str, Any] | None, result: dict[str, Any]
) -> None:
    """Say why in a directory where the job never started. One that holds a run is left alone."""
    with suppress(SeqexpError), run.claimed():
        if not run.result.exists():
            if config is not None:
                run.write_config(config)
            run.write_json(run.result, result)


def _keep_first_command(sweep: Path) -> None:
    """Hydra is about to overwrite it, and a report takes its baseline arm from it."""
    first, last = sweep / FIRST_COMMAND, sweep / LAST_COMMAND
    if leads() and last.exists() and not first.exists() and any(sweep.glob("*/metrics.jsonl")):
        shutil.copyfile(last, first)


class Sweep(Callback):
    """Hydra turns a callback's exception into a warning, and lets only an exit through."""

    folder: ClassVar[Path | None] = None
    """The folder of the sweep that this process drives."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:
            _refuse_misplaced_folder(config.hydra, "sweep", "run")
        except SeqexpError as error:
            log.error("%s", error)
            raise SystemExit(FAILED) from error
        folds, sweeper = folds_to_sweep(config), config.hydra.sweeper
        # Another sweeper would search among the folds. Any that the command lists win over these.
        if folds and "BasicSweeper" in sweeper._target_:
            every = {"dataset.fold": ",".join(map(str, folds))}
            with read_write(sweeper):
                sweeper.params = every | dict(sweeper.params or {})
        Sweep.folder = Path(config.hydra.sweep.dir)
        shutil.rmtree(Sweep.folder / _OUTCOMES, ignore_errors=True)
        _keep_first_command(Sweep.folder)
        if _under_joblib(config.hydra):
            self._relay_signals(Sweep.folder / _OUTCOMES / _SIGNAL)

    def _relay_signals(self, file: Path) -> None:
        """joblib answers an exception by killing its workers, which must first save their runs."""

        def relay(number: int, _: object) -> None:
            if number == signal.SIGINT and file.exists():
                raise Interrupted("SIGINT")
            write_text(file, signal.Signals(number).name)

        for number in SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, relay)
