"""Requests to stop that can wait until the step is done and saved."""

import signal
import threading
import time
from datetime import timedelta
from types import FrameType
from typing import Any

# Slurm warns with the signal that the job asks for: USR1 by custom, and USR2 under submitit.
_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")


class Interruption:
    """Within its block, notes signals and the time limit. A second Ctrl-C does not wait."""

    def __init__(self, max_time: timedelta | None) -> None:
        self._deadline = max_time and time.monotonic() + max_time.total_seconds()
        self._handlers: dict[signal.Signals, Any] = {}
        self.signal: signal.Signals | None = None
        self._noted = 0.0

    def __enter__(self) -> "Interruption":
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                if number.name in _NAMES and signal.getsignal(number) is not signal.SIG_IGN:
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, _: FrameType | None) -> None:
        # Under torchrun one Ctrl-C can arrive twice, so only a later one counts as a second.
        if number == self.signal == signal.SIGINT and time.monotonic() > self._noted + 1:
            raise KeyboardInterrupt
        self.signal, self._noted = signal.Signals(number), time.monotonic()

    def requested(self) -> bool:
        return self.signal is not None or bool(self._deadline and time.monotonic() > self._deadline)

    def pass_on(self) -> None:
        """Hand the signal to a launcher's own handler, such as the one that requeues the job."""
        if self.signal not in (None, signal.SIGINT) and callable(self._handlers[self.signal]):
            self._handlers[self.signal](self.signal, None)
