"""What every head is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.kinds import Input, Target
from seqexp.models.backbone import BackboneFactory
from seqexp.tasks.objective import Objective, SequenceObjective, TokenObjective
from seqexp.tasks.probe import Probe


@dataclass(frozen=True)
class Upstream:
    """What a head may borrow from the parts before it, by taking an argument named `upstream`.

    Attributes:
        source: What the codec declares about its input.
        make_backbone: Builds a further backbone for an input size.
        embedding: The encoder's embedding of the input's symbols, if it has one.
        make_shortcut: Builds the encoder's linear path from whole sequences to a vector size.
    """

    source: Input
    make_backbone: BackboneFactory
    embedding: nn.Embedding | None
    make_shortcut: Callable[[int], nn.Module | None]


class Head(Objective):
    """An output layer with its loss, metrics and predictions.

    The constructor takes what the codec declares about the target, the size of the backbone's
    output, and then the head's config keys.
    """

    predicts: ClassVar[type[Target]]
    """The kind of target."""
    reads: ClassVar[type[Input]] = Input
    """The kind of input, for a head that reads fields of it."""
    tokenwise: ClassVar[bool] = True
    """Whether `feedback` depends on each token's own fields alone, as a packed step needs."""
    label_parts: ClassVar[tuple[str, ...] | None] = None
    """The modules that fine-tuning makes anew where the labels differ. None means all."""
    optional_parts: ClassVar[tuple[str, ...]] = ()
    """The modules that only some settings have, and that fine-tuning may therefore add or drop."""
    target_keys: ClassVar[tuple[str, ...]] = ()
    """The config keys that shape `label_parts`. Fine-tuning with other values makes those anew."""
    encoder_defaults: ClassVar[Mapping[str, Any]] = {}
    """Config keys that it needs of the encoder, unless the config gives other values."""

    probe: Probe
    """Tells how many outputs the model gives. `probe.task` is the whole model."""

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "predicts") and cls.predicts.is_next:
            cls.predicts_next = True
        # The declaration is about one `feedback`, so a new one has to make its own.
        if "feedback" in vars(cls):
            cls.tokenwise = vars(cls).get("tokenwise", False)

    @classmethod
    def feedback_size(cls, target: Any) -> int:
        """The total width of what `feedback` gives. It may take config keys by name too."""
        return 0

    def feedback(self, batch: Batch) -> list[Tensor]:
        """(B, T, n) labels that are known by each token, to be added to the backbone's input."""
        return []

    def per_token(self, y: Tensor) -> Tensor:
        """(B, T, H) to (B, T, ...): any layer that should run in each window, before the loss."""
        return y


class TokenHead(Head, TokenObjective):
    """A head whose loss is a sum over tokens. Set `predicts`, and define `loss`."""


class SequenceHead(Head, SequenceObjective):
    """A head whose loss needs whole sequences. Set `predicts`, and define `loss` and `targets`."""
