"""Messages on the terminal, and exit codes."""

import logging
import os
import sys

FAILED = 1
INTERRUPTED = 75
"""EX_TEMPFAIL: the run is saved, and the same command goes on with it."""


class _Console(logging.Handler):
    """Writes to stderr, around any progress bar. stdout is kept for results."""

    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False):
            prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
            # There can be no bar before tqdm is imported, and a refusal should not wait for that.
            write = sys.modules["tqdm"].tqdm.write if "tqdm" in sys.modules else print
            write(prefix + self.format(record), file=sys.stderr)


def leads() -> bool:
    """False in all but the first of the processes that torchrun starts."""
    return os.environ.get("RANK", "0") == "0"


def start_logging() -> None:
    """Send seqexp's log to the terminal. Each process must call this."""
    logger = logging.getLogger("seqexp")
    logger.setLevel(logging.INFO if leads() else logging.ERROR)
    logger.propagate = False
    if not any(isinstance(handler, _Console) for handler in logger.handlers):
        logger.addHandler(_Console())
