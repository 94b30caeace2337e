"""A sweep's jobs fail alone, and the sweep ends with its comparison."""

import json
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from hydra.conf import HydraConf
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from seqexp.atomic import write_text
from seqexp.commands.config import first_line, settle
from seqexp.commands.console import FAILED, INTERRUPTED, leads
from seqexp.errors import SeqexpError
from seqexp.training.interruption import Interrupted
from seqexp.training.run_directory import RunDirectory

log = logging.getLogger(__name__)

# Jobs may run in other processes or on other machines, so each leaves its outcome in this folder.
_OUTCOMES = ".outcomes"
_LAUNCHERS = ("submitit", "joblib")


def objective(result: Mapping[str, Any], hydra: HydraConf) -> float:
    """The monitored validation metric, or else the worst value. NaN would end an Optuna sweep."""
    value = result["valid"][result["monitor"]] if result["status"] == "finished" else None
    maximising = "maximize" in str(hydra.sweeper.get("direction"))
    return (-math.inf if maximising else math.inf) if value is None else float(value)


def misplaced_folder(hydra: HydraConf, mode: str, other: str) -> str | None:
    """Hydra ignores the other mode's key, so repeating the command would not resume anything."""
    keys = {override.partition("=")[0] for override in hydra.overrides.hydra}
    if f"hydra.{other}.dir" in keys and f"hydra.{mode}.dir" not in keys:
        return f"This is a {mode}, so name its folder with hydra.{mode}.dir, not hydra.{other}.dir."
    return None


def sweep_job(
    train: Callable[[dict[str, Any], Path, list[str]], dict[str, Any]],
    composed: DictConfig,
    hydra: HydraConf,
) -> float:
    path, overrides, config = Path(hydra.runtime.output_dir), list(hydra.overrides.task), None
    try:
        config = settle(composed, hydra)
        result = train(config, path, overrides)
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


def _record_refusal(
    run: RunDirectory, config: dict[str, Any] | None, result: dict[str, Any]
) -> None:
    """Say why in a directory where the job never started. One that holds a run is left alone."""
    with suppress(SeqexpError), run.claimed():
        if not run.result.exists():
            if config is not None:
                run.write_config(config)
            run.write_json(run.result, result)


class Sweep(Callback):
    """Hydra turns a callback's exception into a warning, and lets only an exit through."""

    folder: ClassVar[Path | None] = None
    """That of the sweep which this process drives."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if misplaced := misplaced_folder(config.hydra, "sweep", "run"):
            log.error("%s", misplaced)
            raise SystemExit(FAILED)
        Sweep.folder = Path(config.hydra.sweep.dir)
        shutil.rmtree(Sweep.folder / _OUTCOMES, ignore_errors=True)


@contextmanager
def concluding() -> Iterator[None]:
    """If the block begins a sweep, end with its report, even if a signal or a job cuts it short."""
    code = 0
    try:
        yield
    except (Exception, Interrupted) as error:
        if Sweep.folder is None or not leads() or isinstance(error, SeqexpError):
            raise
        if isinstance(error, Interrupted):
            code = INTERRUPTED
            log.warning("Stopped by %s.", error)
        elif type(error).__module__.partition(".")[0] in _LAUNCHERS:
            code = FAILED
            log.error("The launcher lost a job. %s", first_line(error))
        else:
            raise
    finally:
        folder, Sweep.folder = Sweep.folder, None
    if folder is not None and leads():
        raise SystemExit(_conclude(folder, code))


def _conclude(folder: Path, code: int) -> int:
    """`code` is the exit code of a sweep that was cut short, and otherwise 0."""
    from seqexp.reporting.report import write_report

    files = sorted((folder / _OUTCOMES).glob("*.json"), key=lambda file: int(file.stem))
    outcomes = [json.loads(file.read_text(encoding="utf-8")) for file in files]
    try:
        print(write_report(folder))
    except SeqexpError as error:
        log.error("%s", error)
        return code or FAILED
    first: dict[str, str] = {}
    for outcome in outcomes:
        twin = first.setdefault(outcome["folder"], outcome["job"])
        if twin != outcome["job"] and outcome["status"] != "failed":
            log.warning(
                "%s and %s share one run: they differ only in keys that a resume may change.",
                outcome["job"],
                twin,
            )
    statuses = [outcome["status"] for outcome in outcomes]
    for outcome in outcomes:
        if outcome["status"] == "failed":
            log.error("%s failed: %s", outcome["job"], outcome["error"])
    if code:
        log.warning("Repeat with hydra.sweep.dir=%s to finish the sweep.", folder)
        return code
    if unfinished := len(statuses) - statuses.count("finished"):
        log.warning(
            "%d of %d jobs did not finish. Repeat with hydra.sweep.dir=%s to run just those.",
            *(unfinished, len(statuses), folder),
        )
    return FAILED if "failed" in statuses else INTERRUPTED if unfinished else 0
