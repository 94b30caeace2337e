"""The parts of a run, chosen but not yet started."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from seqexp.batching.strategy import Strategy
from seqexp.data.codec import Codec
from seqexp.data.reader import Reader
from seqexp.errors import SeqexpError
from seqexp.loggers.logger import Logger
from seqexp.metrics.definitions import metric
from seqexp.metrics.metric import Metric
from seqexp.migrations import settle_head
from seqexp.models.backbone import Backbone, FeatureMap
from seqexp.settings import AUTO
from seqexp.tasks.added_metrics import describe_metrics
from seqexp.tasks.composed import ComposedTask
from seqexp.tasks.heads.labelled import SequenceLabelHead
from seqexp.tasks.objective import TokenObjective
from seqexp.tasks.probe import Probe
from seqexp.tasks.recipe import Recipe
from seqexp.tasks.task import Task
from seqexp.training.budget import AutoBudget
from seqexp.training.callback import Callback
from seqexp.training.device import HALF_TYPES
from seqexp.training.optim import Optim
from seqexp.training.options import TrainerOptions
from seqexp.training.parameters import parameters_of
from seqexp.utils.randomness import derive

InputSizes = dict[Backbone, int]


@dataclass(frozen=True)
class Experiment:
    """`config` is the resolved config from which the other parts were made."""

    config: dict[str, Any]
    seed: int
    reader: Reader
    strategy: Strategy
    backbone: partial[Backbone]
    task: Recipe
    optim: Optim
    trainer: TrainerOptions
    monitor: str
    logger: partial[Logger] | None
    callbacks: dict[str, partial[Callback]]
    metrics: dict[str, Metric]
    weights: dict[str, float]
    """`dataset.weights`, which is empty unless sources are mixed."""
    init_uniform: float | None
    init_zero: list[str]
    init_from: Path | None
    freeze: list[str]
    overrides: list[str]
    budget: AutoBudget

    def __post_init__(self) -> None:
        if self.trainer.eval_reset_every and not self.has_token_loss:
            raise SeqexpError(
                "trainer.eval_reset_every scores a sequence piece by piece, and the loss of "
                f"task={self.config['choices']['task']} needs it whole. Set it to null, or use a "
                "task with a loss for each token."
            )
        self._validate_recomputation()
        if self.trainer.solve is True and not self._has_closed_form:
            raise SeqexpError(
                f"task={self.config['choices']['task']} has no closed form. trainer.solve=true "
                "needs the built-in task=classification, regression or multilabel. To train only "
                "the head, set trainer.solve=false freeze=[backbone]."
            )

    def _validate_recomputation(self) -> None:
        window, choices = self.trainer.recompute_window, self.config["choices"]
        if window and not self.carries_state:
            raise SeqexpError(
                f"trainer.recompute_window hands state from window to window, and with "
                f"model={choices['model']} this run needs each sequence whole. Divide steps by "
                "rows with trainer.memory, or use parts that carry state, such as model=lstm."
            )
        if window and window < (self.window or 0) and not self.has_token_loss:
            raise SeqexpError(
                f"batching={choices['batching']} gives task={choices['task']} stale gradients, "
                "which trainer.recompute_window cannot make exact. Use batching=packed with it, or "
                "set it to null and lower batching.window."
            )

    def validate_training(self) -> None:
        """Refuse what matters only to training, so that a trained run can still be opened."""
        if self.weights and self.solves:
            raise SeqexpError(
                "A solved head takes each sequence once, so dataset.weights would do nothing. Set "
                "trainer.solve=false, or leave the weights out."
            )
        if metric(self.monitor).higher_is_better is None:
            raise SeqexpError(
                f"{self.monitor} is to pick the best checkpoint, and seqexp does not know whether "
                f"higher or lower is better. Say so in {self.task.objective.__name__}, as in "
                f'higher_is_better = {{"{self.monitor}": True}}, or set trainer.monitor=loss.'
            )

    @property
    def own_metrics(self) -> dict[str, dict[str, Any]]:
        """What a result stores of the user's metrics."""
        return describe_metrics(self.task.objective, self.metrics)

    @property
    def _has_closed_form(self) -> bool:
        head = self.task.objective
        return issubclass(head, SequenceLabelHead) and head.has_closed_form()

    @property
    def solves(self) -> bool:
        """Whether training is one step, which fits the output layer in closed form."""
        if self.trainer.solve != AUTO:
            return bool(self.trainer.solve)
        is_frozen = issubclass(self.classes[1], FeatureMap) and self.task.encoder is None
        return is_frozen and self._has_closed_form

    @property
    def classes(self) -> tuple[Any, ...]:
        """The reader, backbone, head or task, and encoder classes. The last may be None."""
        return type(self.reader), self.backbone.func, self.task.objective, self.task.encoder

    @property
    def has_token_loss(self) -> bool:
        """Whether the loss is a sum over tokens, and so needs no whole sequences."""
        return issubclass(self.task.objective, TokenObjective)

    @property
    def window(self) -> int | None:
        return getattr(self.strategy, "window", None)

    @property
    def carries_state(self) -> bool:
        """Whether the model can run a sequence in pieces."""
        return all(getattr(kind, "carries_state", True) for kind in self.classes)

    def sized(self, lengths: np.ndarray) -> Self:
        """With the step and the epochs that are `auto` chosen for these training sequences."""
        strategy = self.budget.strategy(self.strategy, lengths, self.has_token_loss)
        if self.solves:
            once = replace(self.trainer, epochs=1, total_tokens=None)
            return replace(self, strategy=strategy, trainer=once)
        epochs = self.budget.epoch_count(self.trainer.epochs, strategy, lengths)
        return replace(self, strategy=strategy, trainer=replace(self.trainer, epochs=epochs))

    @property
    def chosen(self) -> dict[str, Any]:
        """What `sized` put in place of each `auto`."""
        chosen: dict[str, Any] = {}
        if self.budget.step:
            chosen["batching.tokens_per_step"] = self.strategy.tokens_per_step
        if self.budget.epochs and not self.trainer.total_tokens:
            chosen["trainer.epochs"] = self.trainer.epochs
            if self.trainer.patience is None:  # Any number is the user's own, or the usual one.
                chosen["trainer.patience"] = None
        return chosen

    @property
    def config_as_chosen(self) -> dict[str, Any]:
        """The config, with the value that was chosen for each `auto`."""
        config = copy.deepcopy(self.config)
        for key, value in self.chosen.items():
            section, name = key.split(".")
            config[section][name] = value
        return config

    def build_task(self, codec: Codec, input_sizes: InputSizes | None = None) -> Task:
        """The model with its first weights. They are drawn on the CPU, whatever the device.

        Args:
            input_sizes: Gets an entry for each backbone that the task builds.
        """

        make = self.backbone if input_sizes is None else partial(self._recorded, input_sizes)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive(self.seed, "weights"))
            task = self.task(codec, make)
            if self.init_uniform is not None:
                for parameter in task.parameters():
                    torch.nn.init.uniform_(parameter, -self.init_uniform, self.init_uniform)
            for parameter in parameters_of(task, self.init_zero, "init_zero"):
                torch.nn.init.zeros_(parameter)
        task.carries_state = task.carries_state and self.carries_state
        task.objective.added_metrics = self.metrics
        task.objective.metrics = (*task.objective.metrics, *self.metrics)
        if isinstance(task, ComposedTask):
            task.head.model_probe = self.probe(task)
        return task

    def _recorded(self, input_sizes: InputSizes, size: int) -> Backbone:
        backbone = self.backbone(size)
        input_sizes[backbone] = size
        return backbone

    def probe(self, task: Task) -> Probe:
        """Trial passes of the task, in this run's precision and within its window."""
        return Probe(task, HALF_TYPES.get(self.trainer.precision), self.window)

    def rebuild_task(
        self, codec: Codec, checkpoint: dict[str, Any], input_sizes: InputSizes | None = None
    ) -> Task:
        """A stored run's model, with the checkpoint's weights. It joins text if that run did."""
        task = self.build_task(codec, input_sizes)
        task.objective.joins = checkpoint["joins"] and self.has_token_loss
        try:
            task.load_state_dict(weights_for(task, checkpoint))
        except RuntimeError as error:
            raise SeqexpError(
                "The run's weights do not fit this model. Leave its sizes as they were trained."
            ) from error
        return task


def weights_for(task: Task, checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The checkpoint's weights, under the names that the task has for them."""
    settle_head(checkpoint, has_head=isinstance(task, ComposedTask))
    return checkpoint["weights"]
