"""MLflow."""

import io
import logging
import os
import posixpath
import re
import time
import zlib
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from seqexp.errors import SeqexpError
from seqexp.loggers.tracker import PASSWORD, Tracker, masked
from seqexp.runs.resume import flatten

log = logging.getLogger(__name__)

_LONGEST_KEY, _LONGEST_VALUE = 250, 6000
_STATES = {
    "finished": "FINISHED",
    "paused": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}


class MLflow(Tracker):
    name = "mlflow"

    def __init__(
        self,
        folder: Path,
        step: int,
        tracking_uri: str | None = None,
        experiment: str | None = None,
        run_name: str | None = None,
        group: str | None = None,
        tags: dict[str, str] | None = None,
    ) -> None:
        self._uri = tracking_uri
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._run_name, self._group, self._tags = run_name, group, tags or {}
        super().__init__(folder)

    @classmethod
    def check_setup(cls, settings: Mapping[str, Any]) -> None:
        if PASSWORD.search(settings.get("tracking_uri") or ""):
            raise SeqexpError(
                "logger.tracking_uri holds a password, which would be stored with the run's "
                "config. Put the URI in the environment variable MLFLOW_TRACKING_URI instead."
            )
        super().check_setup(settings)

    def _open(self, earlier: Mapping[str, Any]) -> dict[str, Any]:
        from mlflow import MlflowClient

        # Unlike mlflow.start_run, a client has no active run that another job could meet.
        self._client = client = MlflowClient(self._uri)
        named = os.environ.get("MLFLOW_EXPERIMENT_ID") or None
        if self._experiment:
            named = self._experiment_id(self._experiment)
        run = client.get_run(earlier["id"]) if earlier else None
        if run is not None and named in (None, run.info.experiment_id):
            client.update_run(run.info.run_id, "RUNNING", self._run_name)
            if "stopped_by" in run.data.tags:
                client.delete_tag(run.info.run_id, "stopped_by")
        else:
            experiment = named or self._experiment_id("seqexp")
            run = client.create_run(experiment, run_name=self._run_name or self.folder.name)
        self._id, self._stored = run.info.run_id, run.data
        log.info("The MLflow record is %s, in %s", self._id, masked(client.tracking_uri))
        return {"id": self._id}

    def _experiment_id(self, name: str) -> str:
        from mlflow import MlflowException

        if self._client.get_experiment_by_name(name) is None:
            try:
                self._client.create_experiment(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another job came first.
                    raise
        experiment: Any = self._client.get_experiment_by_name(name)
        return str(experiment.experiment_id)

    def _send_config(self, config: dict[str, Any]) -> None:
        from mlflow.entities import Param, RunTag

        params, tags = [], {}
        for name, setting in flatten(config).items():
            key, value = _key(name), str(setting)[:_LONGEST_VALUE]
            if key not in self._stored.params:
                params.append(Param(key, value))
            elif self._stored.params[key] != value or f"resumed.{key}" in self._stored.tags:
                # A parameter cannot be changed, so the value that a resume gave it becomes a tag.
                tags[f"resumed.{key}"] = value
        if group := self._group or self.sweep_name():
            tags["group"] = group
        tags |= {"folder": masked(self.folder), **self._tags}
        run_tags = [RunTag(_key(key), value[:_LONGEST_VALUE]) for key, value in tags.items()]
        self._client.log_batch(self._id, params=params, tags=run_tags, synchronous=True)

    def _send_metrics(self, step: int, metrics: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        batch = [Metric(_key(name), value, now, step) for name, value in metrics.items()]
        self._client.log_batch(self._id, batch, synchronous=True)

    def _end(self, status: str, cause: str | None) -> None:
        if cause:
            self._client.set_tag(self._id, "stopped_by", cause[:_LONGEST_VALUE], synchronous=True)
        # It prints a server's URI, with any password.
        with redirect_stdout(io.StringIO()):
            self._client.set_terminated(self._id, _STATES[status])


def _key(name: str) -> str:
    """A name that MLflow accepts: a normalised path of few kinds of character."""
    name = name.replace("@", "_at_")
    is_path = posixpath.normpath(name) == name and not name.startswith(("/", "."))
    if is_path and re.fullmatch(r"[/\w.\- ]+", name) and len(name) <= _LONGEST_KEY:
        return name
    # The checksum keeps apart names that differ only in what is replaced.
    parts = (re.sub(r"[^\w\- ]", "_", part) or "_" for part in name.split("/"))
    checksum = f"-{zlib.crc32(name.encode(errors='backslashreplace')):08x}"
    return "/".join(parts)[: _LONGEST_KEY - len(checksum)] + checksum
