"""Fitting a linear baseline once for each dataset, at a bounded cost."""

import hashlib
import logging
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from threadpoolctl import threadpool_limits

from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.data.sources import hash_of
from seqexp.data.stamps import cache_folder
from seqexp.errors import SeqexpError
from seqexp.tasks.baselines.features import Features
from seqexp.tasks.baselines.learners import Learner, Linear, Link
from seqexp.utils.atomic import replacing
from seqexp.utils.randomness import generator

log = logging.getLogger(__name__)

_VERSION = 3
"""Raise it whenever the same data comes to give other predictions."""
_MOST_ITEMS = 200_000
_MOST_PREDICTIONS = 100_000_000
_PATIENCE = 2
"""The search ends after so many settings that are no better, since the last are the slowest."""
_BLOCK = 4096

Labels = Callable[[Corpus], tuple[np.ndarray, np.ndarray]]
"""The label of each item, which is a sequence or a token, and whether it is known."""
Fitted = tuple[np.ndarray, list[str]]
"""The predictions for each item of the test split, and sentences on how they came about."""


class _Sample(NamedTuple):
    """As many of a split's `total` labelled items as can be afforded."""

    items: np.ndarray
    labels: np.ndarray
    total: int


class _Trial(NamedTuple):
    loss: float
    features: Features
    setting: str
    model: Linear
    link: Link
    notes: list[str]


@dataclass(frozen=True)
class LinearBaseline:
    """A linear model, whose features and regularisation are chosen on the validation split."""

    candidates: list[Features]
    learner: Learner
    labels: Labels
    per_token: bool

    @property
    def name(self) -> str:
        return f"{self.candidates[0].name}, {self.learner.name}"

    def predict(self, data: Data) -> Fitted:
        """Fit the model, or read the cache. Jobs that start together wait for the first."""
        count = self._count(data.splits["test"]) * self.learner.outputs
        if count > _MOST_PREDICTIONS * max(1, data.allowance):
            raise SeqexpError(
                f'"{self.name}" would make over {_MOST_PREDICTIONS:,} test predictions. '
                "trainer.baselines=true fits it even so."
            )
        path = cache_folder() / "baselines" / f"{self._key(data)[:24]}.npz"
        with ExitStack() as stack:
            with suppress(OSError):  # The cache may be read-only.
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(path.with_suffix(".lock")))
            damaged = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
            with suppress(*damaged), path.open("rb") as file, np.load(file) as stored:
                return stored["predictions"], stored["notes"].tolist()
            log.info("Fitting the baseline %r.", self.name)
            predictions, notes = self._fit(data)
            with suppress(OSError, SeqexpError), replacing(path) as new, new.open("wb") as out:
                np.savez(out, predictions=predictions, notes=np.array(notes))
            return predictions, notes

    def _count(self, corpus: Corpus) -> int:
        return corpus.size if self.per_token else len(corpus)

    def _key(self, data: Data) -> str:
        """The cache key. The data's fingerprint covers neither its labels nor its presentation."""
        digest = hashlib.sha256()
        for corpus in data.splits.values():
            for array in (corpus.offsets, self.labels(corpus)[0]):
                digest.update(np.ascontiguousarray(array).data)
        if "group" in data.splits["train"].texts:
            digest.update(data.splits["train"].texts["group"].values.tobytes())
        how = [_VERSION, version("scikit-learn"), self.name, repr(self.learner), self.per_token]
        return hash_of([*how, data.fingerprint, str(data.allowance), digest.hexdigest()])

    def _fit(self, data: Data) -> Fitted:
        from sklearn.exceptions import ConvergenceWarning

        apart = replace(data.first_stage or data, allowance=data.allowance)
        valid = self._sample(apart, "valid", self.candidates[-1])
        # With one thread the figures do not depend on `trainer.threads`.
        with threadpool_limits(1), warnings.catch_warnings():
            # A fit that stops early is still judged on validation.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            searches = (self._search(features, apart, valid) for features in self.candidates)
            best = min(chain.from_iterable(searches), key=attrgetter("loss"))
            if data.first_stage:
                best = self._refitted(best, data)
            test = data.splits["test"]
            return self._predictions(best.features, best.model, best.link, test), best.notes

    def _predictions(
        self, features: Features, model: Linear, link: Link, test: Corpus
    ) -> np.ndarray:
        items = np.arange(self._count(test))
        blocks = (
            features.transform(test, block) for block in np.split(items, items[_BLOCK::_BLOCK])
        )
        return np.concatenate([link(model(x)).astype(np.float32) for x in blocks])

    def _search(self, features: Features, data: Data, valid: _Sample) -> Iterator[_Trial]:
        x, labels, notes = self._training_set(features, data)
        valid_x = features.transform(data.splits["valid"], valid.items)
        losses = []
        for setting, model in self.learner.path(x, labels):
            margins = model(valid_x)
            link = self.learner.link(margins, valid.labels)
            losses.append(self.learner.loss(link(margins), valid.labels))
            chosen = f"Validation chose {' and '.join([*features.settings, setting])}."
            yield _Trial(losses[-1], features, setting, model, link, [chosen, *notes])
            if len(losses) - np.argmin(losses) > _PATIENCE:
                return

    def _refitted(self, trial: _Trial, data: Data) -> _Trial:
        """The same setting, on the training and validation data together."""
        x, labels, notes = self._training_set(trial.features, data)
        path = self.learner.path(x, labels)
        model = next(model for setting, model in path if setting == trial.setting)
        return trial._replace(model=model, notes=[trial.notes[0], *notes])

    def _training_set(self, features: Features, data: Data) -> tuple[Any, np.ndarray, list[str]]:
        """Fit the features. Returns their matrix, its labels, and the notes."""
        train = data.splits["train"]
        sample = self._sample(data, "train", features)
        notes = features.notes(train)
        if len(sample.items) < sample.total:
            noun = "tokens" if self.per_token else "sequences"
            notes.append(
                f"To bound its cost, it is fitted to a random {len(sample.items):,} of the "
                f"{sample.total:,} labelled training {noun}. trainer.baselines=true uses them all."
            )
        return features.fit(train, sample.items, self.learner.outputs), sample.labels, notes

    def _sample(self, data: Data, split: str, features: Features) -> _Sample:
        corpus = data.splits[split]
        labels, known = self.labels(corpus)
        every = np.flatnonzero(known)
        most = int(min(len(every), _MOST_ITEMS * data.allowance))
        drawn = generator(0, 0, "baseline").choice(every, most, False)
        spent = features.cost(corpus, drawn, self.learner.outputs).cumsum()
        items = np.sort(drawn[: max(1, spent.searchsorted(data.allowance, "right"))])
        return _Sample(items, labels[items], len(every))
