"""PyTorch's global switches, which are put back, since a run shares its process with others."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch

from seqexp.training.options import TrainerOptions
from seqexp.utils import cublas

log = logging.getLogger(__name__)

_BRANCHES = [(b, op) for b in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")]
# Parents come before their children. The public attributes cannot set every node.
_TREE = [("generic", "all"), *_BRANCHES] if hasattr(torch.backends, "fp32_precision") else []


@contextmanager
def switches(options: TrainerOptions, device: torch.device) -> Iterator[None]:
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    with ExitStack() as stack:

        def hold(read: Callable[[], Any], write: Callable[[Any], Any], value: Any) -> None:
            stack.callback(write, read())
            write(value)

        threads = options.threads or torch.get_num_threads()
        hold(torch.get_num_threads, torch.set_num_threads, threads)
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
        tf32 = not options.deterministic if options.tf32 == "auto" else options.tf32
        stack.enter_context(_tf32(allowed=tf32))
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
            cublas.VARIABLE,
            cublas.WORKSPACE,
        )
        return True
    return False


@contextmanager
def _tf32(allowed: bool) -> Iterator[None]:
    """Allow TF32 in CUDA's products, convolutions and recurrences, or forbid it.

    PyTorch's older switches are `allow_tf32` and `set_float32_matmul_precision`. Since 2.9 there is
    also a tree of `fp32_precision` settings, in which "none" inherits. Setting an older switch
    writes to the tree too, and reading one raises if the tree disagrees. The compiler reads both.
    """
    tree = _empty_tree()
    matmul = torch.get_float32_matmul_precision()
    try:
        cudnn = torch.backends.cudnn.allow_tf32
    except RuntimeError:  # It disagrees with the empty tree, so it is on.
        cudnn = True
    try:
        # Unlike set_float32_matmul_precision, this leaves oneDNN alone.
        torch.backends.cuda.matmul.allow_tf32 = allowed
        torch.backends.cudnn.allow_tf32 = allowed
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        torch.backends.cudnn.allow_tf32 = cudnn
        for node, value in tree.items():
            torch._C._set_fp32_precision_setter(*node, value)


def _empty_tree() -> dict[tuple[str, str], str]:
    """Set every node to "none", and return the settings that bring the tree back."""
    in_effect = {node: torch._C._get_fp32_precision_getter(*node) for node in _TREE}
    settings = {}
    for node in _TREE:
        # With its parents emptied, a node shows whether it had a value of its own.
        alone = torch._C._get_fp32_precision_getter(*node)
        settings[node] = alone if alone == in_effect[node] else "none"
        torch._C._set_fp32_precision_setter(*node, "none")
    return settings
