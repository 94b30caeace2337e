"""A kernel that only a GPU can run is compared with its plain definition before its first use.

So a kernel that is wrong on some card, driver or library version costs speed and not results.
"""

import logging
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Function = Callable[..., Sequence[Tensor]]


class Comparison(NamedTuple):
    """Two functions that should give the same outputs, and the same gradients if they have any."""

    kernel: Function
    definition: Function
    """It is given the floating-point inputs in float64."""
    inputs: Sequence[Tensor]
    tolerance: float
    """The largest error that passes, as a share of the largest entry of the same result."""


_verdicts: dict[Hashable, bool] = {}


def agrees(
    name: str, comparison: Callable[..., Comparison], device: torch.device, *settings: Hashable
) -> bool:
    """Whether a kernel passes `comparison(device, *settings)`. If not, the first call warns.

    The verdict is kept for each set of arguments. `torch.compile` takes it as a constant, so
    `comparison` should be a module's function, and the settings plain values such as a dtype.
    """
    key = name, comparison, device, settings
    if key not in _verdicts:
        # A comparison waits for the device, which a graph's capture forbids.
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return False
        # A new thread has none of the caller's autocast, grad mode, dispatch modes or hooks.
        with ThreadPoolExecutor(1) as pool:
            fault = pool.submit(_find_fault, comparison, device, settings).result()
        if fault:
            log.warning(
                "%s is not used on %s, because it %s. Plain PyTorch takes its place, which is "
                "slower. Check that the versions of PyTorch, Triton and the driver suit the GPU.",
                *(name, device, fault),
            )
        _verdicts[key] = fault is None
    return _verdicts[key]


# `torch.compiler.assume_constant_result` sets this, but takes seconds to import the compiler.
vars(agrees)["_dynamo_marked_constant"] = True


def noise(*shapes: Sequence[int], device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    """Normal values of each shape. They are the same at every call, and use no global generator."""
    generator = torch.Generator().manual_seed(0)
    drawn = (torch.randn(shape, generator=generator, device="cpu") for shape in shapes)
    return [values.to(device, dtype) for values in drawn]


def _find_fault(
    comparison: Callable[..., Comparison], device: torch.device, settings: Sequence[Hashable]
) -> str | None:
    index = device.index if device.type == "cuda" else -1
    try:
        # The caller may be autograd's thread for this device, so the backward pass must stay here.
        with torch.cuda.device(index), torch.autograd.set_multithreading_enabled(False):
            kernel, definition, inputs, tolerance = comparison(device, *settings)
            actual = _results(kernel, inputs)
            wide = [x.double() if x.is_floating_point() else x for x in inputs]
            expected = _results(definition, wide)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        return f"raised {type(error).__name__} in a trial ({str(error).strip()})"
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return "gives results of other shapes than its definition"
    for found, true in zip(actual, expected, strict=True):
        difference, largest = (found - true).abs().max(), true.abs().max()
        # The test is written so that a NaN fails it.
        if not difference <= tolerance * largest:
            return f"differs from its definition by {difference:.2g} in values up to {largest:.2g}"
    return None


def _results(function: Function, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs, and then the gradients of their randomly weighted sum, on the host."""
    leaves = [x.detach().clone().requires_grad_(x.is_floating_point()) for x in inputs]
    outputs = list(function(*leaves))
    weights = noise(*(y.shape for y in outputs), device=outputs[0].device, dtype=torch.float32)
    loss = torch.stack([(y * w).sum().double() for y, w in zip(outputs, weights, strict=True)])
    if loss.requires_grad:
        loss.sum().backward()
    gradients = [x.grad for x in leaves if x.grad is not None]
    return [x.detach().cpu().double() for x in (*outputs, *gradients)]
