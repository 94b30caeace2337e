"""What a head or a custom task may offer besides its loss. Defining the method is enough."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.tasks.objective import Scores


@dataclass(frozen=True)
class Baseline:
    """A simple model's result on the test split.

    Attributes:
        name: What tables call it.
        scores: Arrays for the whole test split, under the names that the `score` method uses.
        notes: Sentences for the summary, on its settings and on whatever holds it back.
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
    top_k: int | None = None
    top_p: float = 1.0
    stop: Sequence[str] = ()

    def __post_init__(self) -> None:
        counts = {"count": self.count, "max length": self.max_length, "top-k": self.top_k}
        for name, value in counts.items():
            if value is not None and not (isinstance(value, Integral) and value > 0):
                raise SeqexpError(f"The {name} must be above 0 and whole, not {value}.")
        if not 0 <= self.temperature < np.inf:
            raise SeqexpError(f"The temperature must be 0 or more, not {self.temperature}.")
        if not 0 < self.top_p <= 1:
            raise SeqexpError(f"The top-p must be above 0 and at most 1, not {self.top_p}.")
        if not all(isinstance(stop, str) and stop for stop in self.stop):
            raise SeqexpError(f"Each stop must be a text that is not empty, unlike in {self.stop}.")
        if not self.bias >= 0:
            raise SeqexpError(f"The bias must be 0 or more, not {self.bias}.")

    def refuse_text_options(self) -> None:
        """For a task that draws numbers."""
        if self.temperature == 0 or self.top_k or self.top_p < 1 or self.stop:
            raise SeqexpError("Top-k, top-p, stop and a temperature of 0 are for samples of text.")


@runtime_checkable
class HasTrivialBaseline(Protocol):
    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]] | None:
        """A trivial model fitted to `train`: its name, and its `outputs` for `corpus`."""


@runtime_checkable
class HasBaselines(Protocol):
    def baselines(self, data: Data) -> Iterable[Baseline]:
        """Further models to beat. They may learn from the training and validation splits."""


@runtime_checkable
class HasBreakdowns(Protocol):
    def breakdowns(self, corpus: Corpus, scores: Scores) -> dict[str, list[dict[str, float]]]:
        """Further tables of figures for `result.json`, beside those by length and position."""


@runtime_checkable
class HasExamples(Protocol):
    def examples(self, outputs: dict[str, Any]) -> list[str]:
        """A few lines for the log that show what the model does."""


@runtime_checkable
class Draws(Protocol):
    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        """Save PNG pictures of the test results into `folder`, which may not exist yet."""


@runtime_checkable
class Samples(Protocol):
    """With a true attribute `generative`, the `predict` command samples without being asked to,
    and takes the lines of its files as prompts."""

    def sample(self, prompts: list[str], sampling: Sampling) -> Iterator[dict[str, Any]]:
        """`sampling.count` JSON objects for each prompt."""


@runtime_checkable
class ContinuesSequences(Protocol):
    def sample_after(self, history: Corpus, sampling: Sampling) -> Iterator[dict[str, Any]]:
        """`sampling.count` JSON objects, each with a future of the one sequence in `history`."""
