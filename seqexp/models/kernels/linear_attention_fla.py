"""Linear attention by flash-linear-attention's Triton kernels, if that package is installed.

They multiply in half precision, and sum and keep the state in float32. They choose their tiles by
timing, so two processes may round differently, and a deterministic run does not use them.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn.functional import normalize

from seqexp.models.kernels import linear_attention_chunked as chunked
from seqexp.models.kernels.linear_attention import Inputs
from seqexp.models.kernels.self_check import Comparison, agrees, noise
from seqexp.models.packing import Packing

_GRID_LIMIT = 65_535
"""CUDA's limit on a grid's second axis, where some kernels have each head of each sequence."""


def accepts(inputs: Inputs, state: Tensor, delta: bool, packing: Packing | None) -> bool:
    """Whether `attend` may be used. The kernels would break a compiled graph."""
    value = inputs.value
    if torch.compiler.is_compiling() or torch.are_deterministic_algorithms_enabled():
        return False
    if not (value.is_cuda and value.element_size() == 2 and value.numel() and _installed()):
        return False
    if state.shape[:2].numel() > _GRID_LIMIT:
        return False
    # The kernels are compiled anew for each of these.
    settings = value.dtype, delta, packing is not None, inputs.key.shape[-2:], value.shape[-2:]
    return agrees("flash-linear-attention", _comparison, value.device, *settings)


def attend(
    inputs: Inputs, state: Tensor, delta: bool, packing: Packing | None
) -> tuple[Tensor, Tensor]:
    """The `definition`, on (B, T, ...) inputs or on the (N, ...) ones of a packing."""
    query, key, value, log_decay, beta = inputs.map(lambda x: x if packing is None else x[None])
    if delta:
        kernel = import_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule
        options = {"beta": beta.float()}
    else:
        kernel, options = import_module("fla.ops.simple_gla").chunk_simple_gla, {}
        key = key * beta[..., None]
    query, key = (x.to(value.dtype).expand(*value.shape[:-1], -1) for x in (query, key))
    output, state = kernel(
        query,
        key,
        value,
        g=log_decay.float(),
        scale=1.0,
        initial_state=state,
        output_final_state=True,
        cu_seqlens=None if packing is None else packing.offsets,
        **options,
    )
    return output.view(inputs.value.shape), state


@cache
def _installed() -> bool:
    return find_spec("fla") is not None


def _comparison(
    device: torch.device, dtype: torch.dtype, delta: bool, packed: bool,
    key_shape: torch.Size, value_shape: torch.Size,
) -> Comparison:  # fmt: skip
    """A sequence of over two chunks, with a slow decay and negative eigenvalues."""
    packing = Packing.of([5, 0, 140], device) if packed else None
    rows, tokens = (3, (145,)) if packed else (2, (2, 140))
    heads, size = value_shape
    shapes = [(*tokens, *shape) for shape in (key_shape, key_shape, value_shape, [heads], [heads])]
    drawn = noise(*shapes, (rows, heads, key_shape[1], size), device=device, dtype=torch.float32)
    query, key, value, log_decay, beta, state = drawn
    halves = (x.to(dtype) for x in (normalize(query, dim=-1), normalize(key, dim=-1), value))

    def kernel(*tensors: Tensor) -> tuple[Tensor, Tensor]:
        return attend(Inputs(*tensors[:-1]), tensors[-1], delta, packing)

    def definition(*tensors: Tensor) -> tuple[Tensor, Tensor]:
        given = Inputs(*tensors[:-1]), tensors[-1], delta
        if packing is None:
            return chunked.padded(*given)
        return chunked.packed(*given, packing, packing.derived(chunked.chunk_indices))

    inputs = [*halves, -0.02 * log_decay.abs(), 2 * beta.sigmoid(), state]
    return Comparison(kernel, definition, inputs, tolerance=0.05)
