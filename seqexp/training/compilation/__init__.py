"""`trainer.compile`: a task's parts as a few compiled graphs, each of a fixed shape."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from seqexp.batching.batch import Batch, PackedStep
from seqexp.batching.plan import Plan, Rows
from seqexp.errors import SeqexpError
from seqexp.models.backbone import Backbone
from seqexp.models.kernels.choice import triton_works
from seqexp.models.recurrent import Layer
from seqexp.models.stack import Stack
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.heads.head import Head
from seqexp.tasks.task import Task
from seqexp.training.compilation import parts
from seqexp.training.compilation.shapes import Shape, choose_shapes, choose_sizes
from seqexp.training.device import Machine

log = logging.getLogger(__name__)

_MOST_GRAPHS = 1024
"""Of one function. Where the graph breaks in a block, that has one for each layer and shape."""


class Compiled:
    """Runs a task compiled on the steps of these plans, and of others like them.

    Attributes:
        shapes: The rows and widths to which padded batches are filled up.
        sizes: The numbers of tokens, for a packed step and for a loss over tokens.
    """

    def __init__(self, task: Task, plans: Sequence[Plan], machine: Machine) -> None:
        processes, packed = machine.world.size, plans[0].packed
        self.shapes = [] if packed else choose_shapes(plans, processes * machine.accumulate)
        self.sizes = choose_sizes(plans, processes, machine.accumulate)
        # A sweep's earlier jobs would use up the number of graphs that PyTorch allows.
        torch.compiler.reset()
        self._seconds = _seconds_compiling()
        options = _options(cuda_graphs=machine.device.type == "cuda" and not packed)
        backbone, encoder, head = (
            _main_backbone(task),
            getattr(task, "encoder", None),
            task.objective,
        )
        self._model: list[parts.Part] = []
        if isinstance(encoder, Encoder) and encoder.tokenwise:
            self._model.append(parts.TokenwiseEncoder(encoder, options))
        if not packed:
            self._model.append(parts.PaddedBackbone(backbone, options))
        elif isinstance(backbone, Stack) and task.needs_padding() is None:
            most = max(int(plan.rows.max()) for plan in plans)
            self._model.append(parts.PackedStack(backbone, options, sequences=most + 1))
        else:
            log.warning(
                "This backbone is compiled only on padded steps, as under batching=bucketed."
            )
        if isinstance(head, Head) and head.tokenwise and type(head).per_token is not Head.per_token:
            self._model.append(parts.TokenwiseOutput(head, options))
        self._loss = parts.TokenLoss(head, options)
        recurrent = (m for m in task.modules() if isinstance(m, nn.RNNBase))
        self._settings = {
            # Any other recurrent layer would be unrolled, so it is better left out of the graph.
            "allow_rnn": all(isinstance(layer, Layer) for layer in recurrent),
            "cache_size_limit": _MOST_GRAPHS,
            "accumulated_cache_size_limit": _MOST_GRAPHS,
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

    def model(self, batch: Batch) -> AbstractContextManager[None]:
        """In the block, the task's forward pass on this batch is compiled if it fits a shape."""
        # This frees all that earlier calls have saved, and a task may call its backbone twice.
        torch.compiler.cudagraph_mark_step_begin()
        if isinstance(batch, PackedStep):
            return self._running(self._model, len(batch.tokens), self._size_for(len(batch.tokens)))
        shape = self.shape_for(batch.rows)
        count = shape.rows if shape and shape.width == batch.rows.pad_to else None
        return self._running(self._model, len(batch), count)

    def loss(self, tokens: int) -> AbstractContextManager[None]:
        """In the block, the loss on so many real tokens is compiled if they fit a size."""
        return self._running([self._loss], tokens, self._size_for(tokens))

    def _size_for(self, tokens: int) -> int | None:
        return min((size for size in self.sizes if tokens <= size <= 2 * tokens), default=None)

    @contextmanager
    def _running(self, chosen: list[parts.Part], real: int, count: int | None) -> Iterator[None]:
        with ExitStack() as stack, torch._dynamo.config.patch(self._settings):
            if count is not None:
                for part in chosen:
                    stack.enter_context(part.running(real, count))
            yield


def _options(cuda_graphs: bool) -> dict[str, Any]:
    inductor: Any = torch._inductor
    options = dict(inductor.list_mode_options("reduce-overhead" if cuda_graphs else "default"))
    if "deterministic" in inductor.list_options():
        # Otherwise it picks among reductions by timing them.
        options["deterministic"] = torch.are_deterministic_algorithms_enabled()
    return options


def _seconds_compiling() -> float:
    return torch._dynamo.utils.calculate_time_spent()["total_wall_time"]


def _main_backbone(task: nn.Module) -> Backbone:
    for module in (getattr(task, "backbone", None), *task.modules()):
        if isinstance(module, Backbone):
            return module
    raise SeqexpError("trainer.compile compiles a task's backbone, and this task has none.")


def compile_for(task: Task, plans: Sequence[Plan], machine: Machine) -> Compiled | None:
    """The compiled task, or None and a warning if the machine has no compiler."""
    obstacle = _obstacle(machine.device)
    if obstacle:
        log.warning("trainer.compile is ignored, since %s", obstacle)
        return None
    compiled = Compiled(task, plans, machine)
    shapes = [f"{rows}x{width}" for rows, width in compiled.shapes] or map(str, compiled.sizes)
    log.info("Compiling for steps of %s tokens, as each comes up.", ", ".join(shapes))
    return compiled


def _obstacle(device: torch.device) -> str | None:
    if device.type == "cuda":
        return None if triton_works() else "Triton cannot run here."
    from torch._inductor import cpp_builder, exc

    try:
        cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler:
        return "PyTorch finds no C++ compiler. Install g++, or name one in CXX."
    return None
