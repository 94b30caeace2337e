"""Running compiled code on PyTorch's own threads.

They spin for a while after each operation, so a second pool such as numba's would fight them for
the cores. It would also be one more that a forked process finds broken.
"""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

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
