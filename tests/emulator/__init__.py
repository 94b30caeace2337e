"""Importing this before torch gives PyTorch's CPU build `cuda:0` and `cuda:1`, in host memory.

    python -m pytest -p tests.emulator -m gpu
    python -m tests.emulator seqexp dataset=ptb trainer.device=cuda

docs/performance.md says what is emulated, and what only a card can show.
"""

from tests.emulator import library  # noqa: F401

# isort: split
from tests.emulator import operators, runtime

operators.register()
runtime.patch()
