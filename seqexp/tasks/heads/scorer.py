"""The kind of label that a head predicts, whichever items have one: sequences or tokens."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from seqexp.data.corpus import Corpus, Ragged
from seqexp.data.targets import LabelTarget
from seqexp.metrics.pseudovalues import auprc, auroc, pseudovalues
from seqexp.tasks.baselines.learners import Learner
from seqexp.tasks.objective import Scores

Fields = Callable[[str], Tensor]
"""Gives a batch's field by name, with an entry for each item."""

MOST_RANKED = 256
"""With more classes or labels there is no AUROC or AUPRC, and not all probabilities are given."""
MOST_WRITTEN = 5_000_000
"""The outputs leave out probabilities that are more than this many numbers, or about 100 MB."""


@dataclass(frozen=True)
class Items:
    """The sequences or the tokens of a corpus, as the things that have a label.

    Attributes:
        fields: The corpus's fields that have an entry for each item.
        offsets: Where each sequence's items start, and where the last one's end.
        noun: What to call the items in messages and pictures.
    """

    corpus: Corpus
    fields: Mapping[str, Any]
    offsets: np.ndarray
    noun: str

    def __len__(self) -> int:
        return int(self.offsets[-1])

    @property
    def sequence(self) -> np.ndarray:
        """The sequence to which each item belongs."""
        return np.repeat(np.arange(len(self.corpus)), np.diff(self.offsets))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """From a value for each item to a sum for each sequence."""
        return Ragged(values, self.offsets).sums()


class Scorer(nn.Module, ABC):
    """The output layer, the loss, the metrics and the baselines of one kind of label."""

    target: LabelTarget
    trivial_name: str
    """The name of the baseline that ignores the input."""

    def announce(self) -> None:
        """Log what the user should know of the metrics, at the start of a new run."""

    @abstractmethod
    def make_layer(self, size: int) -> nn.Module:
        """The output layer for (items, size) vectors."""

    @abstractmethod
    def score(self, output: Tensor, fields: Fields) -> dict[str, Tensor]:
        """From the layer's output: each item's `loss`, and what `outputs` needs."""

    def loss(self, output: Tensor, fields: Fields) -> Tensor:
        return self.score(output, fields)["loss"]

    @abstractmethod
    def labels(self, items: Items) -> tuple[np.ndarray, np.ndarray]:
        """Each item's label as a baseline learns it, and whether it is a target."""

    def left_out(self, items: Items) -> Counter[str]:
        """Counts of the items that have no loss, by the reason."""
        return +Counter({unlabelled_note(items): int((~self.labels(items)[1]).sum())})

    @abstractmethod
    def outputs(self, items: Items, scores: Scores) -> dict[str, Any]:
        """Columns with an entry for each sequence."""

    @abstractmethod
    def predictions(self, scores: Scores) -> list[dict[str, Any]]:
        """A JSON object for each item."""

    @abstractmethod
    def trivial_scores(self, items: Items, train: np.ndarray) -> Scores:
        """As `score`, for the best guess that ignores the input, given the training labels."""

    @abstractmethod
    def learners(self, sparse: bool) -> list[Learner]:
        """The linear baselines, for sparse or dense features."""

    @abstractmethod
    def baseline_scores(self, items: Items, predicted: np.ndarray) -> Scores:
        """As `score`, for a learner's predictions."""

    @abstractmethod
    def draw(self, items: Items, scores: Scores, folder: Path) -> None:
        """Save pictures of the test results."""


def ranking_columns(
    true: np.ndarray, probs: np.ndarray, sequence: np.ndarray, count: int
) -> dict[str, np.ndarray]:
    """The (count,) pseudo-values of AUROC and AUPRC, as means over the labels that have them.

    Args:
        true: (N, K) whether each item has each label, whose probabilities are in `probs`.
        sequence: (N,) the sequence to which each item belongs.
    """
    defined = np.flatnonzero(true.any(axis=0) & ~true.all(axis=0))
    columns = {}
    for name, measure in {"auroc": auroc, "auprc": auprc}.items():
        by_label = (measure(true[:, k], probs[:, k]) for k in defined)
        columns[f"{name}_pseudovalue"] = pseudovalues(by_label, sequence, count)
    return columns


def unlabelled_note(items: Items) -> str:
    if items.noun == "tokens":
        return "tokens with no label to predict, not scored"
    return "sequences without a label, not scored"
