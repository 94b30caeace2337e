"""One layer of an LSTM or a GRU, for sequences of any length and for `torch.compile`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from seqexp.models.backbone import full_precision
from seqexp.models.kernels.gru import GRURecurrence

_LONGEST = 65_535
"""The most tokens that cuDNN takes in one call."""

Tensors = list[Tensor]


class Layer(nn.RNNBase):
    """Its state is a list of (B, H) tensors: the last outputs and, in an LSTM, the cells."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size, batch_first=True)  # type: ignore[call-arg, arg-type]

    def run(self, x: Tensor, state: Sequence[Tensor] | None = None) -> tuple[Tensor, Tensors]:
        weights: Any = [self.weight_ih_l0, self.weight_hh_l0, self.bias_ih_l0, self.bias_hh_l0]
        half = _autocast_dtype(x.device.type)
        if half is None or x.is_cpu:
            # Most CPUs have no kernel for half precision.
            x, half = x.to(weights[0].dtype), None
        elif x.dtype == torch.bfloat16:
            # PyTorch gives cuDNN no bf16 before cuDNN 9.13, and would go a token at a time.
            x = x.float()
        if state is None:
            state = [x.new_zeros(len(x), self.hidden_size)] * (2 if self.mode == "LSTM" else 1)
        state = [part.to(x.dtype) for part in state]
        if self._forward_pre_hooks or self._forward_hooks:
            with _precision(x, half):
                return self._as_module(x, state)
        y, *after = _run(x, state, weights, half)
        return y, after

    def _as_module(self, x: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        """Only PyTorch's own call runs hooks, by which pruning makes the weights, for example."""
        before = tuple(part.contiguous()[None] for part in state)
        y, after = self(x, before if self.mode == "LSTM" else before[0])
        return y, [part.view_as(state[0]) for part in after]


class LSTMLayer(Layer, nn.LSTM):
    """The forget gate starts open, so that early gradients reach far back."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size)
        with torch.no_grad():
            self.get_parameter("bias_ih_l0")[hidden_size : 2 * hidden_size] += 1


class GRULayer(Layer, nn.GRU):
    pass


def _autocast_dtype(kind: str) -> torch.dtype | None:
    active = kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if active else None


def _precision(x: Tensor, half: torch.dtype | None) -> AbstractContextManager[Any]:
    if half is None:
        return full_precision(x)
    # A CUDA graph may keep no memory but its outputs, and a cached cast would outlive the call.
    return torch.autocast(x.device.type, half, cache_enabled=False)


def _run(x: Tensor, state: Tensors, weights: Tensors, half: torch.dtype | None) -> Tensors:
    """The outputs, and then the state."""
    # Not under `torch.export`, whose graph must run without seqexp.
    if torch.compiler.is_dynamo_compiling():
        return torch.ops.seqexp.recurrence(x, state, weights, half)
    with _precision(x, half):
        pieces = []
        for piece in x.split(_LONGEST, dim=1) if x.shape[1] > _LONGEST else [x]:
            y, *state = _kernel(piece, state, weights)
            pieces.append(y)
    return [y if len(pieces) == 1 else torch.cat(pieces, dim=1), *state]


def _kernel(x: Tensor, state: Tensors, weights: Tensors) -> Tensors:
    if len(state) == 1 and x.is_cpu:
        projected = nn.functional.linear(x.transpose(0, 1).contiguous(), weights[0], weights[2])
        y = GRURecurrence.apply(projected, state[0], weights[1], weights[3]).transpose(0, 1)
        return [y, y[:, -1]]
    before = [part.contiguous()[None] for part in state]
    # With biases, one layer and no dropout; ready for a backward pass; one-way and batch-first.
    settings = True, 1, 0.0, torch.is_grad_enabled(), False, True
    if len(state) == 1:
        y, *after = torch.gru(x, before[0], weights, *settings)
    else:
        y, *after = torch.lstm(x, before, weights, *settings)
    return [y, *(part[0] for part in after)]


# The compiler would unroll the recurrence, or leave it out of the graph and so of a CUDA graph. As
# an operator it keeps its kernel. The kernel's workspace has a size that the compiler cannot know
# beforehand, so the backward pass runs the layer again.
_ARGUMENTS = "Tensor x, Tensor[] state, Tensor[] weights, ScalarType? half"
torch.library.define("seqexp::recurrence", f"({_ARGUMENTS}) -> Tensor[]")
torch.library.define("seqexp::recurrence_backward", f"({_ARGUMENTS}, Tensor[] after) -> Tensor[]")


@torch.library.impl("seqexp::recurrence", "default")
@torch.no_grad()
def _forward(x: Tensor, state: Tensors, weights: Tensors, half: torch.dtype | None) -> Tensors:
    return [_dense(part, half or x.dtype) for part in _run(x, state, weights, half)]


@torch.library.impl("seqexp::recurrence_backward", "default")
def _backward(
    x: Tensor, state: Tensors, weights: Tensors, half: torch.dtype | None, after: Tensors
) -> Tensors:
    """`after` holds the gradients of the outputs and of the new state."""
    with _with_autograd():
        inputs = [tensor.detach().requires_grad_() for tensor in (x, *state, *weights)]
        outputs = _run(inputs[0], inputs[1:-4], inputs[-4:], half)
        after = [gradient.to(y.dtype) for gradient, y in zip(after, outputs, strict=True)]
        return [_dense(part, part.dtype) for part in torch.autograd.grad(outputs, inputs, after)]


def _dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """An operator's results may not share memory, and must have the strides that it declares."""
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _with_autograd() -> ExitStack:
    """PyTorch switches autograd off inside an operator, below the level of `enable_grad`."""
    internals: Any = torch._C
    stack, keys = ExitStack(), internals.DispatchKey
    for key in (keys.AutogradFunctionality, keys.ADInplaceOrView):
        stack.enter_context(internals._SetExcludeDispatchKeyGuard(key, False))
    stack.enter_context(torch.enable_grad())
    return stack


def _forward_shapes(
    x: Tensor, state: Tensors, weights: Tensors, half: torch.dtype | None
) -> Tensors:
    shapes = [(*x.shape[:2], state[0].shape[1]), *(part.shape for part in state)]
    return [x.new_empty(shape, dtype=half or x.dtype) for shape in shapes]


def _backward_shapes(x: Tensor, state: Tensors, weights: Tensors, *_: Any) -> Tensors:
    return [tensor.new_empty(tensor.shape) for tensor in (x, *state, *weights)]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
    x, state, weights, ctx.half = inputs
    ctx.save_for_backward(x, *state, *weights)


def _gradients(ctx: Any, after: Tensors) -> tuple[Any, ...]:
    x, *rest = ctx.saved_tensors
    d_x, *d_rest = torch.ops.seqexp.recurrence_backward(x, rest[:-4], rest[-4:], ctx.half, after)
    return d_x, d_rest[:-4], d_rest[-4:], None


torch.library.register_fake("seqexp::recurrence", _forward_shapes)
torch.library.register_fake("seqexp::recurrence_backward", _backward_shapes)
torch.library.register_autograd("seqexp::recurrence", _gradients, setup_context=_remember)
