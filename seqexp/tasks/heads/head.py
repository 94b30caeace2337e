"""What every head is."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork, real_places
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Target
from seqexp.models.backbone import State
from seqexp.tasks.heads.output_lengths import OutputLengths
from seqexp.tasks.pooling import mean_and_last
from seqexp.tasks.task import Objective, SequenceObjective, TokenObjective


class Head(Objective):
    """Owns a loss, metrics, baselines, predictions and pictures, and knows no input.

    The constructor takes what the codec declares about the target and the size of the backbone's
    output, then the head's config keys.
    """

    predicts: ClassVar[type[Target]]
    """The kind of target."""
    inline: ClassVar[bool] = False
    """Whether its layers lie directly under the task, and not under `head`."""

    model: Callable[[Batch, State], tuple[Tensor, Tensor, State]]
    """The whole task's `forward`, for drawing samples."""
    carries_state: bool
    """Whether `model` can go on from a state."""
    output_lengths: OutputLengths
    """How many outputs `model` gives for an input's length."""

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "predicts") and cls.predicts.is_next:
            cls.predicts_next = True

    @classmethod
    def feedback_size(cls, target: Any) -> int:
        """The number of columns that `feedback` gives."""
        return 0

    def feedback(self, batch: Batch) -> list[Tensor]:
        """(B, T, ...) labels that are known by each token, to be added to the backbone's input."""
        return []

    def per_token(self, y: Tensor) -> Tensor:
        """Any part of the head that should run in each window, before the loss sees `y`."""
        return y


class TokenHead(Head, TokenObjective):
    """A head whose loss is a sum over tokens."""


class SequenceHead(Head, SequenceObjective):
    """A head whose loss needs all of a sequence's `y` at once."""


class PooledHead(SequenceHead):
    """A head that predicts from one vector for each sequence."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.pooled_size = 2 * size
        self.shortcut: nn.Module | None = None
        """The encoder's, where the task has one."""

    def pool(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        return mean_and_last(y, lengths)

    def vector(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        """(B, pooled_size) what the last layer reads."""
        pooled = self.pool(y, lengths, batch)
        if self.shortcut is None:
            return pooled
        if self.training:
            pooled = pooled * batch.derived(_backbone_kept)["kept"]
        return pooled + self.shortcut(batch)

    def loss_host_work(self) -> list[HostWork]:
        return [] if self.shortcut is None else [real_places, _backbone_kept]

    def loss_reads_inputs(self) -> bool:
        return self.shortcut is not None


def _backbone_kept(batch: Batch) -> dict[str, np.ndarray]:
    """(B, 1) is 0 for a random half of the sequences, which train the shortcut alone.

    Otherwise the shortcut would stop learning once the backbone had memorised the training labels.
    Unlike in stochastic depth nothing is rescaled, so evaluation sees what the other half saw.
    """
    return {"kept": (batch.random("shortcut", np.zeros(1, np.int64)) % 2).astype(np.float32)}


def places_of(corpus: Corpus, sequence: int) -> dict[str, list[Any]]:
    """What tells a user which token a prediction is for: its row in a table, or its word."""
    if "row" in corpus.tokens:
        return {"rows": corpus.by_sequence(corpus.tokens["row"])[sequence].tolist()}
    return {"words": corpus.text("words", sequence).split("\n")} if "words" in corpus.texts else {}


def lacks_past(corpus: Corpus, sequence: int, name: str) -> dict[str, str]:
    """What stands in place of the next label, where the input has none of the earlier ones."""
    return {
        "error": f"Sequence {corpus.name(sequence)} has no {name}, and this run predicts the next "
        "from those so far. Add them."
    }
