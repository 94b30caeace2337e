"""Train, then test."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from seqexp.commands.config import settle
from seqexp.commands.console import INTERRUPTED, start_logging
from seqexp.commands.hydra_app import run_app


def main(arguments: list[str]) -> int:
    run_app(job, arguments)
    return 0


def job(composed: DictConfig) -> float:
    """Returns the monitored validation metric, for Hydra's sweepers."""
    start_logging()
    runtime = HydraConfig.get().runtime
    path = Path(runtime.output_dir)
    try:
        result = train(settle(composed, runtime.choices), path)
    finally:
        with suppress(OSError):
            path.rmdir()  # Hydra made it, and it is still empty if the config was refused.
    if result["status"] == "interrupted":
        raise SystemExit(INTERRUPTED)
    return float(result["valid"][result["monitor"]])


def train(config: dict[str, Any], path: Path) -> dict[str, Any]:
    # Importing PyTorch takes seconds, so it waits until Hydra has found the config sound.
    from seqexp.commands.assembly import assemble
    from seqexp.training.run import run

    return run(assemble(config), path)
