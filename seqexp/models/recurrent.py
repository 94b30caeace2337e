"""Layers of an LSTM or a GRU, padded or packed, and which kernel runs them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from seqexp.models.backbone import Backbone, State, full_precision
from seqexp.models.dropout import Dropout
from seqexp.models.kernels import rnn, rnn_vendor
from seqexp.models.kernels.choice import cpu_kernels_accept
from seqexp.models.kernels.rnn_vendor import PackedCall, Tensors
from seqexp.models.packing import Packing
from seqexp.models.padding import finite_padding
from seqexp.settings import Count, Share

_FEWEST_STEPS = 4
"""In fewer, the ragged kernel does not earn back the time in which it rearranges the weights."""


class Layer(nn.RNNBase):
    """One layer. Its state is a list of (B, H) tensors: the last outputs, and an LSTM's cells."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size, batch_first=True)  # type: ignore[call-arg, arg-type]

    def run(
        self, x: Tensor, state: Sequence[Tensor] | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensors]:
        """(B, T, D) to (B, T, H). With `lengths`, a CPU may leave the padding out."""
        ragged = run_without_padding([self], x, lengths, state)
        if ragged is not None:
            return ragged
        x, half = self._cast(x)
        if x.shape[2:] != (self.input_size,):
            raise ValueError(f"The input {x.shape} does not fit {self.input_size} features.")
        if state is None:
            state = [x.new_zeros(len(x), self.hidden_size)] * self._parts
        state = [part.to(x.dtype) for part in state]
        if self._hooked:
            with _precision(x, half):
                return self._as_module(x, state)
        y, *after = _run(x, state, self._weights, half)
        return y, after

    @property
    def _weights(self) -> Any:
        return [self.weight_ih_l0, self.weight_hh_l0, self.bias_ih_l0, self.bias_hh_l0]

    @property
    def _parts(self) -> int:
        return 2 if self.mode == "LSTM" else 1

    @property
    def _hooked(self) -> bool:
        return bool(self._forward_pre_hooks or self._forward_hooks)

    def _cast(self, x: Tensor) -> tuple[Tensor, torch.dtype | None]:
        """The input as the kernel takes it, and the type that autocast may compute in."""
        half = _autocast_dtype(x.device.type)
        if half is None or x.is_cpu:
            # Most CPUs have no kernel for half precision.
            return x.to(self._weights[0].dtype), None
        # PyTorch gives cuDNN no bf16 before cuDNN 9.13, and would go a token at a time.
        return x.float() if x.dtype == torch.bfloat16 else x, half

    def _packed_call(self) -> PackedCall:
        def as_module(data: Tensor, sizes: Tensor, state: Tensors) -> Tensors:
            y, after = self(PackedSequence(data, sizes), _as_pytorch(state))
            return [y.data, *_as_list(after)]

        return as_module if self._hooked else rnn_vendor.call_with(self._weights)

    def _as_module(self, x: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        """Only PyTorch's own call runs hooks, by which pruning makes the weights, for example."""
        y, after = self(x, _as_pytorch([part.contiguous()[None] for part in state]))
        return y, [part.squeeze(0) for part in _as_list(after)]


class LSTMLayer(Layer, nn.LSTM):
    """The forget gate starts open, so that early gradients reach far back."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size)
        with torch.no_grad():
            self.get_parameter("bias_ih_l0")[hidden_size : 2 * hidden_size] += 1


class GRULayer(Layer, nn.GRU):
    pass


class Recurrent(Backbone):
    """A one-way stack of `layer_type`. The state is a list with an entry for each layer.

    Padding comes after the data, so a kernel may run over it or leave it out. The layers are
    separate because cuDNN's own dropout keeps state that cannot be restored.
    """

    layer_type: ClassVar[type[Layer]]

    merges_windows = True
    keeps_length = True
    batch_first_dropout = True

    def __init__(
        self, input_size: int, hidden_size: Count = 128, num_layers: Count = 2, dropout: Share = 0.0
    ) -> None:
        super().__init__()
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.layers: Any = nn.ModuleList(self.layer_type(size, hidden_size) for size in sizes)
        self.dropout = Dropout(dropout)
        self.output_size = hidden_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        x = finite_padding(x, lengths)
        y, state = self._run(lambda layer, x, before: layer.run(x, before, lengths), x, state)
        return y, lengths, state

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        y, state = self._run(lambda layer, x, s: run_packed([layer], x, packing, s), x, state)
        return y, state if packing.wants_state else None

    def state_shapes(self) -> State:
        return [_as_pytorch([torch.Size([n.hidden_size])] * n._parts) for n in self.layers]

    def _run(
        self, run_layer: Callable[..., tuple[Tensor, Tensors]], x: Tensor, state: State
    ) -> tuple[Tensor, State]:
        states = []
        for index, layer in enumerate(self.layers):
            x, after = run_layer(layer, x, None if state is None else _as_list(state[index]))
            x = self.dropout(x)
            states.append(_as_pytorch(after))
        return x, states


def _as_pytorch(state: Sequence[Any]) -> Any:
    """A layer's state as PyTorch has it: a GRU's one tensor, or an LSTM's tuple."""
    return state[0] if len(state) == 1 else tuple(state)


def _as_list(state: Tensor | Sequence[Tensor]) -> Tensors:
    return [state] if isinstance(state, Tensor) else list(state)


def run_packed(
    layers: Sequence[Layer], x: Tensor, packing: Packing, state: Sequence[Tensor] | None = None
) -> tuple[Tensor, Tensors]:
    """(N, D) to (N, H), with the state in and out as in `Layer`.

    A second layer reads each sequence backwards, and doubles H.
    """
    if torch.compiler.is_dynamo_compiling():
        # The lengths differ at each step, and a graph would be compiled for each.
        return torch.compiler.disable(run_packed)(layers, x, packing, state)
    first = layers[0]
    x, half = first._cast(x)
    before = None if state is None else [part.to(x.dtype) for part in state]
    with _precision(x, half):
        weights = _ragged_weights(layers, x, *(before or ()))
        if weights is not None:
            y, *after = rnn.run_ragged(x, packing, before, weights)
        else:
            calls = [layer._packed_call() for layer in layers]
            y, *after = rnn_vendor.run_packed(
                calls, x, packing, before, first.hidden_size, first._parts
            )
    return y, after


def run_without_padding(
    layers: Sequence[Layer], x: Tensor, lengths: Tensor | None, state: Sequence[Tensor] | None
) -> tuple[Tensor, Tensors] | None:
    """(B, T, D) to (B, T, H) with zeros for the padding, or None if skipping it is no faster."""
    first = layers[0]
    rows, width, size = x.shape
    if not x.is_cpu or torch.compiler.is_compiling() or width < _FEWEST_STEPS:
        return None
    x = first._cast(x)[0]
    if not _ragged_weights(layers, x, *(part.to(x.dtype) for part in state or ())):
        return None
    real = np.full(rows, width) if lengths is None else lengths.numpy().clip(0, width)
    tokens = int(real.sum())
    if not _ragged_is_faster(first._parts, first.hidden_size, rows, width, tokens):
        return None
    packing = Packing.of(real)
    if tokens == rows * width:
        y, after = run_packed(layers, x.reshape(tokens, size), packing, state)
    else:
        indices = torch.from_numpy(np.flatnonzero(np.arange(width) < real[:, None]))
        y, after = run_packed(layers, x.flatten(0, 1).index_select(0, indices), packing, state)
        y = y.new_zeros(rows * width, y.shape[1]).index_copy_(0, indices, y)
    return y.unflatten(0, (rows, width)), after


def _ragged_is_faster(parts: int, size: int, rows: int, width: int, tokens: int) -> bool:
    """A rule fitted to measurements. Timing the kernels here would make runs differ."""
    if width < _FEWEST_STEPS:
        return False
    # PyTorch has no fused GRU for a CPU, and pays for a dozen operations at each step.
    if parts == 1 and width >= 2 * _FEWEST_STEPS:
        return True
    # The vendor's time for a position, if ours is 1 for a token. On wide layers the two are level
    # on one thread, but it can divide the weights between threads, and ours only the rows.
    vendor = 1.1 if size <= 256 else 0.9
    # Setting ours up costs as much as 11 tokens of 128 units, or 66 of 32.
    return (vendor * rows * width - tokens) * (size**2 + 2000) > 200_000


def _ragged_weights(layers: Sequence[Layer], *inputs: Tensor) -> Tensors | None:
    """The layers' weights, if the ragged kernel can run them on these inputs."""
    if any(layer._hooked for layer in layers):
        return None
    weights = [weight for layer in layers for weight in layer._weights]
    return weights if cpu_kernels_accept(*inputs, *weights) else None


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
        longest = rnn_vendor.LONGEST
        for piece in x.split(longest, dim=1) if x.shape[1] > longest else [x]:
            y, *state = _kernel(piece, state, weights)
            pieces.append(y)
    return [y if len(pieces) == 1 else torch.cat(pieces, dim=1), *state]


def _kernel(x: Tensor, state: Tensors, weights: Tensors) -> Tensors:
    # A compiled graph knows no lengths, but its operator may still take the ragged kernel.
    rows, width, size = x.shape
    if cpu_kernels_accept(x, *state, *weights) and _ragged_is_faster(
        len(state), state[0].shape[1], rows, width, rows * width
    ):
        packing = Packing.of(np.full(rows, width))
        y, *after = rnn.run_ragged(x.reshape(-1, size), packing, state, weights)
        return [y.unflatten(0, (rows, width)), *after]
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
    keys = internals.DispatchKey
    stack = ExitStack()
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
