"""Requests to stop: signals, and the time limit."""

import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from types import FrameType
from typing import Any

# Slurm warns with the signal that the job asks for: USR1 by custom, and USR2 under submitit.
_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
SIGNALS = [number for number in signal.Signals if number.name in _NAMES]


class Interrupted(KeyboardInterrupt):
    """Raised for any of the signals. Like Ctrl-C, it passes through `except Exception`."""


class Interruption:
    """Within its block a signal raises `Interrupted`, unless it is `deferred`.

    An import is finished first, since libraries turn an exception there into errors of their own.
    """

    def __init__(self, max_time: timedelta | None = None) -> None:
        self._deadline = time.monotonic() + max_time.total_seconds() if max_time else math.inf
        self._handlers: dict[signal.Signals, Any] = {}
        self.signal: signal.Signals | None = None
        self._noted = 0.0
        self._deferred = False
        self._imports = 0

    def __enter__(self) -> "Interruption":
        self._imports = len(_imports_around(sys._getframe()))
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                if signal.getsignal(number) is not signal.SIG_IGN:
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Only note a signal, so that a step can be finished and saved. A second Ctrl-C raises."""
        self._deferred = True
        try:
            yield
        finally:
            self._deferred = False

    def _note(self, number: int, frame: FrameType | None) -> None:
        # Under torchrun one signal can arrive twice, so only a later one counts as a second.
        again = self.signal is not None and time.monotonic() > self._noted + 1
        at_once = (self.signal is None or again) and not self._deferred
        insists = again and number == self.signal == signal.SIGINT
        self.signal = signal.Signals(number)
        self._noted = time.monotonic()
        imports = _imports_around(frame)[self._imports :]
        if at_once and imports and not again:
            _raise_after(imports[0], Interrupted(self.signal.name))
        elif at_once or insists:
            raise Interrupted(self.signal.name)

    def requested(self) -> bool:
        return self.signal is not None or time.monotonic() > self._deadline

    def pass_on(self) -> None:
        """Hand the signal to a launcher's own handler, such as the one that requeues the job."""
        if self.signal not in (None, signal.SIGINT):
            handler = self._handlers[self.signal]
            if callable(handler) and not isinstance(getattr(handler, "__self__", 0), Interruption):
                handler(self.signal, None)


def _imports_around(frame: FrameType | None) -> list[FrameType]:
    """The calls of Python's import machinery that the frame is in, the outermost first."""
    frames = [each for each, _ in traceback.walk_stack(frame)]
    return [each for each in reversed(frames) if each.f_code.co_name == "_find_and_load"]


def _raise_after(call: FrameType, error: BaseException) -> None:
    def watch(frame: FrameType, event: str, _: object) -> None:
        if frame is call and event == "return":
            raise error  # Python then removes this function.

    sys.setprofile(watch)
