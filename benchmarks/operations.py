"""What a training step asks of a GPU, counted without one.

The step runs on PyTorch's meta device, and so takes the path that it takes on CUDA. That device
holds no values, so a step that waits for one raises an error. A recurrent layer counts as one
operation each way, as it is one call of cuDNN. Views and allocations launch nothing, so they are
left out.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.timing import Row, Setup
from seqexp.batching.placement import resident_fields
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.data.cache import prepare
from seqexp.models import recurrent
from seqexp.models.backbone import Backbone
from seqexp.models.deltanet import DeltaNet
from seqexp.models.mamba2 import Mamba2
from seqexp.models.packing import Packing
from seqexp.models.transformer import Transformer
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.device import Machine
from seqexp.training.evaluation import presented
from seqexp.training.experiment import Experiment
from seqexp.training.journal import Journal
from seqexp.training.trainer import Trainer, try_largest_step

META = torch.device("meta")
CASES = (
    "dataset=tidigits batching=bucketed",
    "dataset=tidigits batching=stateful",
    "dataset=tidigits batching=stateful batching.batch_size=256",
    "dataset=tidigits batching=bucketed task=seq2seq",
    "dataset=ptb batching=bucketed",
    "dataset=ptb batching=stateful",
)


@dataclass
class Step:
    operations: Counter[str] = field(default_factory=Counter)
    uploads: int = 0


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.step = Step()

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = function(*args, **kwargs or {}), function.__name__.partition(".")[0]
        given, made = (
            [t for t in tree_leaves(part) if isinstance(t, torch.Tensor)]
            for part in ((args, kwargs), result)
        )
        if not any(tensor.is_meta for tensor in given + made):
            return result
        # A number on the host is passed as an argument, unless it is to be copied.
        if any(t.is_cpu and (t.ndim or name in ("_to_copy", "copy_")) for t in given):
            self.step.uploads += 1
        elif not (function.is_view or name == "_unsafe_view" or "empty" in name):
            self.step.operations[name] += 1
        return result


def count(experiment: Experiment, steps: int, room: float = 1e12) -> list[Step]:
    """The first steps, each with its update. `room` is the bytes for a resident corpus."""
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    data, task, found = presented(data, task.objective), task.to(META), []
    with (
        patch.object(recurrent, "_run", torch.ops.seqexp.recurrence),
        patch("torch.optim.optimizer._get_fused_kernels_supported_devices", lambda: [META.type]),
        patch("torch._fused_adamw_", lambda weights, *_, **__: torch._foreach_neg_(weights)),
    ):
        nowhere = Checkpoints(Path()), Journal(None, 1, None)
        machine = Machine(META, recompute_window=experiment.trainer.recompute_window)
        trainer = Trainer(experiment, data, task, machine, *nowhere)
        trainer._resident = resident_fields(trainer.corpus, META, room)
        # As on a GPU, a trial comes first, which also uploads the constants.
        try_largest_step(trainer.begin_epoch())
        epoch = trainer.begin_epoch()
        for _ in range(min(steps, len(epoch.plan))):
            with Counting() as counting:
                trainer._update(epoch)
            found.append(counting.step)
    return found


def count_layer(kind: type[Backbone], rows: int, tokens: int, packed: bool) -> int:
    """The operations of a backbone with one layer of width 512, forwards and backwards."""
    with META:
        model = kind(512, 512, 1, heads=8)
        x, lengths = torch.empty(rows, tokens, 512), torch.full((rows,), tokens)
    packing = Packing.of([tokens] * rows, META)
    fused = patch("torch.nn.functional.scaled_dot_product_attention", _fused_attention)
    with fused, Counting() as counting:
        y, *_ = model.forward_packed(x.flatten(0, 1), packing) if packed else model(x, lengths)
        y.sum().backward()
    return counting.step.operations.total()


def _fused_attention(*arguments: Any, is_causal: bool) -> torch.Tensor:
    """The operator that CUDA has for a mask. The meta device would count plain arithmetic."""
    query, key, value, mask = arguments
    bias = None if mask is None else mask.log().expand(-1, query.shape[1], query.shape[2], -1)
    kernel = torch.ops.aten._scaled_dot_product_efficient_attention
    return kernel(query, key, value, bias, True, is_causal=is_causal)[0]


def measure(_: Setup) -> Iterator[Row]:
    for kind in (Transformer, Mamba2, DeltaNet):
        for rows, tokens in [(4, 4096), (1, 65536)]:
            padded, packed = (count_layer(kind, rows, tokens, each) for each in (False, True))
            figure = f"{padded} operations if padded, {packed} if packed"
            yield f"a layer of {kind.__name__}, {rows} x {tokens} tokens", figure, ""
    for case in CASES:
        # The first step also makes the optimiser's state.
        steps = count(assemble(compose(case.split())), 41)[1:]
        totals = [step.operations.total() for step in steps]
        figure = f"{median(totals):.0f} operations, at most {max(totals)}"
        yield case, f"{figure}; at most {max(step.uploads for step in steps)} upload(s)", ""
