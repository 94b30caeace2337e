"""Running compiled code on PyTorch's own threads.

They spin for a while after each operation, so a second pool such as numba's would fight them for
the cores. It would also be one more that a forked process finds broken.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch

THREAD_WORK = 1 << 19
"""The fewest multiplications that are worth waking a thread for."""

_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def run_on_threads(address: int, argument: int, count: int) -> None:
    """Call the C function at `address`, which takes a pointer, on `count` or more threads at once.

    OpenMP may grant fewer, so each call must take tasks from a shared counter until none is left.
    """
    function = _FUNCTION(address)
    if count <= 1:
        function(argument)
    elif parallel := _openmp():
        # A smaller team than PyTorch's would end the other threads, only for it to start them anew.
        parallel(address, argument, torch.get_num_threads(), 0)
    else:
        with ThreadPoolExecutor(count - 1) as pool:
            for _ in range(count - 1):
                pool.submit(function, argument)
            function(argument)


def share_out(function: Callable[[np.ndarray], None], tasks: np.ndarray, work: int) -> None:
    """Call a function that releases the GIL on shares of the tasks, which come largest first.

    `work` is about how many multiplications they take in all.
    """
    count = max(1, min(torch.get_num_threads(), len(tasks), work // THREAD_WORK))
    if count == 1:
        return function(tasks)
    # An empty share compiles a kernel, for which the other threads may have too small a stack.
    function(tasks[:0])
    shares = iter([tasks[first::count].copy() for first in range(count)])
    errors = []

    def take(_: object) -> None:
        try:
            for share in shares:
                function(share)
        except BaseException as error:  # ctypes would only print it.
            errors.append(error)

    callback = _FUNCTION(take)
    run_on_threads(ctypes.cast(callback, ctypes.c_void_p).value or 0, 0, count)
    if errors:
        raise errors[0]


@cache
def _openmp() -> Any:
    """What opens a parallel region in the OpenMP that PyTorch is linked to, if it can be found."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    parallel.restype = None
    return parallel
