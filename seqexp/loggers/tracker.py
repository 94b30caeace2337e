"""What experiment trackers share: one record for a run, and failures that do not stop it."""

import logging
import re
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from seqexp.errors import SeqexpError
from seqexp.loggers.logger import Logger, final_metrics, require_package, scalars
from seqexp.runs.directory import RunDirectory, plain

log = logging.getLogger(__name__)

PASSWORD = re.compile(r"(?<=://)[^/\s:]*:[^/\s]*(?=@)|(?<=[?&;])(?:password|pwd|token)=[^&;\s]+")
_SHORTEST_PAUSE = 60


class Tracker(Logger):
    """Keeps one record of a run, however often it is resumed.

    `trackers.json` has an entry for each tracker: what finds the record again, and the position of
    the last line that was `sent`.
    """

    name: ClassVar[str]

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._directory = RunDirectory(self.folder)
        self._paused_until = 0.0
        self._entry: dict[str, Any] = {}
        earlier = self._directory.salvage_json(self._directory.trackers).get(self.name, {})
        if earlier:
            with self._survive("cannot continue the run's record, and tries a new one"):
                self._connect(earlier)
        if self._entry:
            return
        try:
            self._connect({})
        except Exception as error:
            cause = f"logger={self.name} cannot open its record: {masked(error).rstrip('.')}"
            # Only a tracker that has never worked for this run is taken for a wrong setting.
            if not earlier:
                raise SeqexpError(f"{cause}. Fix that, or train with logger=null.") from None
            log.warning("%s. Training goes on without it.", cause)

    @abstractmethod
    def _open(self, earlier: Mapping[str, Any]) -> dict[str, Any]:
        """Continue the record that an earlier entry names, or make one if the entry is empty.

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

    def on_run_start(self, config: Mapping[str, Any]) -> None:
        if self._entry:
            with self._survive("did not get the config"):
                self._save()
                self._send_config(_parameters({k: v for k, v in config.items() if k != "logger"}))

    def log(self, split: str, step: int, values: Mapping[str, Any]) -> None:
        if not self._entry or time.monotonic() < self._paused_until:
            return
        # A killed run repeats the steps since its checkpoint, and no tracker can take a step back.
        position = [step, int(split == "valid")]
        if position > self._entry.get("sent", [0, 0]):
            with self._survive("gets no metrics for a minute or more"):
                self._send_metrics(step, scalars(values, f"{split}/"))
                self._entry["sent"] = position
                self._save()

    def on_run_end(self, result: Mapping[str, Any]) -> None:
        if not self._entry:
            return
        cause = result.get("error") or result.get("interrupted_by")
        with self._survive("did not get the result"):
            if result["status"] == "finished":
                self._send_metrics(result["steps"], final_metrics(result))
            self._end(result["status"], masked(cause) if cause else None)

    def _connect(self, earlier: Mapping[str, Any]) -> None:
        self._entry = self._open(earlier)
        self._paused_until = 0.0
        if self._entry and self._entry["id"] == earlier.get("id"):
            self._entry["sent"] = earlier.get("sent", [0, 0])

    def _save(self) -> None:
        path = self._directory.trackers
        entries = self._directory.salvage_json(path) | {self.name: self._entry}
        self._directory.write_json(path, entries)

    @contextmanager
    def _survive(self, consequence: str) -> Iterator[None]:
        """Turn a client's error into a warning, and pause the metrics."""
        began = time.monotonic()
        try:
            yield
        except Exception as error:
            # A client may retry for minutes by itself. That gets at most a tenth of the time.
            now = time.monotonic()
            self._paused_until = now + max(_SHORTEST_PAUSE, 9 * (now - began))
            cause = masked(error).rstrip(".")
            log.warning("logger=%s %s: %s. Training goes on.", self.name, consequence, cause)

    def sweep_name(self) -> str | None:
        """The name of the sweep's folder, if the run is in one."""
        return next((p.name for p in self.folder.parents if (p / "multirun.yaml").is_file()), None)


def masked(text: object) -> str:
    """The text without the passwords of any URIs in it."""
    return PASSWORD.sub("***", plain(str(text)))


def _parameters(value: Any) -> Any:
    """The config without its passwords and suggestions."""
    if isinstance(value, Mapping):
        return {key: _parameters(item) for key, item in value.items() if key != "suggests"}
    if isinstance(value, list):
        return list(map(_parameters, value))
    return masked(value) if isinstance(value, str) else value
