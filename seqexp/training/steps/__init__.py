"""One kind of step for each case of loss and strategy, which is chosen once for an epoch."""

from collections.abc import Mapping

from torch import nn
from torch.nn.parameter import is_lazy

from seqexp.batching.placement import Resident
from seqexp.batching.plan import Plan
from seqexp.data.corpus import Corpus
from seqexp.tasks.objective import TokenObjective
from seqexp.tasks.task import Task
from seqexp.training.compilation import Compiled
from seqexp.training.device import Machine
from seqexp.training.division import UNDIVIDED, Division
from seqexp.training.lanes import FreshLanes, Lanes
from seqexp.training.loading import BatchLoader
from seqexp.training.state_passing import PassingLanes
from seqexp.training.steps.recomputed import RecomputedSequenceStep, RecomputedTokenStep
from seqexp.training.steps.sequence import SequenceStep
from seqexp.training.steps.step import Step
from seqexp.training.steps.token import TokenStep
from seqexp.training.steps.windowed import WindowedSequenceStep


def make_step(
    task: Task,
    corpus: Corpus,
    plan: Plan,
    machine: Machine,
    seed: int = 0,
    epoch: int = 0,
    *,
    state_passing: float | None = None,
    resident: Mapping[str, Resident] | None = None,
    compiled: Compiled | None = None,
    division: Division = UNDIVIDED,
) -> Step:
    """The step that runs this task over the plan's rows, which must come in order."""
    kind: type[Step]
    if isinstance(task.objective, TokenObjective):
        kind = RecomputedTokenStep if division.window else TokenStep
    elif plan.windowed:
        kind = WindowedSequenceStep
    else:
        kind = RecomputedSequenceStep if division.window else SequenceStep

    lanes: Lanes
    if state_passing:
        lanes = PassingLanes(plan.lanes, task, state_passing)
    elif plan.carries:
        lanes = Lanes(plan.lanes)
    else:
        lanes = FreshLanes(plan.lanes)

    loader = BatchLoader(
        corpus,
        plan,
        machine,
        seed,
        epoch,
        packs=plan.packed and task.needs_padding() is None and not division.window,
        pads_loss=not issubclass(kind, TokenStep),
        # A padded row's final state is undefined, so it could not be passed on.
        equal_lengths=bool(state_passing),
        weights=_multiplied_weights(task),
        resident=resident or {},
        division=division,
    )
    # A compiled graph pads each part to the shape of a whole step.
    return kind(task, loader, lanes, compiled if division == UNDIVIDED else None)


def _multiplied_weights(task: Task) -> int:
    layers = (module for module in task.modules() if not isinstance(module, nn.Embedding))
    weights = (weight for layer in layers for weight in layer.parameters(recurse=False))
    return sum(weight.numel() for weight in weights if not is_lazy(weight))
