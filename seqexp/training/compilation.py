"""`trainer.compile`: the backbone as a few compiled graphs, which CUDA replays with one launch.

A graph has one shape. So each step is padded to one of a few shapes, which follow from the config
alone, and a resumed run therefore rounds as the uninterrupted one does.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.plan import Plan, Rows
from seqexp.errors import SeqexpError
from seqexp.models.aux_losses import AuxLosses, open_blocks
from seqexp.models.backbone import Backbone, State, map_state
from seqexp.models.dropout import with_keys
from seqexp.models.kernels.choice import triton_works
from seqexp.models.recurrent import Layer
from seqexp.training.device import Machine

log = logging.getLogger(__name__)

MOST_GRAPHS = 8
_WORTH_A_GRAPH = 0.1
"""Fewer shapes are preferred, as long as they cost at most this share more positions."""

_Cover = tuple[int, list[tuple[int, int]]]
"""The positions of all the steps, and the shapes that hold them."""


class Shape(NamedTuple):
    rows: int
    width: int


def choose_shapes(plans: Sequence[Plan], parts: int = 1) -> list[Shape]:
    """A few shapes that hold every step of the plans, cut into `parts`, in few positions."""
    rows = -(-np.concatenate([plan.rows for plan in plans]) // parts)
    widths = np.concatenate([plan.widths for plan in plans])
    # Under windows a shape has two graphs: one that starts afresh, and one that takes a state.
    most = MOST_GRAPHS // 2 if plans[0].windowed else MOST_GRAPHS
    covers = [
        (cost, [Shape(*pair) for pair in pairs]) for cost, pairs in _covers(rows, widths, most)
    ]
    covers += [
        (cost, [Shape(r, w) for w, r in pairs]) for cost, pairs in _covers(widths, rows, most)
    ]
    limit = (1 + _WORTH_A_GRAPH) * min(covers)[0]
    return min((len(shapes), cost, shapes) for cost, shapes in covers if cost <= limit)[2]


def _covers(sizes: np.ndarray, others: np.ndarray, most: int) -> list[_Cover]:
    """The cheapest cover of the steps with one shape, with two, and so on.

    A shape serves the steps in one range of `sizes`, and has the largest of their `others`.
    """
    # Multiples of 8 suit a GPU. Coarser steps among large sizes keep the search short.
    step = np.maximum(8, 2 ** np.log2(np.maximum(1, sizes / 16)).astype(np.int64))
    sizes, kind = np.unique(np.minimum(-(-sizes // step) * step, sizes.max()), return_inverse=True)
    before = np.append(0, np.bincount(kind).cumsum())
    largest = np.zeros_like(sizes)
    np.maximum.at(largest, kind, others)

    def extended(cover: _Cover, first: int, stop: int) -> _Cover:
        size, other = int(sizes[stop - 1]), int(largest[first:stop].max())
        cost, shapes = cover
        steps = int(before[stop] - before[first])
        return cost + steps * size * other, [*shapes, (size, other)]

    # best[k][n] covers the n smallest sizes with k + 1 shapes at most.
    stops = range(1, len(sizes) + 1)
    best = [{n: extended((0, []), 0, n) for n in stops}]
    while len(best) < most:
        fewer = best[-1]
        best.append(
            {n: min([fewer[n], *(extended(fewer[i], i, n) for i in range(1, n))]) for n in stops}
        )
    return [each[len(sizes)] for each in best]


class Compiled:
    """Runs a task's backbone compiled, on batches that are padded to one of the `shapes`."""

    def __init__(self, task: nn.Module, shapes: list[Shape], device: torch.device) -> None:
        self.shapes = shapes
        self._backbone = _main_backbone(task)
        inductor: Any = torch._inductor
        mode = "reduce-overhead" if device.type == "cuda" else "default"
        options = inductor.list_mode_options(mode)
        if "deterministic" in inductor.list_options():
            # Otherwise it picks among reductions by timing them.
            options = options | {"deterministic": torch.are_deterministic_algorithms_enabled()}
        # A sweep's earlier jobs would use up the number of graphs that PyTorch allows.
        torch.compiler.reset()
        self._eager = self._backbone.forward
        self._compiled = torch.compile(self._eager, dynamic=False, options=options)
        self._seconds = _seconds_compiling()
        recurrent = (m for m in self._backbone.modules() if isinstance(m, nn.RNNBase))
        self._settings = {
            # Any other recurrent layer would be unrolled, so it is better left out of the graph.
            "allow_rnn": all(isinstance(layer, Layer) for layer in recurrent),
            # Such a break makes several graphs of one shape.
            "cache_size_limit": MOST_GRAPHS**2,
        }

    def seconds_since_asked(self) -> float:
        """The time that PyTorch has spent compiling since the last call."""
        before, self._seconds = self._seconds, _seconds_compiling()
        return self._seconds - before

    def shape_for(self, rows: Rows) -> Shape | None:
        """The smallest shape that holds the rows. With None, they run uncompiled."""
        width = rows.lengths.max(initial=rows.pad_to)
        large = (s for s in self.shapes if s.rows >= len(rows) and s.width >= width)
        return min(large, key=lambda shape: shape.rows * shape.width, default=None)

    @contextmanager
    def running(self, rows: Rows) -> Iterator[None]:
        """In the block, the backbone runs compiled if the rows are padded to a shape's width."""
        shape = self.shape_for(rows)

        def forward(x: Tensor, lengths: Tensor, state: State = None) -> Any:
            if shape is None or shape.width != rows.pad_to or len(x) != len(rows):
                return self._eager(x, lengths, state)
            return self._with_rows(shape.rows, x, lengths, state)

        # This frees all that earlier calls have saved, and a task may call its backbone twice.
        torch.compiler.cudagraph_mark_step_begin()
        vars(self._backbone)["forward"] = forward
        try:
            yield
        finally:
            del vars(self._backbone)["forward"]

    def _with_rows(self, count: int, x: Tensor, lengths: Tensor, state: State) -> Any:
        real = len(x)

        def filled(tensor: Tensor) -> Tensor:
            """Copies of a real row are safe for any backbone. No gradient reaches them."""
            return torch.cat([tensor, tensor[:1].detach().expand(count - real, *tensor.shape[1:])])

        def kept(tensor: Tensor) -> Tensor:
            """A CUDA graph writes over its outputs when it next runs."""
            return tensor[: len(tensor) * real // count].clone()

        given = filled(lengths)
        with torch._dynamo.config.patch(self._settings), with_keys(filled), AuxLosses() as aux:
            y, after, state = self._compiled(filled(x), given, map_state(filled, state))
        if aux.deferred and torch.is_grad_enabled():
            raise SeqexpError(
                "Under trainer.compile, add_loss needs gradients on. Pass use_reentrant=False to "
                "the checkpoint around it, or set trainer.compile=false."
            )
        if open_blocks:
            open_blocks[-1].sums += map(kept, aux.sums)
        return kept(y), lengths if after is given else kept(after), map_state(kept, state)


def _seconds_compiling() -> float:
    return torch._dynamo.utils.calculate_time_spent()["total_wall_time"]


def _main_backbone(task: nn.Module) -> Backbone:
    for module in (getattr(task, "backbone", None), *task.modules()):
        if isinstance(module, Backbone):
            return module
    raise SeqexpError("trainer.compile compiles a task's backbone, and this task has none.")


def compile_for(task: nn.Module, plans: Sequence[Plan], machine: Machine) -> Compiled | None:
    """The compiled backbone, or None and a warning if the steps or the machine rule it out."""
    obstacle = _obstacle(plans[0], machine.device)
    if obstacle:
        log.warning("trainer.compile is ignored, since %s", obstacle)
        return None
    shapes = choose_shapes(plans, machine.accumulate * machine.world.size)
    sizes = ", ".join(f"{rows}x{width}" for rows, width in shapes)
    log.info("Compiling the backbone for these rows and tokens, as each comes up: %s.", sizes)
    return Compiled(task, shapes, machine.device)


def _obstacle(plan: Plan, device: torch.device) -> str | None:
    if plan.packed:
        return "each packed step has a shape of its own. batching=bucketed compiles."
    if device.type == "cuda":
        return None if triton_works() else "Triton cannot run here."
    from torch._inductor import cpp_builder, exc

    try:
        cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler:
        return "PyTorch finds no C++ compiler. Install g++, or name one in CXX."
    return None
