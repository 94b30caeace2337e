"""What a sweep shows of its jobs: a line for each, and each of their warnings once.

Jobs may run in other processes or on other machines, so each leaves its outcome in a file.
"""

import json
import logging
import shutil
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from hydra.conf import HydraConf

from seqexp.config.settings import key_of
from seqexp.errors import SeqexpError, counted
from seqexp.metrics.definitions import show
from seqexp.utils.atomic import write_text
from seqexp.utils.console import leads

log = logging.getLogger(__name__)

OUTCOMES = ".outcomes"


def tell_jobs(name: str, value: object) -> str:
    """An override that reaches a job under any launcher, and stays out of its run's config."""
    return f"++hydra.callbacks.sweep.{name}={value}"


def told(hydra: HydraConf, name: str) -> Any:
    return hydra.callbacks.get("sweep", {}).get(name)


def swept(overrides: Sequence[str], fixed: Collection[str] | None) -> list[str]:
    """A job's overrides, less those of the keys to which the command gave one value."""
    return [word for word in overrides if key_of(word) not in (fixed or ())]


@dataclass
class JobOutcome:
    """`detail` is the validation figure or the error. `notes` are log levels and messages."""

    job: str
    folder: str
    status: str = "running"
    detail: str = ""
    is_trial: bool = False
    notes: list[tuple[int, str]] = field(default_factory=list)

    def end(self, result: Mapping[str, Any], seconds: float | None) -> None:
        """`seconds` is None if the job had nothing left to do. No line has a test figure."""
        self.status = result["status"]
        if self.status == "failed":
            self.detail = result["error"]
        elif self.status == "interrupted":
            self.detail = f"stopped by {result.get('interrupted_by', 'a signal')}"
        else:
            name, steps = result["monitor"], counted(result["steps"], "steps")
            figure = show(name, result["valid"][name])
            took = "done already" if seconds is None else f"{seconds:,.1f} s"
            self.detail = f"valid {name} {figure} after {steps} ({took})"

    @contextmanager
    def recorded(self, file: Path) -> Iterator[None]:
        """Keep a job's log off the terminal, and pass on what its user must see."""

        def save() -> None:
            with suppress(SeqexpError):  # On a full disk, the job's own error says so.
                if leads():
                    write_text(file, json.dumps(asdict(self)))

        def divert(record: logging.LogRecord) -> bool:
            if record.name == log.name or not leads():
                return True
            # Assembly speaks before the run has a log file.
            if record.levelno >= logging.WARNING or record.name.startswith("seqexp.config"):
                self.notes.append((record.levelno, logging.Formatter().format(record)))
                save()
            return False

        consoles = list(logging.getLogger("seqexp").handlers)
        for console in consoles:
            console.addFilter(divert)
        try:
            yield
        finally:
            for console in consoles:
                console.removeFilter(divert)
            save()


class Outcomes:
    """Prints the outcomes as they come, in the process that drives the sweep."""

    current: ClassVar["Outcomes | None"] = None

    def __init__(self, sweep: Path, fixed: list[str]) -> None:
        self.sweep, self.fixed = sweep, fixed
        self.ended: list[JobOutcome] = []
        self._shown: set[Path | str] = set()
        self._count, self._total = 0, 0
        self._lock = threading.RLock()
        self._closed = threading.Event()
        if leads():
            shutil.rmtree(sweep / OUTCOMES, ignore_errors=True)
            threading.Thread(target=self._watch, daemon=True).start()

    def begin(self, title: str, jobs: int) -> None:
        with self._lock:
            self.say(title)
            self._count, self._total = 0, jobs

    def say(self, text: str) -> None:
        self._catch_up()
        log.info("%s", text)

    def add(self, outcome: JobOutcome, progress: str = "") -> None:
        self.ended.append(outcome)
        failure = "failed: " if outcome.status == "failed" else ""
        log.info("%s%s: %s%s", progress, outcome.job, failure, outcome.detail)

    def close(self) -> None:
        self._closed.set()
        self._catch_up()

    def _watch(self) -> None:
        while not self._closed.wait(0.5):
            self._catch_up()

    def _catch_up(self) -> None:
        with self._lock:
            files = set((self.sweep / OUTCOMES).glob("[0-9]*.json")) - self._shown
            for file in sorted(files, key=lambda file: int(file.stem)):
                with suppress(OSError):  # A shared disk may fail to give it, until the next look.
                    self._show(file, JobOutcome(**json.loads(file.read_bytes())))

    def _show(self, file: Path, outcome: JobOutcome) -> None:
        for level, text in outcome.notes:
            if text not in self._shown:
                self._shown.add(text)
                log.log(level, "%s", text)
        if outcome.status != "running":
            self._shown.add(file)
            self._count += 1
            total = f"/{self._total}" if self._total else ""
            self.add(outcome, f"[{self._count:{len(str(self._total))}}{total}] ")
