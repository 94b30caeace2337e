"""What the tests of all the kernels share."""

import subprocess
import sys
from importlib.util import find_spec

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from tests import harness

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")


class Operations(TorchDispatchMode):
    """Lists the operations that are not views."""

    def __init__(self):
        super().__init__()
        self.names, self.arguments = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not operation.is_view:
            self.names.append(operation.name())
            self.arguments.append(args)
        return operation(*args, **kwargs or {})


def run_alone(program, **variables):
    environment = harness.subprocess_environment() | variables
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def interpret(name, program):
    """Run a program in which the operator `name` uses its Triton kernels, on the CPU.

    The interpreter has to be chosen before Triton is imported, so this needs a process.
    """
    choose = f"""
from seqexp.models.kernels import {name}, {name}_triton
{name}.kernels_for = lambda *_: {name}_triton
"""
    run_alone(choose + program, TRITON_INTERPRET="1")
