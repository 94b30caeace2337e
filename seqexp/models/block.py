"""The pre-norm residual block of the backbones that differ only in their mixer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from torch import Tensor, nn

from seqexp.errors import SeqexpError
from seqexp.models.backbone import State
from seqexp.models.dropout import Dropout
from seqexp.models.linear import Linear
from seqexp.models.sequences import Sequences
from seqexp.models.stack import ResidualBlock, Stack
from seqexp.utils.declarations import reset_undeclared


class Mixer(nn.Module, ABC):
    """The layer of a block in which a token sees others. The block adds norms, residual
    connections, dropout and a feed-forward layer.

    The constructor takes the width H first, and then any of the model's config keys by name.
    """

    causal: ClassVar[bool] = True
    """Whether an output depends on no later token."""
    carries_state: ClassVar[bool] = True
    """Whether running a sequence in windows, handing the state on, equals running it at once."""
    packs: ClassVar[bool] = False
    """Whether a token reaches another only by the operations of `sequences`. The mixer then also
    gets packed tokens. A subclass that defines a method must declare it again."""
    state_shapes: State = None
    """Optional, as `Backbone.state_shapes` gives them."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        reset_undeclared(cls, packs=False)

    @abstractmethod
    def forward(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        """Mix the tokens of B sequences.

        Args:
            x: (B, T, H), with finite padding at the end. It may be (N, H) if the class `packs`.
            sequences: Their (B,) `lengths`, and operations such as a scan and a convolution.
            state: What the call before returned, as in `Backbone.forward`. None starts afresh.

        Returns:
            Outputs in the shape of `x`, and the state, which has B rows.
        """


class Block(ResidualBlock):
    """A mixer, and then the transformer's feed-forward layer, of `feed_forward` times the width."""

    def __init__(self, mixer: Mixer, size: int, feed_forward: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(size)
        self.mixer = mixer
        self.dropout = Dropout(dropout)
        self.feed_forward = None
        if feed_forward:
            inner = feed_forward * size
            self.feed_forward = nn.Sequential(
                nn.LayerNorm(size), Linear(size, inner), nn.GELU(), Linear(inner, size)
            )

    def forward(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        result = self.mixer(self.norm(x), sequences, state)
        if not isinstance(result, tuple) or len(result) != 2 or result[0].shape != x.shape:
            raise SeqexpError(
                f"{type(self.mixer).__name__}.forward must return (y, state), with y in the shape "
                f"of its input, {tuple(x.shape)}. A mixer without a state returns (y, None)."
            )
        mixed, state = result
        x = x + self.dropout(mixed)
        if self.feed_forward is not None:
            x = x + self.dropout(self.feed_forward(x))
        return x, state


class Blocks(Stack):
    """A linear layer, a block for each mixer, and a norm. The state is a list of the mixers'."""

    def __init__(
        self, input_size: int, size: int, mixers: Iterable[Callable[[], Mixer]],
        feed_forward: int, dropout: float,
    ) -> None:  # fmt: skip
        super().__init__()
        self.embed = Linear(input_size, size)
        self.blocks: Any = nn.ModuleList(Block(m(), size, feed_forward, dropout) for m in mixers)
        self.norm = nn.LayerNorm(size)
        self.dropout = Dropout(dropout)
        self.output_size = size

    def _shapes(self) -> State:
        return [block.mixer.state_shapes for block in self.blocks]

    def mix(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        x = self.embed(x).to(self.embed.weight.dtype)  # Autocast must not round the residuals.
        states = []
        for block, before in zip(self.blocks, state or [None] * len(self.blocks), strict=True):
            x, after = block(x, sequences, before)
            states.append(after)
        return self.dropout(self.norm(x)), states


def check_divides(size: int, heads: int) -> None:
    if size % heads:
        raise SeqexpError(f"model.hidden_size={size} must be a multiple of model.heads={heads}.")
