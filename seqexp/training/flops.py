"""The arithmetic of a forward pass: two operations for each multiply-add in a sum of products.

PyTorch's `FlopCounterMode` counts a kernel that it does not know as nothing, and counts attention
in full whatever its mask. Here seqexp's kernels count as their definitions do, and any other
unknown kernel leaves the model without a figure.
"""

import logging
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from seqexp.batching.batch import Batch
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus
from seqexp.models.attention import Attention
from seqexp.models.kernels import rnn
from seqexp.models.sequences import Sequences
from seqexp.models.trials import eagerly
from seqexp.tasks.objective import TokenObjective
from seqexp.tasks.task import Task
from seqexp.training.device import Machine

log = logging.getLogger(__name__)

_LONGEST = 4096
_UNKNOWN = re.compile(
    r"mm(_|$)|matmul|conv(?!ert)|linear|rnn|lstm|gru_|attention|fft|dist|solve|linalg_(?!vector)"
)
"""The operators of PyTorch that hold sums of products, and have no formula here."""


def flops_per_token(
    task: Task, corpus: Corpus, machine: Machine,
    window: int | None = None, division: dict[str, Any] | None = None,
) -> dict[str, float]:  # fmt: skip
    """The entries for `result.json`, from the sequence that holds the corpus's median token.

    The corpus is the training split, and the sequence runs in the strategy's `window` or in that of
    training's `division`, so it fits wherever training did. A failure costs only the figure.
    """
    if machine.memory and division is None:
        log.info("The model's FLOPs are not counted: no step has shown what fits trainer.memory.")
        return {}
    order = np.argsort(corpus.lengths, kind="stable")
    median = order[corpus.lengths[order].cumsum().searchsorted(corpus.size / 2)]
    rows = Rows.whole(np.array([median]), corpus.lengths.clip(max=_LONGEST))
    length = int(rows.lengths[0])
    limits = length, window, machine.recompute_window, (division or {}).get("window")
    width = min(filter(None, limits))
    try:
        batches = [collate(corpus, each, machine.device) for each in (rows, *rows.windows(width))]
        forward = partial(_losses, task.eval(), machine, *batches)
        with ExitStack() as stack:
            # Only the graph of gradients shows a user's kernel, and frozen weights leave no graph.
            for weight in filter(Tensor.is_floating_point, task.parameters()):
                stack.callback(weight.requires_grad_, weight.requires_grad)
                weight.requires_grad_()
            with eagerly(), torch.no_grad():
                forward()  # What is made once and then cached is no part of the count.
            return {"flops_per_token": count_flops(forward) / length, "flops_length": length}
    except Exception as error:
        log.info("The model's FLOPs are not counted: %s", error)
        return {}


def _losses(task: Task, machine: Machine, whole: Batch, *windows: Batch) -> Tensor:
    objective: Any = task.objective
    by_token = isinstance(objective, TokenObjective)
    parts, state = [], None
    for batch in windows:
        with machine.autocast():
            y, count, state = task(batch, state)
            parts.append(objective.loss(batch.real(y), batch) if by_token else y[0, : int(count)])
    joined = torch.cat(parts)
    lengths = torch.full_like(whole.lengths, len(joined))
    return joined if by_token else objective.loss(joined[None].float(), lengths, whole)


def count_flops(forward: Callable[[], Tensor]) -> int:
    """Raises `NotImplementedError` if some of the work cannot be seen."""
    counter = _Counter()
    with ExitStack() as stack:
        for owner, name, formula in _KERNELS:
            kernel = counter.counting(getattr(owner, name), formula)
            stack.enter_context(patch.object(owner, name, kernel))
        keeping_nothing = saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0))
        with eagerly(), torch.enable_grad(), keeping_nothing, counter:
            output = forward()
    _refuse_custom_functions(output)
    return 2 * counter.products


def _refuse_custom_functions(output: Tensor) -> None:
    """Triton, Numba and C++ kernels bypass the dispatcher, and are wrapped in such functions."""
    nodes: list[Any] = [output.grad_fn]
    seen = set()
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen:
            seen.add(node)
            function = getattr(node, "_forward_cls", None)
            if function and not function.__module__.startswith(("seqexp.", "torch.")):
                raise NotImplementedError(f"{function.__name__} may run a kernel of its own.")
            nodes += [earlier for earlier, _ in node.next_functions]


class _Counter(TorchDispatchMode):
    products = 0
    _elementwise: Any = None
    """The latest elementwise product, which counts if it is then summed."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operation imports the compiler, which takes seconds.

    def counting(self, kernel: Callable[..., Any], formula: Callable[..., int]) -> Any:
        """The kernel, counted by the formula and not by what it runs."""

        def counted(*args: Any, **kwargs: Any) -> Any:
            before = self.products
            with _disable_current_modes():
                result = kernel(*args, **kwargs)
                self.products = before + formula(*args, **kwargs)
            return result

        return counted

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = func.overloadpacket.__name__.strip("_")
        if name in ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot"):
            self.products += result.numel() * args[-2].shape[-1]
        elif name == "linear_pointwise":
            self.products += result.numel() * args[0].shape[-1]
        elif name == "convolution":
            x, weight, transposed = args[0], args[1], args[6]
            self.products += (x if transposed else result).numel() * weight[0].numel()
        elif name.startswith("scaled_dot_product"):
            names = [argument.name for argument in func._schema.arguments]
            self.products += _fused_attention(**dict(zip(names, args, strict=False)), **kwargs)
        elif name in ("mul", "addcmul") and result.is_floating_point():
            shapes = [getattr(factor, "shape", ()) for factor in args[-2:]]
            size = int(np.prod(np.broadcast_shapes(*shapes)))
            if size > max(map(np.prod, shapes)):  # An outer product.
                self.products += size
            else:
                self._elementwise = result
        elif name == "sum" and args[0] is self._elementwise:
            self.products += args[0].numel()
        elif name == "lift_fresh" and result.is_floating_point() and result.ndim > 1:
            raise NotImplementedError("It takes arrays from outside PyTorch.")
        elif func.namespace not in ("aten", "prim", "profiler", "seqexp") or _UNKNOWN.search(name):
            raise NotImplementedError(f"There is no formula for {func}.")
        return result


def _fused_attention(
    query: Tensor, key: Tensor, value: Tensor, is_causal: bool = False, **rest: Any
) -> int:
    """Each pair that the mask allows, of (B, heads, tokens, size) queries and keys."""
    allowed = query.new_ones(query.shape[-2], key.shape[-2], dtype=torch.bool)
    allowed = allowed.tril() if is_causal else allowed
    for bias in (rest.get("attn_mask"), rest.get("attn_bias")):
        if bias is not None:
            allowed = allowed & (bias > torch.finfo(bias.dtype).min)
    copies = query.shape[:-1].numel() * key.shape[-2] // allowed.numel()
    return copies * int(allowed.count_nonzero()) * (query.shape[-1] + value.shape[-1])


def _attention(attention: Attention, parts: Any, real: Any, causal: bool) -> int:
    rows, tokens, size = parts[0].shape
    carried = 0 if real is None else int(real[0, :-tokens].sum())
    behind = int((carried + np.arange(tokens)).clip(max=(attention.context or np.inf) - 1).sum())
    return rows * (tokens + behind * (1 if causal else 2)) * 2 * size


def _linear_attention(_: Sequences, inputs: Any, state: Any, delta: bool) -> int:
    """A token writes to the state and reads it. The delta rule reads it once more."""
    return (3 if delta else 2) * inputs.value.numel() * inputs.key.shape[-1]


def _convolution(_: Sequences, convolution: Any, x: Tensor, past: Any) -> int:
    return x.shape[:-1].numel() * convolution.weight.numel()


def _recurrence(x: Tensor, *args: Any) -> int:
    """A token meets each weight once. They are the last list among the arguments."""
    weights = [each for each in args if isinstance(each, list | tuple)][-1]
    return x.shape[:-1].numel() * sum(weight.numel() for weight in weights if weight.ndim > 1)


_KERNELS: list[tuple[Any, str, Callable[..., int]]] = [
    (Attention, "_attend", _attention),
    (Sequences, "attend_linearly", _linear_attention),
    (Sequences, "convolve", _convolution),
    (rnn, "run_ragged", _recurrence),
    *((owner, name, _recurrence) for owner in (torch, torch._VF) for name in ("lstm", "gru")),
    *((torch._VF, name, _recurrence) for name in ("rnn_tanh", "rnn_relu")),
]
