"""Keeps Python's garbage collector from searching the libraries' objects again and again.

That takes a sixth of a short run. Only the command line, which owns its process, does this.
"""

import atexit
import gc

_usual: list[tuple[int, int, int]] = []


def start_importing() -> None:
    _usual.append(gc.get_threshold())
    gc.set_threshold(2_000_000)
    # Frozen objects would not be finalised at exit, which Triton's bindings report as leaks.
    atexit.register(gc.unfreeze)


def end_importing() -> None:
    """Set aside the objects so far, and collect as usual. Only the first call has an effect."""
    if _usual:
        gc.freeze()
        gc.set_threshold(*_usual.pop())
