"""Experiment trackers, which keep one record of a run however often it is resumed."""

import io
import logging
import os
import posixpath
import re
import time
import uuid
import zlib
from abc import abstractmethod
from collections import deque
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

from seqexp.errors import SeqexpError
from seqexp.loggers.logger import Logger, final_metrics, require_package, scalars
from seqexp.runs.directory import RunDirectory, plain
from seqexp.runs.resume import flatten

log = logging.getLogger(__name__)

_SECONDS_BEFORE_RETRY = 60
_PASSWORD = re.compile(r"(?<=://)[^/\s:]*:[^/\s]*(?=@)|(?<=[?&;])(?:password|pwd|token)=[^&;\s]+")
_POSITION = ("split", "step", "epoch", "tokens", "seconds")
"""The entries of a line of `metrics.jsonl` that are not metrics."""


def _masked(text: object) -> str:
    """The text without the passwords of any URIs in it."""
    return _PASSWORD.sub("***", plain(str(text)))


def _parameters(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _parameters(item) for key, item in value.items() if key != "suggests"}
    if isinstance(value, list):
        return list(map(_parameters, value))
    return _masked(value) if isinstance(value, str) else value


def _sweep_name(folder: Path) -> str | None:
    return next((p.name for p in folder.parents if (p / "multirun.yaml").is_file()), None)


class Tracker(Logger):
    """Sends each line once and in order, and holds lines back while the tracker is unreachable.

    `trackers.json` has an entry for each tracker: the record's `id`, the run's `folder`, the
    position of the last line that was `sent`, and the `status` with which the record was ended.
    """

    name: ClassVar[str]
    buffer_seconds: ClassVar[float] = 0
    """How long a kill may still lose a line that the library took. Only then is it `sent`."""

    def __init__(self, folder: Path) -> None:
        self._directory = RunDirectory(folder.resolve())
        self._lines: deque[tuple[list[int], dict[str, float]]] = deque()
        self._buffered: deque[tuple[float, list[int]]] = deque()
        self._config: dict[str, Any] | None = None
        self._retry_at = 0.0
        earlier = self._earlier_entry()
        try:
            record = self._open(earlier)
        except Exception as error:
            raise SeqexpError(
                f"logger={self.name} cannot open its record: {_masked(error).rstrip('.')}. Fix "
                "that, or train with logger=null."
            ) from None  # The cause may show a password.
        sent = earlier.get("sent") if record.get("id") == earlier.get("id") else None
        self._entry: dict[str, Any] = record | {
            "folder": str(self._directory.path),
            "sent": sent or [0, 0],
        }

    @abstractmethod
    def _open(self, earlier: Mapping[str, Any]) -> dict[str, Any]:
        """Continue the record that an earlier entry names, or else make one.

        Returns its `id` and whatever else finds it again, or nothing if no record is kept.
        """

    @abstractmethod
    def _send_config(self, config: dict[str, Any]) -> None: ...

    @abstractmethod
    def _send_metrics(self, step: int, metrics: dict[str, float]) -> None: ...

    @abstractmethod
    def _end(self, status: str, cause: str | None) -> None: ...

    @classmethod
    def check_setup(cls, settings: Mapping[str, Any]) -> None:
        require_package(cls.name)

    @classmethod
    def lacks_finished_run(cls, folder: Path) -> bool:
        directory = RunDirectory(folder)
        entry = cls._entry_in(directory)
        steps = directory.read_json(directory.result).get("steps")
        return (entry.get("status"), entry.get("steps")) != ("finished", steps)

    @classmethod
    def _entry_in(cls, directory: RunDirectory) -> dict[str, Any]:
        return dict(directory.salvage_json(directory.trackers).get(cls.name, {}))

    def _earlier_entry(self) -> dict[str, Any]:
        """A moved run keeps its record. A copy leaves it to the original."""
        entry = self._entry_in(self._directory)
        original = RunDirectory(Path(entry.get("folder", self._directory.path)))
        with suppress(OSError, SeqexpError):
            theirs = original.read_json(original.trackers).get(self.name, {})
            if theirs.get("id") == entry.get("id") and not original.path.samefile(
                self._directory.path
            ):
                log.info("This is a copy of %s, so it gets a record of its own.", original.path)
                return {}
        return entry

    def on_run_start(self, config: Mapping[str, Any]) -> None:
        self._config = _parameters({key: config[key] for key in config if key != "logger"})
        for line in self._directory.read_lines(self._directory.metrics):
            values = {name: line[name] for name in line if name not in _POSITION}
            self._queue(line["split"], line["step"], values)
        self._deliver()

    def log(self, split: str, step: int, values: Mapping[str, Any]) -> None:
        self._queue(split, step, values)
        if time.monotonic() >= self._retry_at:
            self._deliver()

    def on_run_end(self, result: Mapping[str, Any]) -> None:
        if metrics := final_metrics(result):
            self._lines.append(([result["steps"], 2], metrics))
        self._deliver(result)

    def _queue(self, split: str, step: int, values: Mapping[str, Any]) -> None:
        # A killed run repeats the steps since its checkpoint, and no tracker can take a step back.
        if (position := [step, int(split == "valid")]) > self._entry["sent"]:
            self._lines.append((position, scalars(values, f"{split}/")))

    def _deliver(self, result: Mapping[str, Any] | None = None) -> None:
        began = time.monotonic()
        try:
            if self._config is not None:
                self._send_config(self._config)
                self._config = None
            while self._lines:
                position, metrics = self._lines[0]
                self._send_metrics(position[0], metrics)
                self._buffered.append((time.monotonic(), self._lines.popleft()[0]))
            if result is not None:
                cause = result.get("error") or result.get("interrupted_by")
                self._end(result["status"], cause and _masked(cause))
                self._entry |= {"status": result["status"], "steps": result.get("steps")}
        except Exception as error:
            # A client may retry for minutes by itself. That gets at most a tenth of the time.
            wait = max(_SECONDS_BEFORE_RETRY, 9 * (time.monotonic() - began))
            self._retry_at = time.monotonic() + wait
            then = (
                "Training goes on, and the metrics are sent later."
                if result is None
                else f"To complete the record: python -m seqexp resume={self._directory.path}"
            )
            log.warning("logger=%s failed: %s. %s", self.name, _masked(error).rstrip("."), then)
        finally:
            self._save(ended=result is not None)

    def _save(self, ended: bool) -> None:
        directory, safe = self._directory, time.monotonic() - self.buffer_seconds
        while self._buffered and (ended or self._buffered[0][0] <= safe):
            self._entry["sent"] = max(self._entry["sent"], self._buffered.popleft()[1])
        if "id" in self._entry:
            entries = directory.salvage_json(directory.trackers) | {self.name: self._entry}
            directory.write_json(directory.trackers, entries)


class Wandb(Tracker):
    name = "wandb"
    buffer_seconds = 30  # It writes its file every 15 s.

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
        self._place = {"project": project, "entity": entity}
        self._run_name, self._group, self._tags, self._mode = run_name, group, tags, mode
        self._run: Any = None
        super().__init__(folder)

    def _open(self, earlier: Mapping[str, Any]) -> dict[str, Any]:
        import wandb

        folder, theirs = self._directory.path, wandb.setup().settings
        place = {key: value or getattr(theirs, key) for key, value in self._place.items()}
        if any(value and (earlier.get(key) or value) != value for key, value in place.items()):
            earlier = {}
        # The console shows examples from the data. Without a timeout, an outage blocks the exit.
        usual = {"console": "off", "finish_timeout": 120}
        settings = {key: usual[key] for key in usual if f"WANDB_{key.upper()}" not in os.environ}
        start = partial(
            wandb.init,
            id=earlier.get("id") or uuid.uuid4().hex[:12],
            project=place["project"] or earlier.get("project") or "seqexp",
            entity=place["entity"] or earlier.get("entity"),
            name=self._run_name or theirs.run_name or folder.name,
            group=self._group or theirs.run_group or _sweep_name(folder),
            tags=self._tags,
            mode=self._mode,
            dir=os.environ.get("WANDB_DIR") or folder,
            # Offline, each start writes a file, and this makes `wandb sync` append it.
            resume="allow",
            reinit="create_new",
            settings={"symlink": False, **settings},
        )
        try:
            self._run = start()
        finally:
            # A run that holds links needs --trust to resume. This one is made despite the setting.
            for link in folder.glob("wandb/*/logs/debug-core.log"):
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
        if rest := {name: metrics[name] for name in metrics if name not in charted}:
            self._run.summary.update(rest)

    def _end(self, status: str, cause: str | None) -> None:
        self._run.summary.update({"status": status, "stopped_by": cause})
        # 255 is the code that wandb itself reports after Ctrl-C.
        self._run.finish({"finished": 0, "failed": 1, "interrupted": 255}[status])

    def close(self) -> None:
        """A record that could not be ended must not stay open into the process's next job."""
        with suppress(Exception):
            self._run.finish(1)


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
        self._uri, self._experiment = tracking_uri, experiment
        self._run_name, self._group, self._tags = run_name, group, tags or {}
        super().__init__(folder)

    @classmethod
    def check_setup(cls, settings: Mapping[str, Any]) -> None:
        if _PASSWORD.search(settings.get("tracking_uri") or ""):
            raise SeqexpError(
                "logger.tracking_uri holds a password, which would be stored with the run's "
                "config. Put the URI in the environment variable MLFLOW_TRACKING_URI instead."
            )
        super().check_setup(settings)

    def _open(self, earlier: Mapping[str, Any]) -> dict[str, Any]:
        from mlflow import MlflowClient

        # Unlike mlflow.start_run, a client has no active run that another job could meet.
        self._client = client = MlflowClient(self._uri)
        folder, named = self._directory.path, self._named_experiment()
        run = self._stored_run(earlier["id"]) if "id" in earlier else None
        if run is not None and named in (None, run.info.experiment_id):
            client.update_run(run.info.run_id, "RUNNING", self._run_name)
            if "stopped_by" in run.data.tags:
                client.delete_tag(run.info.run_id, "stopped_by")
        else:
            if earlier:
                log.warning("The run's earlier MLflow record is not here, so it gets a new one.")
            experiment = named or self._experiment_id("seqexp")
            run = client.create_run(experiment, run_name=self._run_name or folder.name)
        self._id, self._stored = run.info.run_id, run.data
        log.info("The MLflow record is %s, in %s", self._id, _masked(client.tracking_uri))
        return {"id": self._id}

    def _named_experiment(self) -> str | None:
        if name := self._experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME"):
            return self._experiment_id(name)
        return os.environ.get("MLFLOW_EXPERIMENT_ID") or None

    def _experiment_id(self, name: str) -> str:
        from mlflow import MlflowException

        if self._client.get_experiment_by_name(name) is None:
            try:
                return str(self._client.create_experiment(name))
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another job came first.
                    raise
        experiment: Any = self._client.get_experiment_by_name(name)
        return str(experiment.experiment_id)

    def _stored_run(self, run_id: str) -> Any:
        from mlflow import MlflowException

        try:
            run = self._client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run.info.lifecycle_stage == "active" else None

    def _send_config(self, config: dict[str, Any]) -> None:
        from mlflow.entities import Param, RunTag

        folder, stored = self._directory.path, self._stored
        given = {_mlflow_key(k): str(v)[:_MLFLOW_VALUE] for k, v in flatten(config).items()}
        # A parameter cannot be changed, so the value that a resume gave it becomes a tag.
        tags = {
            f"resumed.{key}": value
            for key, value in given.items()
            if stored.params.get(key, value) != value or f"resumed.{key}" in stored.tags
        }
        if group := self._group or _sweep_name(folder):
            tags["group"] = group
        tags |= {"folder": _masked(folder), **self._tags}
        self._client.log_batch(
            self._id,
            params=[Param(key, given[key]) for key in given if key not in stored.params],
            tags=[RunTag(_mlflow_key(key), value[:_MLFLOW_VALUE]) for key, value in tags.items()],
            synchronous=True,
        )

    def _send_metrics(self, step: int, metrics: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        batch = [Metric(_mlflow_key(name), value, now, step) for name, value in metrics.items()]
        self._client.log_batch(self._id, batch, synchronous=True)

    def _end(self, status: str, cause: str | None) -> None:
        if cause:
            self._client.set_tag(self._id, "stopped_by", cause[:_MLFLOW_VALUE], synchronous=True)
        states = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
        # It prints a server's URI, with any password.
        with redirect_stdout(io.StringIO()):
            self._client.set_terminated(self._id, states[status])


_MLFLOW_KEY, _MLFLOW_VALUE = 250, 6000
"""The most characters that MLflow stores."""


def _mlflow_key(name: str) -> str:
    """A name that MLflow accepts: a normalised path of few kinds of character."""
    name = name.replace("@", "_at_")
    is_path = posixpath.normpath(name) == name and not name.startswith(("/", "."))
    if is_path and re.fullmatch(r"[/\w.\- ]+", name) and len(name) <= _MLFLOW_KEY:
        return name
    # The checksum keeps apart names that differ only in what is replaced.
    parts = (re.sub(r"[^\w\- ]", "_", part) or "_" for part in name.split("/"))
    checksum = f"-{zlib.crc32(name.encode(errors='backslashreplace')):08x}"
    return "/".join(parts)[: _MLFLOW_KEY - len(checksum)] + checksum
