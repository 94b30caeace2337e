"""What a run tells its user and its loggers while it trains."""

import logging
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from seqexp.errors import SeqexpError
from seqexp.loggers.logger import Logger
from seqexp.metrics.definitions import show
from seqexp.models.aux_losses import AUX_LOSS
from seqexp.runs.directory import LABELS, RunDirectory
from seqexp.training.progress import Progress, Totals

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


class Journal:
    """Writes `metrics.jsonl`, log lines, and a progress bar where stderr is a terminal.

    Only the leading process has a `directory`. The others count the lines and write nothing.
    """

    def __init__(
        self,
        directory: RunDirectory | None,
        epochs: int,
        logger: Callable[[Path, int], Logger] | None,
    ) -> None:
        self._directory = directory
        self.epochs = epochs
        self._make_logger = logger
        self._logger: Logger | None = None
        self._bar = tqdm(disable=True)
        self._last_line = time.monotonic()

    def begin(self, progress: Progress, config: Mapping[str, Any]) -> None:
        if self._directory is None:
            return
        if not progress.steps:  # What was here before may have been another experiment.
            self._directory.trackers.unlink(missing_ok=True)
        if self._make_logger is not None:
            self._logger = self._make_logger(self._directory.path, progress.steps)
        progress.lines = self._directory.keep_metrics(progress.lines, progress.steps)
        if self._logger is not None:
            self._logger.on_run_start(config)

    def close(self) -> None:
        self._bar.close()

    def end(self, result: Mapping[str, Any]) -> None:
        if self._logger is not None:
            with closing(self._logger):
                self._logger.on_run_end(result)

    def show_epoch(self, progress: Progress, steps: int) -> None:
        self._bar.close()
        self._bar = tqdm(
            desc=f"epoch {progress.epoch + 1}/{self.epochs}",
            total=steps,
            initial=progress.position,
            unit="step",
            leave=False,
            dynamic_ncols=True,
            disable=self._directory is None or not sys.stderr.isatty(),
        )

    def step(self) -> None:
        self._bar.update()

    def training(self, progress: Progress, lr: float) -> None:
        """Record the mean loss and gradient norm since the last record, if there were targets."""
        if not progress.targets:
            return
        loss = progress.loss / progress.targets
        values = {"loss": loss, "targets": progress.targets, "lr": lr}
        figures = show("loss", loss)
        if progress.updates:
            values["grad_norm"] = progress.norms / progress.updates
            figures += f", gradient norm {values['grad_norm']:.3g}"
        if progress.skipped_steps:
            values["skipped_steps"] = progress.skipped_steps
        if AUX_LOSS in progress.logged:  # So it and the loss add up to what is minimised.
            values[AUX_LOSS] = progress.logged.pop(AUX_LOSS)[0] / progress.targets
            figures += f", auxiliary loss {values[AUX_LOSS]:.3g}"
        self._record(progress, "train", values, progress.logged)
        progress.logged = {}
        progress.loss = progress.norms = 0.0
        progress.targets = progress.updates = 0
        self._bar.set_postfix_str(f"loss {show('loss', loss)}", refresh=False)
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            # Beside a bar, such lines go to the log file alone.
            quiet = {"file_only": not self._bar.disable}
            log.info("step %d: train loss %s", progress.steps, figures, extra=quiet)

    def validation(
        self,
        progress: Progress,
        valid: Mapping[str, Any],
        verdict: str | None,
        examples: Sequence[str],
        logged: Totals,
    ) -> None:
        self._bar.close()
        self._record(progress, "valid", valid, logged)
        figures = [f"{k} {show(k, v)}" for k, v in valid.items() if k not in ("targets", *LABELS)]
        figures += [f"{name} {show(name, mean)}" for name, mean in _means(logged).items()]
        if "reset_every" in valid:
            figures.append(f"with the state reset every {valid['reset_every']:,} tokens")
        log.info(
            "epoch %d/%d, step %d, %.0f s: valid %s%s",
            progress.epoch + (progress.position > 0),
            self.epochs,
            progress.steps,
            progress.seconds,
            ", ".join(figures),
            f" ({verdict})" if verdict else "",
        )
        for example in examples:
            log.info("    %s", example)
        self._last_line = time.monotonic()

    def _record(
        self, progress: Progress, split: str, values: Mapping[str, Any], logged: Totals
    ) -> None:
        progress.lines += 1
        line = {
            "split": split,
            "step": progress.steps,
            "epoch": progress.epoch + (progress.position > 0),
            "tokens": progress.tokens,
            "seconds": round(progress.seconds, 3),
            **values,
        }
        taken = ", ".join(sorted(logged.keys() & line.keys()))
        if taken:
            raise SeqexpError(f"A {split} line has {taken} already. Give log_value another name.")
        means = _means(logged)
        if self._directory is not None:
            self._directory.append_metrics(line | means)
        if self._logger is not None:
            self._logger.log(split, progress.steps, {**values, **means})


def _means(logged: Totals) -> dict[str, float]:
    return {name: total / count for name, (total, count) in sorted(logged.items()) if count}
