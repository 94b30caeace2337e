"""Which kernels run on a device, and whether Triton can.

An operator `name` has the modules `name_triton`, `name_numba` and `name_plain`. Each
has `forward` and `backward`, which fill the last of their arguments. The plain module also has the
`comparison` that the Triton one must pass. A kernel that only a CPU has is used where
`cpu_kernels_accept` says so, and its caller has the PyTorch code for the rest.

Operators are declared with `torch.library.define`, because the first call of a `custom_op` imports
the compiler, which takes seconds.
"""

import logging
import os
import shutil
from collections.abc import Hashable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from subprocess import CalledProcessError
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from seqexp.models.kernels.self_check import Comparison, agrees

log = logging.getLogger(__name__)


def kernels_for(name: str, device: torch.device, *settings: Hashable) -> ModuleType:
    """`settings` are those of the operator's `comparison`: what Triton compiles it anew for."""
    if device.type == "cpu":
        return _module(name, "numba")
    has_triton = device.type == "cuda" and triton_works()
    if has_triton and agrees(f"The Triton {name} kernel", _comparison, device, name, *settings):
        return _module(name, "triton")
    return _module(name, "plain")


def _module(name: str, kind: str) -> ModuleType:
    return import_module(f"{__package__}.{name}_{kind}")


def _comparison(device: torch.device, name: str, *settings: Hashable) -> Comparison:
    return _module(name, "plain").comparison(_module(name, "triton"), device, *settings)


def cpu_kernels_accept(*tensors: Tensor) -> bool:
    """Whether these are plain float32 tensors in memory, which nothing traces or transforms."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or forward_ad._current_level >= 0:
        return False
    internals: Any = torch._C
    modes = internals._TorchDispatchModeKey
    return (
        not internals._are_functorch_transforms_active()
        and not any(internals._get_dispatch_mode(key) for key in (modes.FAKE, modes.PROXY))
        and all(
            # A subclass, such as a distributed tensor, may not hold its values in its storage.
            type(tensor) in (Tensor, torch.nn.Parameter)
            and tensor.is_cpu
            and tensor.dtype == torch.float32
            and internals._has_storage(tensor)
            for tensor in tensors
        )
    )


@cache
def triton_works() -> bool:
    """Whether Triton can run a kernel on the current GPU. If not, the first call warns."""
    obstacle = _obstacle()
    if obstacle:
        log.warning(
            "Triton cannot run, because %s. CTC, the QRNN and minGRU fall back to plain PyTorch, "
            "which is much slower: it launches kernels at every time step. To fix it, %s.",
            *obstacle,
        )
    return obstacle is None


def _obstacle() -> tuple[str, str] | None:
    """The cause and the fix."""
    if not find_spec("triton"):
        return "it is not installed", "install the triton package that your PyTorch requires"
    # A trial alone could pass on a cached launcher, and a later kernel then need the compiler.
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        cause = f"it needs a C compiler and there is no {' or '.join(map(repr, compilers))}"
        return cause, "install gcc, or set CC to the path of a C compiler"
    try:
        _trial()
    except torch.OutOfMemoryError:
        raise
    except CalledProcessError as error:
        cause = f"{error.cmd[0]} failed to build its launcher"
        return cause, "install Python's headers (python3-dev) and the C library's (libc6-dev)"
    except Exception as error:
        cause = f"a trial kernel raised {type(error).__name__} ({str(error).strip()})"
        return cause, "check that Triton's version suits your PyTorch, driver and GPU"
    return None


def _trial() -> None:
    tensors = torch.zeros(4, 1, 1, 1, dtype=torch.float32, device="cuda")
    _module("scan", "triton").forward(*tensors)
