"""Before the first step: refuse data that cannot be trained on, and say what will be."""

import logging
from typing import Any

import numpy as np
import torch

from seqexp.batching.plan import Rows
from seqexp.batching.strategy import Strategy
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.tasks.task import Task, TokenTask
from seqexp.training.evaluation import view
from seqexp.training.experiment import Experiment
from seqexp.training.machine import Machine
from seqexp.training.passes import Pass
from seqexp.training.summary import describe_data

log = logging.getLogger(__name__)


def introduce(experiment: Experiment, data: Data, task: Task, machine: Machine) -> dict[str, Any]:
    """Returns the part of the result that is known before training."""
    strategy, train = experiment.strategy, data.splits["train"]
    notes = {place: dict(counts) for place, counts in data.notes.items()}
    for split, corpus in data.splits.items():
        if counts := task.inspect(corpus, split):
            notes.setdefault(split, {}).update(counts)
        if not task.targets(corpus).sum():
            raise SeqexpError(f"The {split} split of {data.name} has nothing to predict.")
    if (misfit := strategy.misfit(train.lengths)) is not None:
        raise SeqexpError(
            f"Training sequence {train.name(misfit[0])} {misfit[1]}, drop such sequences with "
            "dataset.max_length, or cut them into windows with batching=stateful."
        )
    if strategy.windowed:
        _check_window(task, train, strategy, machine)

    log.info("%s", describe_data(data, notes))
    if view(train, data.codec, strategy, task) is not train:
        log.info("The lines are joined into running text (batching.join=false keeps them apart).")
    parameters = sum(parameter.numel() for parameter in task.parameters())
    choices = " ".join(f"{group}={name}" for group, name in experiment.config["choices"].items())
    processes = f", in {machine.world.size} processes" if machine.world.size > 1 else ""
    log.info("%s: %s parameters on %s%s.", choices, f"{parameters:,}", machine.device, processes)
    return {
        "data": data.name,
        "splits": {s: {"sequences": len(c), "tokens": c.size} for s, c in data.splits.items()},
        "held_out": data.held_out,
        "notes": notes,
        "parameters": parameters,
        "monitor": experiment.monitor,
    }


@torch.no_grad()
def _check_window(task: Task, corpus: Corpus, strategy: Strategy, machine: Machine) -> None:
    """A backbone that subsamples keeps its rhythm only in windows that it divides evenly."""
    longest = np.array([corpus.lengths.argmax()])
    run = Pass(task.eval(), corpus, strategy.evaluation_plan(corpus.lengths[longest]), machine)
    windows = list(Rows.whole(longest, corpus.lengths).windows(run.plan.window))
    first = run.collate(windows[0])
    if isinstance(task, TokenTask) or run.forward(first)[0].shape[1] == first.width:
        return
    ((_, pieces),) = run.finished(map(run.collate, windows))
    whole, lengths = run.forward(run.whole(longest))
    if len(pieces) != lengths[0] or not torch.allclose(pieces, whole[0, : len(pieces)], 0.05, 0.05):
        raise SeqexpError(
            f"This backbone subsamples, and windows of {run.plan.window} change its outputs. Make "
            "batching.window a multiple of its factor."
        )
