"""A CUDA kernel for each operator: the CPU's, unless the two differ in what they accept."""

from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.emulator.library import device
from tests.emulator.runtime import cudnn_dropout, device_generator

aten = torch.ops.aten

ONLY_METADATA = {"as_strided", "as_strided_", "view", "_reshape_alias", "unfold", "set_"}
# Their composite kernels choose a backend by the device.
COMPOSITE = {"copy_", "convolution", "convolution_backward"}
# device.cpp has the first three. The CPU's `set_` would leave a storage on the host.
LEFT_OUT = {"empty.memory_format", "empty_strided", "resize_", "set_"}

NOT_TRAINING = "cudnn RNN backward can only be called in training mode"
DOUBLE_BACKWARD = "Double backwards is not supported for CuDNN RNNs"

_library = torch.library.Library("aten", "IMPL")


def register():
    for name in ("_softmax", "_log_softmax"):
        _library.impl(name, partial(_softmax, getattr(aten, name).out), "CUDA")
        backward = getattr(aten, f"{name}_backward_data")
        _library.impl(backward.default, partial(_softmax_backward, backward.out), "CUDA")
    for key in ("AutogradCUDA", "CUDA"):
        for layer in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu):
            for operator in (layer.input, layer.data):
                _library.impl(operator, partial(_layer, operator), key)
        for operator in (aten.lstm_cell.default, aten.gru_cell.default):
            _library.impl(operator, partial(_recurrence, operator), key)
    for name in ("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"):
        for overload in getattr(aten, name).overloads() if hasattr(aten, name) else ():
            _library.impl(getattr(getattr(aten, name), overload), lambda *_: False, "CUDA")

    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        if namespace != "aten" or name in LEFT_OUT or has_kernel(qualified, "CUDA"):
            continue
        if name in COMPOSITE or has_kernel(qualified, "CPU"):
            device.emulate(name.encode(), name.partition(".")[0] in ONLY_METADATA)


def _softmax(operator, x, dim, half_to_float):
    """Only CUDA goes from half to float in one kernel."""
    x = x.float() if half_to_float else x
    return operator(x, dim, False, out=x.new_empty(x.shape))


def _softmax_backward(operator, gradient, y, dim, input_dtype):
    out = {operator._schema.arguments[-1].name: y.new_empty(y.shape)}
    return operator(gradient, y, dim, y.dtype, **out).to(input_dtype)


def _layer(operator, x, *arguments):
    if torch.backends.cudnn.enabled:
        return _cudnn_recurrence(operator, x, *arguments)
    with device_generator(x.device):
        return _recurrence(operator, x, *arguments)


def _cudnn_recurrence(operator, *arguments):
    """cuDNN wants a contiguous state, and under autocast takes float16 whatever was asked for."""
    x, *state_and_weights = _floats(arguments)
    if not all(tensor.is_contiguous() for tensor in state_and_weights):
        raise RuntimeError("rnn: hx is not contiguous")
    if torch.is_autocast_enabled("cuda"):
        arguments = tree_map_only(
            Tensor, lambda tensor: tensor.half() if tensor.is_cuda else tensor, arguments
        )
    named = dict(zip((each.name for each in operator._schema.arguments), arguments, strict=True))
    errors = (None, DOUBLE_BACKWARD) if named["train"] else (NOT_TRAINING,)
    with cudnn_dropout(x.device) if named["train"] and named["dropout"] else nullcontext():
        return _recurrence(operator, *arguments, errors=errors)


def _recurrence(operator, *arguments, errors=()):
    """The CPU's recurrence in float32 at least, rounded to the type of the input."""
    x, *others = _floats(arguments)
    if any((tensor.device, tensor.dtype) != (x.device, x.dtype) for tensor in others):
        raise RuntimeError(f"{operator}: tensors are not of the same device and dtype")
    if any(t.is_cuda and not t.is_floating_point() for t in _tensors(arguments)):
        raise RuntimeError(f"{operator}: batch_sizes must be on the CPU")
    wide = torch.promote_types(x.dtype, torch.float32)
    on_host = tree_map_only(
        Tensor, lambda t: _Move.apply(t, "cpu", wide, *errors) if t.is_cuda else t, arguments
    )
    return tree_map_only(Tensor, lambda t: _Move.apply(t, x.device, x.dtype), operator(*on_host))


def _tensors(arguments):
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]


def _floats(arguments):
    return [tensor for tensor in _tensors(arguments) if tensor.is_floating_point()]


@contextmanager
def _within_kernel():
    """What happens in the block is no wait, and no dispatch mode sees it."""
    device.enter_kernel(1)
    try:
        with _disable_current_modes():
            yield
    finally:
        device.enter_kernel(-1)


class _Move(torch.autograd.Function):
    """A copy between the host and a device that a real kernel would not need.

    `errors` has what the first derivative raises, if anything, and then what the second does.
    """

    @staticmethod
    def forward(ctx, tensor, to_device, dtype, *errors):
        ctx.origin, ctx.errors = (tensor.device, tensor.dtype), errors
        with _within_kernel():
            return tensor.to(to_device, dtype)

    @staticmethod
    def backward(ctx, gradient):
        if ctx.errors and ctx.errors[0]:
            raise RuntimeError(ctx.errors[0])
        moved = _Move.apply(gradient, *ctx.origin, *ctx.errors[1:])
        return moved, None, None, *(None for _ in ctx.errors)
