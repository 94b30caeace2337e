"""What every head is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork
from seqexp.data.kinds import Input, Target
from seqexp.models.backbone import BackboneFactory, PoolingBackbone, State
from seqexp.tasks.objective import Objective, SequenceObjective, TokenObjective
from seqexp.tasks.probe import Probe
from seqexp.utils.declarations import nearest_nonempty, reset_undeclared


@dataclass(frozen=True)
class Upstream:
    """What a head may borrow from the parts before it, by taking an argument named `upstream`.

    Attributes:
        source: What the codec declares about its input.
        make_backbone: Builds a further backbone for an input size.
        embedding: The encoder's embedding of the input's symbols, if it has one.
        make_shortcut: Builds the encoder's linear path from whole sequences to a vector size.
        encoded_size: The size of the encoder's vector for a token.
        tokenwise: Whether that vector depends on its own token alone.
        pooling: The backbone, if it pools its own outputs.
    """

    source: Input
    make_backbone: BackboneFactory
    embedding: nn.Embedding | None
    make_shortcut: Callable[[int], nn.Module | None]
    encoded_size: int
    tokenwise: bool
    pooling: PoolingBackbone | None = None

    def pooled_size(self, size: int) -> int:
        """That of a sequence's vector, where the backbone's outputs have this size."""
        return 2 * size if self.pooling is None else sum(self.pooling.members)


class Head(Objective):
    """An output layer with its loss, metrics and predictions.

    `__init__(target, size, ...)` gets an instance of `predicts` that describes the labels, the
    size H of the backbone's output, and then the head's config keys.
    """

    predicts: ClassVar[type[Target]]
    """The kind of target. Its docstring lists the batch's fields."""
    reads: ClassVar[type[Input]] = Input
    """The kind of input, for a head that reads fields of it."""
    tokenwise: ClassVar[bool] = True
    """As an encoder's, for `run_encoder`, `feedback` and `per_token`. A head without them is
    tokenwise. Any other must declare it, and so must its subclasses that define a method."""
    label_parts: ClassVar[tuple[str, ...] | None] = None
    """The modules that fine-tuning makes anew where the labels differ. None means all."""
    optional_parts: ClassVar[tuple[str, ...]] = ()
    """The modules that only some settings have, and that fine-tuning may therefore add or drop."""
    target_keys: ClassVar[tuple[str, ...]] = ()
    """The config keys that shape `label_parts`. Fine-tuning with other values makes those anew."""

    model_probe: Probe
    """Tells how many outputs the model gives. Its `task` is the model, for drawing samples."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if hasattr(cls, "predicts"):
            cls.predicts = nearest_nonempty(cls.predicts)
            cls.predicts_next |= cls.predicts.is_next
        hooks = ("run_encoder", "feedback", "per_token")
        runs_only_in_loss = all(getattr(cls, name) is getattr(Head, name) for name in hooks)
        reset_undeclared(cls, tokenwise=runs_only_in_loss)

    @classmethod
    def for_input(cls, source: Input) -> "type[Head]":
        """The class to build for this kind of input, if it calls for another one."""
        return cls

    @classmethod
    def feedback_size(cls, target: Any) -> int:
        """The total width of what `feedback` gives. It may take config keys by name too."""
        return 0

    def run_encoder(
        self, encoder: nn.Module, batch: Batch, state: State
    ) -> tuple[Tensor, Tensor, State]:
        """A head that predicts the input hides it here, before the encoder or after it."""
        return encoder(batch, state)

    def forward_host_work(self) -> list[HostWork]:
        """What `run_encoder` asks of `batch.derived` in training, to be uploaded with the batch."""
        return []

    def feedback(self, batch: Batch) -> list[Tensor]:
        """(B, T, n) labels that are known by each token, to be added to the backbone's input."""
        return []

    def per_token(self, y: Tensor) -> Tensor:
        """(B, T, H) to (B, T, ...): any layer that should run in each window, before the loss."""
        return y


class TokenHead(Head, TokenObjective):
    """A head whose loss is a sum over tokens.

    A subclass sets `predicts`, and defines `__init__(target, size, ...)` and `loss(y, batch)`,
    which turns the (N, H) outputs at the real tokens into (N,) losses.
    """


class SequenceHead(Head, SequenceObjective):
    """A head whose loss needs all of a sequence's outputs at once.

    A subclass sets `predicts`, and defines `__init__(target, size, ...)`, `targets(corpus)` and
    `loss(y, lengths, batch)`, which turns (B, T, H) outputs of (B,) lengths into (B,) losses.
    """
