"""Weights & Biases."""

import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from seqexp.loggers.tracker import Tracker

# The console shows examples from the data. Without a timeout, an outage blocks the exit.
_DEFAULTS = {"console": "off", "finish_timeout": 120}
# 255 is the code that wandb itself reports after Ctrl-C.
_EXIT_CODES = {"finished": 0, "paused": 0, "failed": 1, "interrupted": 255}


class Wandb(Tracker):
    name = "wandb"

    def __init__(
        self,
        folder: Path,
        step: int,
        project: str | None = None,
        entity: str | None = None,
        run_name: str | None = None,
        group: str | None = None,
        tags: list[str] | None = None,
        mode: Literal["online", "offline", "disabled"] | None = None,
    ) -> None:
        self._project, self._entity = project, entity
        self._run_name, self._group, self._tags, self._mode = run_name, group, tags, mode
        super().__init__(folder)

    def _open(self, earlier: Mapping[str, Any]) -> dict[str, Any]:
        import wandb

        environment = wandb.setup().settings
        project = self._project or environment.project or earlier.get("project") or "seqexp"
        entity = self._entity or environment.entity or earlier.get("entity")
        wanted = {"project": project, "entity": entity}
        moved = any(earlier.get(key) and earlier[key] != value for key, value in wanted.items())
        settings = {k: v for k, v in _DEFAULTS.items() if f"WANDB_{k.upper()}" not in os.environ}
        try:
            self._run = wandb.init(
                id=earlier["id"] if earlier and not moved else uuid.uuid4().hex[:12],
                project=project,
                entity=entity,
                name=self._run_name or environment.run_name or self.folder.name,
                group=self._group or environment.run_group or self.sweep_name(),
                tags=self._tags,
                mode=self._mode,
                dir=os.environ.get("WANDB_DIR") or self.folder,
                # Offline, each start writes a file, and this makes `wandb sync` append it.
                resume="allow",
                reinit="create_new",
                settings={"symlink": False, **settings},
            )
        finally:
            # A run that holds links needs --trust to resume. This one is made despite the setting.
            for link in self.folder.glob("wandb/*/logs/debug-core.log"):
                link.unlink()
        if self._run.disabled:
            return {}
        # wandb's own step counts rows. It could not hold both a training and a validation line.
        self._run.define_metric("*", step_metric="step")
        return {"id": self._run.id, "project": self._run.project, "entity": self._run.entity}

    def _send_config(self, config: dict[str, Any]) -> None:
        self._run.config.update(config, allow_val_change=True)
        self._run.summary.update({"status": "running", "stopped_by": None})

    def _send_metrics(self, step: int, metrics: dict[str, float]) -> None:
        charted = {k: v for k, v in metrics.items() if k.startswith(("train/", "valid/", "test"))}
        self._run.log({"step": step, **charted})
        if len(charted) < len(metrics):
            self._run.summary.update({k: v for k, v in metrics.items() if k not in charted})

    def _end(self, status: str, cause: str | None) -> None:
        self._run.summary.update({"status": status, "stopped_by": cause})
        self._run.finish(_EXIT_CODES[status])

    def close(self) -> None:
        """A record that could not be ended must not stay open into the process's next job."""
        with suppress(Exception):
            self._run.finish(_EXIT_CODES["failed"])
