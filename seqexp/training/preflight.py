"""What a run checks and announces before its first step."""

import logging
from dataclasses import replace
from typing import Any

from seqexp.batching.strategy import Strategy
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.runs.summary import describe_data
from seqexp.tasks.task import Task
from seqexp.training.device import Machine
from seqexp.training.evaluation import view
from seqexp.training.experiment import Experiment
from seqexp.training.quick_check import state_gradient_fault
from seqexp.training.repeats import refuse_mostly_repeats
from seqexp.training.state_passing import check_steps

log = logging.getLogger(__name__)


def check_and_describe(
    experiment: Experiment, data: Data, task: Task, machine: Machine
) -> dict[str, Any]:
    """Returns the part of the result that is known before training."""
    strategy, train = experiment.strategy, data.splits["train"]
    notes = _inspect_splits(data, task)
    check_training_split(experiment, data, task)

    log.info("%s", describe_data(data, notes))
    seen = view(train, data.codec, strategy, task.objective)
    if seen is not train:
        log.info("The lines are joined into running text (batching.join=false keeps them apart).")
    elif data.codec.running and strategy.joined_lanes():
        log.info("The lines are kept apart, since the task does not set joins = True.")
    parameters = sum(parameter.numel() for parameter in task.parameters())
    _announce(experiment, train, task, parameters, machine)

    cuts = strategy.windowed and _training_length(train, strategy) < int(train.lengths.max())
    known = {
        "data": data.name,
        "splits": {s: {"sequences": len(c), "tokens": c.size} for s, c in data.splits.items()},
        "held_out": data.held_out,
        "notes": notes,
        "parameters": parameters,
        "training_length": _training_length(seen, strategy),
        "stale_gradients": cuts and not experiment.has_token_loss,
        "monitor": experiment.monitor,
        "loss_measures": [task.objective.loss_name, list(task.objective.loss_keys)],
    }
    if experiment.chosen and not experiment.solves:
        known["chosen"] = experiment.chosen
    return known


def check_training_split(experiment: Experiment, data: Data, task: Task) -> None:
    """Refuse one that the test mostly repeats, or that the strategy cannot batch."""
    if not experiment.reader.allow_repeats:
        refuse_mostly_repeats(data, task.objective)
    strategy, train = experiment.strategy, data.splits["train"]
    misfit = strategy.misfit(train.lengths)
    if misfit is not None:
        raise SeqexpError(
            f"Training sequence {train.name(misfit[0])} {misfit[1]}, drop such sequences with "
            "dataset.max_length, or cut them into windows with batching=stateful."
        )
    # A loss for each token refuses a model that subsamples in any case.
    if experiment.window and not experiment.has_token_loss:
        experiment.probe(task).require_whole_strides(train, experiment.window, "batching.window")


def machine_for(experiment: Experiment, data: Data, task: Task, machine: Machine) -> Machine:
    """Steps are divided along time only if a user's parts pass the gradient through their state."""
    may_divide = machine.recompute_window or machine.memory or machine.device.type == "cuda"
    if not (may_divide and task.carries_state):
        return machine
    fault = machine.world.on_leader(lambda: state_gradient_fault(experiment, data, task, machine))
    if fault and machine.recompute_window:
        raise SeqexpError(
            f"{fault} trainer.recompute_window needs that gradient. Without it, trainer.memory "
            "divides steps by rows, and batching=stateful truncates the gradient."
        )
    if fault and machine.memory:
        log.info("%s So steps are divided by rows alone.", fault)
    return replace(machine, may_recompute=not fault)


def _inspect_splits(data: Data, task: Task) -> dict[str, dict[str, int]]:
    """The data's notes, with what the task counts in each split."""
    notes = {where: dict(counts) for where, counts in data.notes.items()}
    for split, corpus in data.splits.items():
        counts = task.inspect_split(corpus, split)
        if counts:
            notes.setdefault(split, {}).update(counts)
        if not task.objective.targets(corpus).sum():
            raise SeqexpError(f"The {split} split of {data.title} has nothing to predict.")
    return notes


def _announce(
    experiment: Experiment, train: Corpus, task: Task, parameters: int, machine: Machine
) -> None:
    strategy, padded_part = experiment.strategy, task.needs_padding()
    if experiment.trainer.state_passing:
        check_steps(task, strategy.plan(train.lengths, experiment.seed))
    elif strategy.packed and padded_part is not None:
        log.info(
            "%s has no packed path, so each step runs in padded groups of similar length. The "
            "gradient is the same.",
            type(padded_part).__name__,
        )
    if experiment.chosen and not experiment.solves:
        settings = " ".join(f"{key}={value or 'null'}" for key, value in experiment.chosen.items())
        log.info("Chosen from the size of the training split: %s.", settings)
    total = experiment.trainer.total_tokens
    if total:
        log.info("The budget is %s tokens, or %.3g epochs.", f"{total:,}", total / train.size)
    choices = " ".join(f"{group}={name}" for group, name in experiment.config["choices"].items())
    processes = f", in {machine.world.size} processes" if machine.world.size > 1 else ""
    log.info("%s: %s parameters on %s%s.", choices, f"{parameters:,}", machine.device, processes)


def _training_length(corpus: Corpus, strategy: Strategy) -> int:
    """The most tokens that a gradient spans."""
    longest = corpus.lengths.max(keepdims=True)
    return min(int(longest[0]), strategy.evaluation_plan(longest).window)
