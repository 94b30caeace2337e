"""PyTorch's global switches, which are put back, since a run shares its process with others."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch

from seqexp.training.options import TrainerOptions
from seqexp.training.tf32 import tf32
from seqexp.utils import cublas

log = logging.getLogger(__name__)


@contextmanager
def switches(options: TrainerOptions, device: torch.device) -> Iterator[None]:
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    with ExitStack() as stack:

        def hold(read: Callable[[], Any], write: Callable[[Any], Any], value: Any) -> None:
            stack.callback(write, read())
            write(value)

        hold(
            torch.get_num_threads, torch.set_num_threads, options.threads or torch.get_num_threads()
        )
        # use_deterministic_algorithms does the same, but takes seconds to import the compiler.
        mode = "error" if options.deterministic else "default"
        hold(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, mode)
        if options.deterministic and _refuses_products(device):
            torch.set_deterministic_debug_mode("warn")
        for owner, name, value in [
            (torch.utils.deterministic, "fill_uninitialized_memory", False),
            (cudnn, "enabled", True),
            (cudnn, "benchmark", False),
            (cudnn, "deterministic", options.deterministic),
        ]:
            hold(partial(getattr, owner, name), partial(setattr, owner, name), value)
        # Since 2.9, PyTorch may prefer cuDNN's attention in half precision on Hopper and Blackwell.
        # That builds a plan for each new shape, and the shapes here change at every step.
        hold(cuda.cudnn_sdp_enabled, cuda.enable_cudnn_sdp, False)
        # TF32 keeps 10 bits, too few for a loss that batching must not move.
        stack.enter_context(tf32(allowed=not options.deterministic))
        yield


@cache
def _refuses_products(device: torch.device) -> bool:
    """Whether deterministic mode raises at a product, which then holds for the whole process."""
    one = torch.ones(1, 1, device=device)
    try:
        torch.mm(one, one)
    except RuntimeError as error:
        if cublas.VARIABLE not in str(error):
            raise
        log.warning(
            "This process first used CUDA without %s=%s, so PyTorch can only warn of kernels whose "
            "results vary, and a run may not repeat exactly. Import seqexp before using CUDA, and "
            "leave that variable to it.",
            *(cublas.VARIABLE, cublas.WORKSPACE),
        )
        return True
    return False
