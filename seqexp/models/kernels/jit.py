"""Compiling with numba, through a cache on disk that may be shared, full, damaged or read-only."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache, partial, wraps
from pickle import UnpicklingError
from typing import Any

import numba
from numba.core.registry import cpu_target

log = logging.getLogger(__name__)

_CACHE_ERRORS = (OSError, EOFError, UnpicklingError)


def jit(function: Callable[..., Any], depends_on: str = "") -> Callable[..., Any]:
    """`numba.njit`, cached and without the GIL, for a function that Python calls.

    `depends_on` is the source of what it uses from other files, which numba does not watch.
    """
    decorator = partial(numba.njit, nogil=True)
    compiled = cached(decorator, function, depends_on)

    @wraps(compiled, updated=())
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        # The cache is first read and written by a call.
        try:
            return compiled(*arguments)
        except _CACHE_ERRORS:
            compiled = _uncached(decorator, function)
            return compiled(*arguments)

    return call


def cached(decorator: Callable[..., Any], function: Callable[..., Any], *keys: object) -> Any:
    """Apply one of numba's decorators. `keys` are what the code depends on outside its own file."""
    # numba numbers a function's files as they come, so two kinds of CPU that fill one cache at the
    # same time can be handed each other's code. The name is part of the files' names.
    digest = hashlib.sha256(repr((processor(), keys)).encode()).hexdigest()
    function.__qualname__ += f"_{digest[:12]}"
    try:
        return decorator(cache=True)(function)
    except (RuntimeError, *_CACHE_ERRORS):
        return _uncached(decorator, function)


def _uncached(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    compiled = decorator(cache=False)(function)
    _warn_of_no_cache()
    return compiled


def processor() -> tuple[str, str, str]:
    """The target triple, the CPU's name and the features that numba compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()


@cache
def _warn_of_no_cache() -> None:
    log.warning(
        "Compiled CPU kernels cannot be saved or loaded, so every run compiles them again. "
        "To fix it, set NUMBA_CACHE_DIR to an empty folder that you can write to."
    )
