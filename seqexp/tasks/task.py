"""What every task is: a forward pass, and an objective on tokens or on whole sequences."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork
from seqexp.data.cache import Data
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import metric
from seqexp.models.backbone import State

Scores = dict[str, np.ndarray]
"""What `score` returned, in the corpus's order: an entry a token, or an entry a sequence."""


@dataclass(frozen=True)
class Baseline:
    """A simple model's `scores` for the whole test split, which the task's `outputs` takes.

    `notes` are sentences for the summary, on its settings and on whatever holds it back.
    """

    name: str
    scores: Scores
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Sampling:
    """How to draw samples. `folder` is for those that are files, such as pictures."""

    seed: int
    count: int
    temperature: float
    bias: float
    max_length: int | None
    folder: Path

    def __post_init__(self) -> None:
        for name, value in {"count": self.count, "max length": self.max_length}.items():
            if value is not None and not (isinstance(value, Integral) and value > 0):
                raise SeqexpError(f"The {name} must be above 0 and whole, not {value}.")
        if not 0 < self.temperature < np.inf:
            raise SeqexpError(f"The temperature must be above 0, not {self.temperature}.")
        if not self.bias >= 0:
            raise SeqexpError(f"The bias must be 0 or more, not {self.bias}.")


class Objective(nn.Module, ABC):
    """A loss, with its metrics, baseline, predictions and pictures. Tasks and heads have one."""

    predicts_next: ClassVar[bool] = False
    """Whether later inputs give its targets away, so that it needs a causal backbone."""
    joins: bool = False
    """Whether `batching=stateful` may join lines of text into one sequence for each lane. That
    suits only a `TokenTask` whose batches need nothing but token fields."""
    metrics: ClassVar[tuple[str, ...]] = ()
    """Besides the loss. `seqexp.metrics` has the known names and the columns that each needs.
    Any other name is a column whose sum is divided by the target count, and lower is better."""
    monitor: ClassVar[str] = "loss"
    """The metric that picks the best checkpoint, unless `trainer.monitor` is set."""
    label_parts: ClassVar[tuple[str, ...]] = ("head",)
    """The modules that fine-tuning makes anew where the labels differ."""
    generative: ClassVar[bool] = False
    """Whether the `predict` command always samples, taking the lines of its files as prompts."""
    continues: ClassVar[bool] = False
    """Whether its samples continue sequences in the data's own format, with `sample_after`."""
    loss_name: ClassVar[str | None] = None
    """A report compares the losses of tasks that share this. By default each task has its own."""
    loss_keys: tuple[str, ...] = ()
    """The config keys that change what the loss measures."""

    @abstractmethod
    def targets(self, corpus: Corpus) -> np.ndarray:
        """Each sequence's target count, by whose total the summed loss is divided."""

    @abstractmethod
    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        """Columns with an entry for each sequence: `loss`, `reference`, `prediction`, and
        whatever the metrics need."""

    def initialise(self) -> None:
        """Load what only a new run needs, such as pretrained weights."""

    def fit_scoring(self, train: Corpus) -> None:
        """Take from the training split what scoring needs, and keep it in buffers."""

    def presented(self, corpus: Corpus) -> Corpus:
        """With any fields that depend on the task's settings, and so are not in the cache.

        It gets whole sequences, before any batching, and must keep their tokens.
        """
        return corpus

    def loss_host_work(self) -> list[HostWork]:
        """What `loss` asks of `batch.derived` in training, to be uploaded with the batch."""
        return []

    def loss_reads_inputs(self) -> bool:
        """Whether a whole-sequence loss reads the input's vectors. If not, packing omits them."""
        return False

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        """Refuse data that cannot be used, or count what the user should know about it."""
        return Counter()

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]] | None:
        """A trivial model fitted to `train`: its name, and its `outputs` for `corpus`."""
        return None

    def baselines(self, data: Data) -> Iterable[Baseline]:
        """Further models to beat. They may learn from the training and validation splits."""
        return ()

    def breakdowns(self, corpus: Corpus, scores: Scores) -> dict[str, list[dict[str, float]]]:
        """Further tables of figures for `result.json`, beside those by length and position."""
        return {}

    def examples(self, outputs: dict[str, Any]) -> list[str]:
        """A few lines for the log that show what the model does."""
        return []

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        """Save PNG pictures of the test results into `folder`, which may not exist yet."""

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """A JSON object for each sequence of unlabelled input. `score()` evaluates `corpus`."""
        outputs = self.outputs(corpus, score())
        if "prediction" not in outputs:
            raise SeqexpError(
                f"{type(self).__name__} makes no predictions. Give it a `predict` method, or a "
                "`prediction` column among its `outputs`."
            )
        return ({"prediction": prediction} for prediction in outputs["prediction"])

    def sample(self, prompts: list[str], sampling: Sampling) -> Iterator[dict[str, Any]]:
        """`sampling.count` JSON objects for each prompt."""
        raise SeqexpError("This run's task does not draw samples. Give it files to predict for.")

    def sample_after(self, history: Corpus, sampling: Sampling) -> Iterator[dict[str, Any]]:
        """`sampling.count` JSON objects, each with a future of the one sequence in `history`."""
        raise SeqexpError("This run's task does not continue the sequences of a file.")


class TokenObjective(Objective):
    counted: ClassVar[str | None] = None
    """The token field that holds each token's number of targets. With None, each has one."""

    @abstractmethod
    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        """(N,) losses, from `y` (N, ...) at the real tokens."""

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        """For evaluation: (N, ...) tensors, `loss` among them."""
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
    """Under windows, `y` is put together from several calls of `forward`, and the `batch` that
    comes with it holds the whole sequences."""

    @abstractmethod
    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        """(B,) losses, each summed over its sequence's targets."""

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        """For evaluation: (B, ...) tensors or lists of B strings, `loss` among them."""
        return {"loss": self.loss(y, lengths, batch)}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return dict(scores)


class Task(Objective):
    """The constructor takes the `codec` and a `backbone` factory, then the task's config keys."""

    codec_type: ClassVar[type[Codec]]
    """The kind of data that it reads."""
    optional_parts: ClassVar[tuple[str, ...]] = ()
    """The modules that only some settings have, and that fine-tuning may therefore add or drop."""
    target_keys: ClassVar[tuple[str, ...]] = ()
    """Its keys that shape `label_parts`. Fine-tuning with other values makes those anew."""

    @abstractmethod
    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        """The per-token part: `y` (B, T, ...), its lengths, and the state to carry on."""

    def forward_host_work(self) -> list[HostWork]:
        """What `forward` asks of `batch.derived` in training, to be uploaded with the batch."""
        return []

    def passed_state(self, state: State) -> State:
        """What another sequence starts from under `trainer.state_passing`, given a final state."""
        return state

    def needs_padding(self) -> nn.Module | None:
        """A part that cannot take a packed batch, if there is one."""
        return self

    def named_parts(self) -> dict[str, nn.Module]:
        """The modules with parameters, by the names that `freeze` and `optim.groups` take."""
        return {
            n: m for n, m in self.named_modules() if n and next(m.parameters(), None) is not None
        }


class TokenTask(Task, TokenObjective):
    """A task whose loss is a sum over tokens."""


class SequenceTask(Task, SequenceObjective):
    """A task whose loss needs all of a sequence's `y` at once."""
