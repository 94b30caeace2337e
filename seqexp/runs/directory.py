"""A run's files, other than its checkpoints. Nothing here needs PyTorch."""

import copy
import json
import logging
import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from seqexp.errors import SeqexpError
from seqexp.migrations import FORMAT, KEPT_DEFAULTS, StoredRun, migrate
from seqexp.utils.atomic import replacing, write_text

log = logging.getLogger(__name__)

LABELS = ("joined", "reset_every")
"""The entries among an evaluation's figures that say how it was made."""

FIRST_COMMAND, LAST_COMMAND = "first_multirun.yaml", "multirun.yaml"
"""In a sweep's folder, Hydra's records of its commands."""


class DamagedFile(SeqexpError):
    pass


def plain(item: Any) -> Any:
    """What strict JSON can hold: NumPy values become plain ones, and NaN and infinities None."""
    if type(item) is float:  # Most items are.
        return item if math.isfinite(item) else None
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, str):
        return item.encode(errors="backslashreplace").decode()
    if isinstance(item, Mapping):
        return {key: plain(entry) for key, entry in item.items()}
    if isinstance(item, list | tuple):
        return [plain(entry) for entry in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(plain(value), indent=indent, ensure_ascii=False)


def write_rows(path: Path, columns: Mapping[str, Any]) -> None:
    """Columns of equal length, as JSON Lines."""
    write_text(path, _as_lines(columns))


def write_baseline_rows(path: Path, outputs: Mapping[str, Mapping[str, Any]]) -> None:
    """Each baseline's columns in turn. A row names its baseline under `baseline`."""
    tables = [{"baseline": [name] * len(table["id"]), **table} for name, table in outputs.items()]
    write_text(path, "".join(map(_as_lines, tables)))


def rows_of(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _as_lines(columns: Mapping[str, Any]) -> str:
    return "".join(to_json(row) + "\n" for row in rows_of(columns))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _parse_yaml(text: str) -> Any:
    """Each job of a sweep reads the configs of the others, and YAML is slow to parse."""
    return copy.deepcopy(_parsed_yaml(text))


@lru_cache(maxsize=4096)
def _parsed_yaml(text: str) -> Any:
    """A few lines of nested aliases can stand for billions of keys, so there may be none."""
    if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader)):
        raise ValueError("it has an alias")
    return yaml.safe_load(text)


def _json_lines(path: Path) -> dict[int, Any]:
    """What each complete line holds, by its number. A line that is not JSON gives None."""
    objects: dict[int, Any] = {}
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    for number, line in enumerate(lines, 1):
        if line.strip():
            objects[number] = None
            with suppress(ValueError, RecursionError):
                objects[number] = json.loads(line)
    return objects


class RunDirectory:
    def __init__(self, path: Path, metrics: str = "metrics.jsonl") -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.environment = path / "environment.json"
        self.result = path / "result.json"
        self.metrics = path / metrics
        self.outputs = path / "test_outputs.jsonl"
        self.baseline_outputs = path / "baseline_outputs.jsonl"
        """For each entry of the result's `baselines`, the rows of `outputs` in the same order, with
        its name under `baseline`. A baseline lacks the columns that it cannot give, which may
        include `loss`. A task without a baseline has no such file."""
        self.code = path / "code"
        self.code_record = path / "code.json"
        self.pictures = path / "pictures"
        self.trackers = path / "trackers.json"

    def outputs_of(self, test_set: str) -> Path:
        return self.path / f"test_outputs.{test_set}.jsonl"

    def baseline_outputs_of(self, test_set: str) -> Path:
        return self.path / f"baseline_outputs.{test_set}.jsonl"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the only writer. The system drops the lock when its process dies."""
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout as error:
            raise SeqexpError(
                f"Another process is running in {self.path}. Wait for it, or choose another "
                "hydra.run.dir."
            ) from error
        except OSError as error:
            raise SeqexpError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another hydra.run.dir."
            ) from error
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def logging(self) -> Iterator[None]:
        """Copy seqexp's log into `train.log`."""
        handler = logging.FileHandler(
            self.path / "train.log", encoding="utf-8", errors="backslashreplace"
        )
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logger = logging.getLogger("seqexp")
        level = logger.level
        logger.setLevel(min(logging.INFO, logger.getEffectiveLevel()))
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
            handler.close()

    def write_config(self, config: Mapping[str, Any], kept_defaults: Sequence[str] = ()) -> None:
        content = {"format": FORMAT, **config}
        if kept_defaults:
            content[KEPT_DEFAULTS] = list(kept_defaults)
        text = yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
        write_text(self.config, text)

    def read_config(self) -> dict[str, Any]:
        """As plain YAML, so that no `${...}` in someone else's run is ever resolved."""
        config = self.migrated().config
        return {key: config[key] for key in config if key not in ("format", KEPT_DEFAULTS)}

    def kept_defaults(self) -> list[str]:
        """The config keys in which the run has an earlier release's default."""
        return list(self.migrated().config.get(KEPT_DEFAULTS, ()))

    def is_outdated(self) -> bool:
        """Whether it holds a run of an earlier format."""
        with suppress(DamagedFile):
            return bool(self._load(self.config, _parse_yaml)["format"] < FORMAT)
        return False

    def migrated(self, **files: dict[str, Any]) -> StoredRun:
        """The run's config, and the contents of these other files of it, in today's format."""
        if not self.config.is_file():
            raise SeqexpError(f"{self.path} is not a run directory: it has no config.yaml.")
        run = StoredRun(self._load(self.config, _parse_yaml), **files)
        try:
            migrate(run)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise DamagedFile(
                f"{self.path} has an earlier format, and its files are not as seqexp wrote them "
                f"({error!r}). Restore them."
            ) from error
        return run

    def write_json(self, path: Path, content: Mapping[str, Any]) -> None:
        write_text(path, to_json({**content, "format": FORMAT}, indent=2) + "\n")

    def read_json(self, path: Path) -> dict[str, Any]:
        """The file in today's format, or an empty dict if it does not exist."""
        content = self.read_stored(path)
        part = {self.result: "result", self.environment: "environment"}.get(path)
        if part and content.get("format", FORMAT) < FORMAT and self.config.exists():
            self.migrated(**{part: content})
        return content

    def read_stored(self, path: Path) -> dict[str, Any]:
        """A JSON file in the format in which it was written."""
        return self._load(path, json.loads) if path.exists() else {}

    def append_metrics(self, line: Mapping[str, Any]) -> None:
        try:
            with self.metrics.open("a", encoding="utf-8") as file:
                file.write(to_json(line) + "\n")
        except OSError as error:
            raise SeqexpError(f"Cannot write {self.metrics}: {error.strerror}.") from error

    def keep_metrics(self, lines: int, step: int) -> int:
        """Forget the lines that were written after the checkpoint from which the run goes on.

        Returns how many are left, which is fewer than `lines` if some were damaged.
        """
        objects = list(_json_lines(self.metrics).values())[:lines]
        sound = [x for x in objects if isinstance(x, dict) and isinstance(x.get("step"), int)]
        if len(sound) < len(objects):
            self._set_aside(self.metrics)
        kept = [line for line in sound if line["step"] <= step]
        write_text(self.metrics, "".join(to_json(line) + "\n" for line in kept))
        return len(kept)

    def read_lines(self, path: Path) -> list[dict[str, Any]]:
        """The objects of a JSON Lines file, less a last line that a kill cut short."""
        objects = _json_lines(path)
        for number, item in objects.items():
            if item is None:
                raise DamagedFile(f"{path} is damaged: line {number} is not JSON.")
        return list(objects.values())

    def salvage_json(self, path: Path) -> dict[str, Any]:
        """As `read_json`, for a run that can go on without the file if it is damaged."""
        try:
            return self.read_json(path)
        except DamagedFile:
            self._set_aside(path)
            return {}

    def _set_aside(self, path: Path) -> None:
        copy = path.with_suffix(".damaged")
        with replacing(copy) as scratch:
            shutil.copyfile(path, scratch)
        log.warning("%s is damaged. The run goes on, and keeps it as %s.", path, copy.name)

    def _load(self, path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
        try:
            content = parse(path.read_text(encoding="utf-8-sig"))
            newer = content["format"] > FORMAT
        except (OSError, ValueError, yaml.YAMLError, KeyError, TypeError, RecursionError) as error:
            raise DamagedFile(f"{path} is damaged, or was not written by seqexp.") from error
        if newer:
            raise SeqexpError(f"{path} comes from a later seqexp. Upgrade seqexp.")
        return content
