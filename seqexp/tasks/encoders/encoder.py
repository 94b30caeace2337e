"""What every encoder is."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Input
from seqexp.models.backbone import State
from seqexp.utils.declarations import nearest_nonempty, reset_undeclared


class Encoder(nn.Module, ABC):
    """Turns a batch's fields into a vector for each token, and knows no target.

    A subclass sets `reads`, and defines `forward` and a constructor that sets `output_size`:
    `__init__(source, backbone, ...)` gets an instance of `reads` that describes the input, a
    function that builds a backbone for an input size, and then the encoder's config keys.

    A subclass that defines a method must declare `tokenwise` and `keeps_length` again.
    """

    output_size: int

    reads: ClassVar[type[Input]]
    """The kind of input."""
    causal: ClassVar[bool] = True
    """Whether an output depends on no later token."""
    carries_state: ClassVar[bool] = True
    """Whether running a sequence in pieces, handing the state on, equals running it at once."""
    tokenwise: ClassVar[bool] = False
    """Whether an output depends on one token's fields alone, and each `seqexp.Dropout` gets
    (B, T, features). A packed step then gives it a batch of N rows, with one token in each."""
    keeps_length: ClassVar[bool | None] = None
    """True declares one output for each token. With None, a trial pass finds out."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        reset_undeclared(cls, tokenwise=False, keeps_length=None)

    @classmethod
    def can_read(cls, source: type[Input] | None) -> bool:
        return source is not None and issubclass(source, nearest_nonempty(cls.reads))

    @abstractmethod
    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        """Encode B rows of T tokens.

        Args:
            batch: The docstring of the kind in `reads` lists its fields.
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
