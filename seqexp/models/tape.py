"""Exact backpropagation through time, in the memory of one window.

A first pass without gradients saves the state with which each window starts. A second pass takes
the windows from the last to the first. It runs each one again, and backpropagates its loss together
with the gradient that the later windows left in its final state.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten

from seqexp.models.backbone import State


class _Prefix(NamedTuple):
    """A tensor that the next window's one begins with, as a key-value cache does.

    Attributes:
        span: Where it lies in that later tensor.
        ended: Its last rows, which the later tensor lacks since their sequences have ended.
    """

    span: tuple[slice, ...]
    ended: Tensor

    def of(self, later: Tensor) -> Tensor:
        shared = later[self.span]
        return torch.cat([shared, self.ended]) if len(self.ended) else shared


class _Start(NamedTuple):
    values: list[Any]
    structure: TreeSpec
    generators: list[Tensor]


class Tape:
    """The state and the random generators with which each window of a first pass started."""

    def __init__(self) -> None:
        self._starts: list[_Start] = []
        self._rewound: list[Any] = []
        """The state of the window that ran last in the second pass."""
        self._gradients: list[Tensor | None] = []
        # A user's model need not be on the current device.
        self._gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)

    def save(self, state: State) -> None:
        """Call this before each window of the first pass."""
        values, structure = tree_flatten(state)
        # A view would keep all of its window's activations alive.
        values = [each.detach().clone() if isinstance(each, Tensor) else each for each in values]
        if self._starts and self._starts[-1].structure == structure:
            earlier = self._starts[-1].values
            earlier[:] = map(_shared, earlier, values)
        generators = [torch.get_rng_state(), *map(replayable_rng_state, self._gpus)]
        self._starts.append(_Start(values, structure, generators))

    @contextmanager
    def rewind(self) -> Iterator[State]:
        """Go back by one window. Run it in the block, from this state, and backpropagate."""
        values, structure, generators = self._starts.pop()
        for index, value in enumerate(values):
            if isinstance(value, _Prefix):
                value = value.of(self._rewound[index].detach())
            if isinstance(value, Tensor):
                differentiable = value.is_floating_point() or value.is_complex()
                values[index] = value.requires_grad_(differentiable)
        self._rewound = values
        with torch.random.fork_rng(self._gpus):
            torch.set_rng_state(generators[0])
            for gpu, generator in zip(self._gpus, generators[1:], strict=True):
                torch.cuda.set_rng_state(generator, gpu)
            # A model may write into its state, which autograd forbids for a leaf.
            copies = [each.clone() if isinstance(each, Tensor) else each for each in values]
            yield tree_unflatten(copies, structure)
        self._gradients = [getattr(each, "grad", None) for each in values]

    def later_loss(self, state: State) -> Tensor | float:
        """Stands for the loss of all later windows: it gives the final state the same gradient."""
        total: Tensor | float = 0.0
        for value, gradient in zip(tree_leaves(state), self._gradients, strict=False):
            if gradient is not None:
                total = total + (value * gradient.conj()).real.sum()
        return total


def replayable_rng_state(gpu: int | torch.device) -> Tensor:
    """The state of a GPU's generator, from which the dropout of `nn.LSTM` and its kin repeats too.

    cuDNN keeps a state of its own for that, and seeds it anew only after the generator was set.
    """
    state = torch.cuda.get_rng_state(gpu)
    torch.cuda.set_rng_state(state, gpu)
    return state


def _shared(earlier: Any, later: Any) -> Any:
    """The earlier value, or a `_Prefix` if the later one has only grown from it."""
    if not (isinstance(earlier, Tensor) and isinstance(later, Tensor)):
        return earlier
    if earlier.ndim != later.ndim or earlier.shape[1:] == later.shape[1:]:
        return earlier
    span = (slice(len(later)), *map(slice, earlier.shape[1:]))
    # This waits for the device, but without it a growing cache would take quadratic memory.
    if not later[span].equal(earlier[: len(later)]):
        return earlier
    return _Prefix(span, earlier[len(later) :].clone())
