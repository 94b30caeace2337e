"""Jobs that run side by side in joblib's workers: their signals, and their share of the machine."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from hydra.conf import HydraConf
from hydra.core.utils import env_override

from seqexp.config.outcomes import OUTCOMES, Outcomes
from seqexp.training.interruption import SIGNALS, Interrupted
from seqexp.utils.atomic import write_text

_SIGNAL = "signal"


def under_joblib(hydra: HydraConf) -> bool:
    return "joblib" in hydra.launcher._target_


def relay_signals(sweep: Path) -> None:
    """joblib answers an exception by killing its workers, which must first save their runs."""
    file = sweep / OUTCOMES / _SIGNAL

    def relay(number: int, _: object) -> None:
        if number == signal.SIGINT and file.exists():
            raise Interrupted("SIGINT")
        write_text(file, signal.Signals(number).name)

    for number in SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, relay)


@contextmanager
def as_worker(hydra: HydraConf) -> Iterator[dict[str, Any] | None]:
    """Set a worker up for a job. Gives a result if joblib's driver got a signal before it."""
    if not under_joblib(hydra) or Outcomes.current is not None:
        yield None
        return
    folder = Path(hydra.sweep.dir) / OUTCOMES
    with _listening(folder / _SIGNAL), _on_own_gpu(folder), redirect_stderr(_NoTerminal()):
        yield {"status": "interrupted"} if (folder / _SIGNAL).exists() else None


class _NoTerminal(io.TextIOBase):
    """stderr without progress bars, which would overwrite those of the other workers."""

    def __init__(self) -> None:
        self.write = sys.stderr.write  # type: ignore[method-assign]


@contextmanager
def _on_own_gpu(folder: Path) -> Iterator[None]:
    """`trainer.device=auto` takes the GPU that LOCAL_RANK names. joblib divides the cores."""
    import torch

    number, _ = _worker_number(folder.absolute())
    with env_override({"LOCAL_RANK": str(number % max(1, torch.cuda.device_count()))}):
        yield


@cache
def _worker_number(folder: Path) -> tuple[int, BaseFileLock]:
    """The least that no living worker has. The cache keeps its lock until this process ends."""
    for number in count():
        lock = FileLock(folder / f"worker{number}.lock")
        with suppress(Timeout):
            lock.acquire(timeout=0)
            break
    return number, lock


@contextmanager
def _listening(file: Path) -> Iterator[None]:
    """Take the signal that joblib's driver got."""
    done = threading.Event()

    def relay() -> None:
        while not done.wait(0.2):
            # Until the run has begun, the signal would be ignored.
            if file.exists() and signal.getsignal(signal.SIGTERM) is not _ignore:
                os.kill(os.getpid(), signal.Signals[file.read_text()])
                return

    # Between jobs a worker must outlive a signal, or joblib would kill the others at once.
    for number in SIGNALS:
        signal.signal(number, _ignore)
    threading.Thread(target=relay, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _ignore(*_: object) -> None:
    """Unlike SIG_IGN, which a run respects, this gives way to the run's own handler."""
