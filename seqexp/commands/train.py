"""Train, then test: one run, or a sweep."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from seqexp.commands import sweep
from seqexp.commands.added_keys import as_begun
from seqexp.commands.config import settle
from seqexp.commands.console import FAILED, INTERRUPTED, start_logging
from seqexp.commands.hydra_app import run_app
from seqexp.commands.usage import describe, installed_version
from seqexp.errors import SeqexpError

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(describe(arguments))
    elif "--version" in arguments:
        print(installed_version())
    else:
        with sweep.concluding():
            run_app(job, arguments)
    return 0


def job(composed: DictConfig) -> float:
    """Returns the monitored validation metric, for Hydra's sweepers."""
    start_logging()
    hydra = HydraConfig.get()
    path, overrides = Path(hydra.runtime.output_dir), list(hydra.overrides.task)
    if hydra.mode == RunMode.MULTIRUN:
        return sweep.sweep_job(partial(train, in_sweep=True), composed, hydra)
    try:
        if misplaced := sweep.misplaced_folder(hydra, "run", "sweep"):
            raise SeqexpError(misplaced)
        result = train(settle(composed, hydra), path, overrides)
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
    return sweep.objective(result, hydra)


def train(
    config: dict[str, Any], path: Path, overrides: list[str], in_sweep: bool = False
) -> dict[str, Any]:
    # Importing PyTorch takes seconds, so it waits until Hydra has found the config sound.
    from seqexp.commands.assembly import assemble
    from seqexp.training.run import run

    return run(assemble(as_begun(config, overrides, path, in_sweep), overrides), path)
