"""The variable that makes cuBLAS deterministic, which has to be set before CUDA is used."""

import os
import sys

VARIABLE, WORKSPACE = "CUBLAS_WORKSPACE_CONFIG", ":4096:8"


def choose_workspace() -> None:
    """Set the variable, unless that would change a workspace that is in use.

    Before 2.10, PyTorch reads it once, at the first product, and deterministic mode needs it.
    Later versions only size their workspace by it, and that must not change once it is in use.
    """
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized() and torch.__version__ >= "2.10"):
        os.environ.setdefault(VARIABLE, WORKSPACE)
