"""What every encoder is."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Input
from seqexp.models.backbone import State


class Encoder(nn.Module, ABC):
    """Turns a batch's fields into a vector for each token, and knows no target.

    The constructor takes what the codec declares about its input and a factory of backbones, which
    most do not need. Then come the encoder's config keys. It sets `output_size`.
    """

    output_size: int

    reads: ClassVar[type[Input]]
    """The kind of input."""
    causal: ClassVar[bool] = True
    """Whether an output depends on no later token."""
    carries_state: ClassVar[bool] = True
    """Whether running a sequence in pieces equals running it whole."""
    tokenwise: ClassVar[bool] = True
    """Whether an output depends on its own token alone. A user's encoder is padded in any case."""
    inline: ClassVar[bool] = False
    """Whether its layers lie directly under the task, and not under `encoder`."""

    @abstractmethod
    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        """(B, T, D) vectors, their lengths, and any state to carry on, as a backbone gives them."""

    def forward_host_work(self) -> list[HostWork]:
        """What `forward` asks of `batch.derived` in training, to be uploaded with the batch."""
        return []

    def make_shortcut(self, size: int) -> nn.Module | None:
        """For `task.shortcut`: a linear path from a batch of whole sequences to (B, size)."""
        return None

    def finish(self) -> None:
        """Draw any first weights that come after the backbone's and the head's."""

    def initialise(self) -> None:
        """Load what only a new run needs, such as pretrained weights."""

    def inspect(self, corpus: Corpus, split: str) -> None:
        """Refuse data that cannot be used."""

    def draw(self, corpus: Corpus, folder: Path) -> None:
        """Save PNG pictures of the test split into `folder`."""
