import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from seqexp.models.kernels.scan import scan
from tests import harness

SHAPES = [(3, 17, 130), (1, 1, 1)]


def compare_with_a_float64_loop(function, shape, device="cpu"):
    random = torch.Generator().manual_seed(0)
    gate, value, weights = torch.rand(3, *shape, generator=random, dtype=torch.float64)
    exact = [t.clone().requires_grad_() for t in (gate, value - 0.5, weights[:, 0] - 0.5)]
    cell, cells = exact[2], []
    for t in range(shape[1]):
        cell = (1 - exact[0][:, t]) * cell + exact[0][:, t] * exact[1][:, t]
        cells.append(cell)
    expected = torch.stack(cells, dim=1)

    inputs = [t.detach().to(device, torch.float32).requires_grad_() for t in exact]
    actual = function(*inputs).cpu().double()
    pairs = zip(
        [actual, *torch.autograd.grad(actual, inputs, weights)],
        [expected, *torch.autograd.grad(expected, exact, weights)],
        strict=True,
    )
    for got, wanted in pairs:
        torch.testing.assert_close(got.cpu().double(), wanted, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_kernel(shape, device):
    compare_with_a_float64_loop(scan, shape, device)


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_the_triton_kernel_in_its_interpreter():
    """The interpreter has to be chosen before Triton is imported, so this needs a process."""
    program = """
from functools import partial
from seqexp.models.kernels import scan
from seqexp.models.kernels import scan_triton
from tests.models.test_scan import SHAPES, compare_with_a_float64_loop
for shape in SHAPES:
    compare_with_a_float64_loop(partial(scan.FusedScan.apply, scan_triton), shape)
"""
    environment = harness.subprocess_environment() | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
