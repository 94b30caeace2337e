"""What every encoder is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Input
from seqexp.models.backbone import State
from seqexp.utils.declarations import reset_undeclared


class Encoder(nn.Module, ABC):
    """Turns a batch's fields into a vector for each token, and knows no target.

    The constructor takes what the codec declares about its input, a function that builds a
    backbone for an input size, and then the encoder's config keys. It sets `output_size`.

    A subclass that defines a method must declare `tokenwise` and `keeps_length` again.
    """

    output_size: int

    reads: ClassVar[type[Input]]
    """The kind of input."""
    causal: ClassVar[bool] = True
    """Whether an output depends on no later token."""
    carries_state: ClassVar[bool] = True
    """Whether running a sequence in pieces, handing the state on, equals running it whole."""
    tokenwise: ClassVar[bool] = False
    """Whether an output depends on its own token's fields alone. Such an encoder can take a packed
    step, in which it sees each token as a row of its own."""
    keeps_length: ClassVar[bool | None] = None
    """True declares one output for each token. With None, a trial pass finds out."""

    def __init_subclass__(cls) -> None:
        reset_undeclared(cls, tokenwise=False, keeps_length=None)

    @classmethod
    def can_read(cls, source: type[Input] | None) -> bool:
        return source is not None and issubclass(source, cls.reads)

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> "type[Encoder]":
        """The class to build for the task's config keys, if they call for another one."""
        return cls

    @abstractmethod
    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        """Encode a batch. The docstring of the kind in `reads` lists its fields.

        Args:
            state: What an earlier window returned for these rows, or None for a fresh start.

        Returns:
            The (B, T, output_size) vectors, their (B,) lengths, and any state to carry on.
        """

    def forward_host_work(self) -> list[HostWork]:
        """What `forward` asks of `batch.derived` in training, to be uploaded with the batch."""
        return []

    @property
    def shared_embedding(self) -> nn.Embedding | None:
        """The embedding of the input's symbols, to which a head may tie its weight."""
        return None

    def make_shortcut(self, size: int) -> nn.Module | None:
        """For `task.shortcut`: a linear path from a batch of whole sequences to (B, size)."""
        return None

    def initialise(self) -> None:
        """Load what only a new run needs, such as pretrained weights."""

    def inspect(self, corpus: Corpus, split: str) -> None:
        """Refuse data that cannot be used."""

    def draw(self, corpus: Corpus, folder: Path) -> None:
        """Save PNG pictures of the test split into `folder`."""
