"""Compiling with numba, through a cache on disk that may be shared, or impossible to write."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
from numba.core.registry import cpu_target

log = logging.getLogger(__name__)


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`@jit` or `@jit(fastmath=...)`: `numba.njit`, cached and without the GIL."""
    if function is None:
        return partial(jit, **options)
    return cached(partial(numba.njit, nogil=True, **options), function)


def cached(decorator: Callable[..., Any], function: Callable[..., Any], *keys: object) -> Any:
    """Apply one of numba's decorators. `keys` are what the code depends on outside its own file."""
    # numba numbers a function's files as they come, so two kinds of CPU that fill one cache at the
    # same time can be handed each other's code. The name is part of the files' names.
    digest = hashlib.sha256(repr((processor(), keys)).encode()).hexdigest()
    function.__qualname__ += f"_{digest[:12]}"
    try:
        return decorator(cache=True)(function)
    except (RuntimeError, OSError):
        uncached = decorator(cache=False)(function)
        _warn_of_no_cache()
        return uncached


def processor() -> tuple[str, str, str]:
    """The target triple, the CPU's name and the features that numba compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()


@cache
def _warn_of_no_cache() -> None:
    log.warning(
        "There is no folder to keep compiled CPU kernels in, so every run compiles them again. "
        "To fix it, set NUMBA_CACHE_DIR to a folder that you can write to."
    )
