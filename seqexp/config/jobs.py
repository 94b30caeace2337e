"""What Hydra runs: one job, alone or in a sweep whose jobs fail one by one."""

import json
import logging
import math
import os
import shutil
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, read_write

from seqexp.config.folds import EveryFold, folds_to_sweep
from seqexp.config.open_width import is_open, resolve_with_open_width, with_width
from seqexp.config.outcomes import OUTCOMES, JobOutcome, Outcomes, swept, tell_jobs, told
from seqexp.config.repeated import EDITED, with_earlier_defaults
from seqexp.config.settings import given_keys, key_of
from seqexp.config.workers import as_worker, relay_signals, under_joblib
from seqexp.errors import SeqexpError
from seqexp.runs.directory import FIRST_COMMAND, LAST_COMMAND, RunDirectory
from seqexp.runs.resume import flatten
from seqexp.training.interruption import Interrupted
from seqexp.utils.collector import end_importing
from seqexp.utils.console import FAILED, INTERRUPTED, leads, start_logging

log = logging.getLogger(__name__)


def job(composed: DictConfig) -> Any:
    """Returns the monitored validation metric, for Hydra's sweepers."""
    start_logging()
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN:
        return sweep_job(composed, hydra)
    path = Path(hydra.runtime.output_dir)
    try:
        if folds_to_sweep(composed):
            raise EveryFold
        if composed.get("tune"):
            raise SeqexpError(
                "tune picks among the values of a sweep. Add -m and list them, as in -m "
                "optim.lr=0.001,0.003,0.01 tune=[optim.lr]."
            )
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
    until: float | None = None,
) -> dict[str, Any]:
    """Start or resume the run in `path`, and return what its `result.json` holds."""
    # Importing PyTorch takes seconds, so it waits until Hydra has found the config sound.
    from seqexp.config.assembly import assemble
    from seqexp.runs.checkpoints import Checkpoints
    from seqexp.training.run import run

    end_importing()
    config, kept_defaults = with_earlier_defaults(config, overrides, path, in_sweep)
    checkpoints = Checkpoints(path)
    if is_open(config) and (checkpoints.last.exists() or checkpoints.best.exists()):
        # A run that has weights keeps its width, and needs no search.
        width = flatten(RunDirectory(path).read_config()).get("model.hidden_size")
        config = with_width(config, width) if width else config
    return run(assemble(config, overrides), path, kept_defaults, edited, until)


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


def sweep_job(composed: DictConfig, hydra: HydraConf) -> Any:
    """A trial returns its `Standing` in place of the objective."""
    # Pydantic would slow down every refusal of a command line.
    from seqexp.config.tuning import Standing
    from seqexp.runs.trial import TRIAL

    path, until = Path(hydra.runtime.output_dir), told(hydra, "until")
    name = " ".join(swept(hydra.overrides.task, told(hydra, "fixed"))) or path.name
    outcome = JobOutcome(name, path.name, is_trial=until is not None)
    began, written = time.monotonic(), _written(path)
    with outcome.recorded(Path(hydra.sweep.dir) / OUTCOMES / f"{hydra.job.num}.json"):
        if not composed.get("tune"):
            with suppress(OSError):
                (path / TRIAL).unlink()  # It is now a run like any other.
        result = _attempt(composed, hydra, path, until)
        outcome.end(result, None if written == _written(path) else time.monotonic() - began)
    # A launcher's worker must return, or the launcher takes it for a crash.
    if Outcomes.current is not None and result.get("interrupted_by", "").startswith("SIG"):
        raise Interrupted(result["interrupted_by"])
    return Standing.read(path, result["status"]) if until else objective(result, hydra)


def _written(run: Path) -> int | None:
    """When the run's result last changed."""
    with suppress(OSError):
        return RunDirectory(run).result.stat().st_mtime_ns
    return None


def _attempt(
    composed: DictConfig, hydra: HydraConf, path: Path, until: float | None
) -> dict[str, Any]:
    """The result of a sweep's job, which says why if it failed."""
    overrides = [word for word in hydra.overrides.task if key_of(word) != "tune"]
    config = None
    if EDITED.search(path.name) and not RunDirectory(path).config.exists():
        log.info("Your code has been edited since a job last ran, so it gets a new folder.")
    try:
        config = resolve_with_open_width(composed, hydra)
        with as_worker(hydra) as stopped:
            return stopped or train(config, path, overrides, in_sweep=True, until=until)
    except Exception as error:
        known = isinstance(error, SeqexpError)
        result = {"status": "failed", "error": str(error) if known else repr(error)}
        _record_refusal(RunDirectory(path), config, result | {"overrides": overrides})
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise  # The other processes may be in the middle of this job.
        if not known:
            log.error("%s", traceback.format_exc().rstrip())
        return result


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

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        # Pydantic would slow down every refusal of a command line.
        from seqexp.config.sweeper import Sweeper

        hydra = config.hydra
        is_grid = "BasicSweeper" in hydra.sweeper._target_
        try:
            _refuse_misplaced_folder(hydra, "sweep", "run")
            if config.get("tune") and not is_grid:
                raise SeqexpError("tune searches a grid. Leave out either it or hydra/sweeper.")
        except SeqexpError as error:
            log.error("%s", error)
            raise SystemExit(FAILED) from error
        if is_grid:
            Sweeper.install(config)
        words = list(hydra.overrides.task)
        overrides = zip(words, OverridesParser.create().parse_overrides(words), strict=True)
        fixed = [key_of(word) for word, override in overrides if not override.is_sweep_override()]
        with read_write(hydra.overrides):
            hydra.overrides.hydra.append(tell_jobs("fixed", json.dumps(fixed)))
        folder = Path(hydra.sweep.dir)
        Outcomes.current = Outcomes(folder, fixed)
        _keep_first_command(folder)
        if under_joblib(hydra):
            relay_signals(folder)
