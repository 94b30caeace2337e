"""An objective is a loss with its metrics and predictions. Each head is one, as is a custom task.

Baselines, pictures and samples are optional, and are described in `protocols.py`.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import metric
from seqexp.metrics.metric import Metric

Scores = dict[str, np.ndarray]
"""What `score` returned for a corpus, in its order, with an entry for each token or sequence."""


class Objective(nn.Module, ABC):
    predicts_next: ClassVar[bool] = False
    """Whether later inputs give its targets away, so that it needs a causal model."""
    joins: bool = False
    """Whether `batching=stateful` may join lines of text into one sequence for each lane. That
    suits only a loss for each token, which needs nothing but token fields."""
    metrics: tuple[str, ...] = ()
    """Besides the loss. `seqexp.metrics` has the known names and the columns that each needs.
    Any other name is a column whose sum is divided by the target count."""
    higher_is_better: ClassVar[Mapping[str, bool]] = {}
    """The directions of those other metrics. Nothing is ranked by one that has none."""
    added_metrics: Mapping[str, Metric] = {}
    """Those that the config adds, by name. They are among `metrics` too."""
    score: Callable[..., dict[str, Any]]
    monitor: ClassVar[str] = "loss"
    """The metric that picks the best checkpoint, unless `trainer.monitor` is set."""
    margin: float = 0.0
    """A later checkpoint is kept if its validation is worse than the best by at most this share."""
    loss_name: ClassVar[str | None] = None
    """A report compares the losses of tasks that share this. By default each task has its own."""
    loss_keys: tuple[str, ...] = ()
    """The config keys that change what the loss measures."""

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> "type[Objective]":
        """The class to build for these config keys, if they call for another one."""
        return cls

    @abstractmethod
    def targets(self, corpus: Corpus) -> np.ndarray:
        """Each sequence's number of targets. The summed loss is divided by their total."""

    @abstractmethod
    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        """Columns with an entry for each sequence: `loss`, `reference`, `prediction`, and
        whatever the metrics need."""

    def all_scores(self, *arguments: Any) -> dict[str, Any]:
        """What `score` gives for these arguments, and what the added metrics' own `score` does."""
        scores = dict(self.score(*arguments))
        for name, added in self.added_metrics.items():
            values = added.score(self, *arguments)
            if values is None:
                continue
            if np.shape(values)[:1] != (len(arguments[0]),):  # A sum would go to every token.
                raise SeqexpError(f"The score of metrics.{name} needs an entry for each row of y.")
            scores[f"{name}_score"] = values
        return scores

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """A JSON object for each sequence of unlabelled input. `score()` evaluates `corpus`."""
        outputs = self.outputs(corpus, score())
        if "prediction" not in outputs:
            raise SeqexpError(
                f"{type(self).__name__} makes no predictions. Give it a `predict` method, or a "
                "`prediction` column among its `outputs`."
            )
        return ({"prediction": prediction} for prediction in outputs["prediction"])

    def initialise(self) -> None:
        """Load what only a new run needs, such as pretrained weights."""

    def fit_scoring(self, train: Corpus) -> None:
        """Take from the training split what scoring needs, and keep it in buffers."""

    def presented(self, corpus: Corpus) -> Corpus:
        """The corpus with any fields that depend on the task's keys, and so are not cached.

        It gets whole sequences, before any batching, and must keep their tokens.
        """
        return corpus

    def presenter(self) -> Callable[[Corpus], Corpus]:
        """For a stream: `presented` of each piece in turn, as far as the model's inputs go."""
        return self.presented

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        """Refuse data that cannot be used, or count what the user should know about it."""
        return Counter()

    def loss_host_work(self) -> list[HostWork]:
        """What `loss` asks of `batch.derived` in training, to be uploaded with the batch."""
        return []


class TokenObjective(Objective):
    """A loss that is a sum over tokens."""

    counted: ClassVar[str | None] = None
    """The token field that holds each token's number of targets. With None, each has one."""

    @abstractmethod
    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        """One loss for each real token.

        Args:
            y: (N, ...) the model's outputs at the batch's real tokens, row by row.
            batch: `batch.real(name)` gives a token field in the same order.

        Returns:
            (N,) losses, which are 0 at tokens that have no target.
        """

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        """For evaluation: (N, ...) tensors by name, with `loss` among them."""
        return {"loss": self.loss(y, batch)}

    def targets(self, corpus: Corpus) -> np.ndarray:
        if self.counted is None:
            return corpus.lengths
        return corpus.by_sequence(corpus.tokens[self.counted]).sums().astype(np.int64)

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        """Each sequence's sums of the loss, and of the scores that the metrics need."""
        needed = ["loss", *(column for name in self.metrics for column in metric(name).columns)]
        return {name: corpus.by_sequence(scores[name]).sums() for name in needed if name in scores}


class SequenceObjective(Objective):
    """A loss that needs all of a sequence's outputs at once."""

    reads_mean_and_last: bool = False
    """Whether `loss` and `score` read nothing of `y` and `lengths` but the mean output and the
    last. A step that is divided along time then keeps no others."""

    @abstractmethod
    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        """One loss for each sequence.

        Args:
            y: (B, T, ...) the model's outputs, in float32. Under windows they are put together
                from several forward passes.
            lengths: (B,) the real outputs in each row, which are fewer than its tokens if the
                model subsamples.
            batch: The whole sequences, under any strategy.

        Returns:
            (B,) losses, each summed over its sequence's targets.
        """

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        """For evaluation: (B, ...) tensors or lists of B strings, with `loss` among them."""
        return {"loss": self.loss(y, lengths, batch)}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return dict(scores)
