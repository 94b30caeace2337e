"""What the trainer runs: a forward pass over a batch's tokens, and an objective."""

from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork, PackedStep
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus
from seqexp.models.backbone import State
from seqexp.models.decoding import NextTokens
from seqexp.tasks.objective import Objective, Scores, SequenceObjective, TokenObjective
from seqexp.tasks.protocols import Draws
from seqexp.utils.declarations import reset_undeclared


class Task(nn.Module, ABC):
    carries_state: bool = True
    """Whether running a sequence in pieces, handing the state on, equals running it at once."""
    keeps_length: bool | None = None
    """True declares one output for each token. With None, a `Probe` finds out."""
    batch_first_dropout: bool = False
    """Whether each `seqexp.Dropout` in `forward` gets (B, T, features). If not, trials find out."""
    label_parts: tuple[str, ...] = ("head",)
    """The modules that fine-tuning makes anew where the labels differ."""
    optional_parts: tuple[str, ...] = ()
    """The modules that only some settings have, and that fine-tuning may therefore add or drop."""
    target_keys: tuple[str, ...] = ()
    """The config keys that shape `label_parts`. Fine-tuning with other values makes those anew."""

    @property
    @abstractmethod
    def objective(self) -> Objective:
        """The loss on this task's outputs."""

    @abstractmethod
    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        """Run the model over a padded batch.

        Args:
            batch: B rows of T tokens, which are whole sequences or windows of them.
            state: What an earlier window returned for these rows, or None for a fresh start.

        Returns:
            The (B, T, ...) outputs `y`, their (B,) lengths, and the state to carry on.
        """

    def next_output(self, batch: Batch, state: State, tokens: NextTokens) -> tuple[Tensor, State]:
        """The (B, ...) outputs for one more token, and a state that only this method takes."""
        y, _, state = self(batch, state)
        return y[:, -1], state

    def needs_padding(self) -> nn.Module | None:
        """A part that cannot take a packed step. With None, `forward_packed` must work."""
        return self

    def forward_packed(
        self, batch: PackedStep, state: State, wants_state: bool
    ) -> tuple[Tensor, State]:
        """As `forward`, without padding: the (N, ...) outputs, and a state for each sequence."""
        raise NotImplementedError

    def forward_host_work(self) -> list[HostWork]:
        """What `forward` asks of `batch.derived` in training, to be uploaded with the batch."""
        return []

    def passed_state(self, state: State) -> State:
        """What another sequence starts from under `trainer.state_passing`, given a final state."""
        return state

    def initialise_parts(self) -> None:
        """Load what only a new run needs, such as pretrained weights."""
        self.objective.initialise()

    def inspect_split(self, corpus: Corpus, split: str) -> Counter[str]:
        """Refuse data that cannot be used, or count what the user should know about it."""
        return self.objective.inspect(corpus, split)

    def draw_pictures(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        """Save PNG pictures of the test results into `folder`."""
        if isinstance(self.objective, Draws):
            self.objective.draw(corpus, scores, folder)


class CustomTask(Task, Objective):
    """A model and its loss in one class, for one that is not an encoder, a backbone and a head.

    `__init__(codec, backbone, ...)` gets the fitted codec, a function that builds a backbone for
    an input size, and then the task's config keys.
    """

    codec_type: ClassVar[type[Codec]]
    """The codec whose fields it reads."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        reset_undeclared(cls, keeps_length=None, batch_first_dropout=False)

    @property
    def objective(self) -> Objective:
        return self


class TokenTask(CustomTask, TokenObjective):
    """A custom task whose loss is a sum over tokens.

    A subclass sets `codec_type`, and defines `__init__(codec, backbone, ...)`, `forward` and
    `loss(y, batch)`, which turns the (N, ...) outputs at the real tokens into (N,) losses.
    """


class SequenceTask(CustomTask, SequenceObjective):
    """A custom task whose loss needs all of a sequence's outputs at once.

    A subclass sets `codec_type`, and defines `__init__(codec, backbone, ...)`, `forward`, `targets`
    and `loss(y, lengths, batch)`, which turns (B, T, ...) outputs of (B,) lengths into (B,) losses.
    """
