"""What a linear baseline sees of each kind of input."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from seqexp.data.corpus import Corpus, Ragged, offsets_of
from seqexp.data.kinds import Frames, Input, PenPoints, Sentences, Symbols, TableRows, Words
from seqexp.data.pretrained import PretrainedTokens
from seqexp.tasks.baselines.statistics import summary_statistics

_MOST_CATEGORIES = 100
"""The values of a column that get a dense feature each. Ids are in order of frequency."""
_BLOCK_VALUES = 1 << 20
_MOST_WORK = 400_000_000
"""The entries of a training matrix, times the number of outputs."""
_MOST_SYMBOLS, _MOST_ENTRIES, _MOST_READ = 10_000_000, 30_000_000, 200_000_000
_MOST_TERMS, _MOST_WEIGHTS = 500_000, 20_000_000


class Features(ABC):
    """A row of a matrix for each item. Items are the indices of sequences, or else of tokens."""

    name: str
    sparse: ClassVar[bool] = False
    settings: tuple[str, ...] = ()

    @abstractmethod
    def cost(self, corpus: Corpus, items: np.ndarray, outputs: int) -> np.ndarray:
        """Each item's share of the time and memory that fitting so many outputs may take."""

    @abstractmethod
    def fit(self, train: Corpus, items: np.ndarray, outputs: int) -> Any:
        """Learn the features, and give the items' matrix."""

    @abstractmethod
    def transform(self, corpus: Corpus, items: np.ndarray) -> Any: ...

    def notes(self, train: Corpus) -> list[str]:
        """Sentences for the summary, on what holds these features back."""
        return []


def features_of(source: Input, per_token: bool) -> list[list[Features]]:
    """For each baseline, the candidates among which validation chooses, the cheapest first."""
    match source:
        case TableRows() if per_token:
            return [[Standardised("each row alone", partial(row_alone, source))]]
        case _ if per_token:
            return []
        case PretrainedTokens(plain=Input() as plain):
            return features_of(plain, per_token)
        case Sentences():
            return [_bags(_words, 2, source.unknown, True), [Standardised("length", _lengths)]]
        case Symbols():
            spelled = isinstance(source, Words) and source.letters > 0
            longest, lowercase = (2, True) if spelled else (4, source.lowercase)
            return [_bags(partial(_words, field="inputs"), longest, source.unknown, lowercase)]
        case TableRows():
            statistics = [_statistics(partial(_table_rows, source), row_size(source))]
            largest = max(source.categories, default=0)
            if not largest or (source.size and largest <= _MOST_CATEGORIES):
                return [statistics]
            return [statistics, _bags(partial(_columns, "categories"), 2)]
        case Frames():
            size = source.size // source.stacked
            return [[_statistics(partial(_measurements, "frames", size), source.size)]]
        case PenPoints():
            size = 3 * source.stacked
            return [[_statistics(partial(_measurements, "points", size), size)]]
    return []


_Streams = Callable[[Corpus], list[Ragged]]


def _bags(
    streams: _Streams, longest: int, unknown: int | None = None, lowercase: bool = False
) -> list[Features]:
    return [TfIdf(streams, n, unknown, lowercase) for n in (1, longest)]


class TfIdf(Features):
    """TF-IDF of the n-grams up to `longest` in each of a corpus's `streams` of ids.

    N-grams with the `unknown` id are left out, since it is commoner in held-out text than in
    training. Where a corpus keeps the text `words`, with a line for each id, that is read in place
    of the ids, and the model's vocabulary plays no part.
    """

    name = "TF-IDF"
    sparse = True

    def __init__(
        self, streams: _Streams, longest: int, unknown: int | None, lowercase: bool
    ) -> None:
        self._streams, self._longest = streams, longest
        self._unknown, self._lowercase = unknown, lowercase
        self.settings = (f"ngram_range=(1, {longest})",)

    def cost(self, corpus: Corpus, items: np.ndarray, outputs: int) -> np.ndarray:
        symbols = np.sum([stream.lengths[items] for stream in self._streams(corpus)], axis=0)
        return symbols * self._longest / min(2 * _MOST_SYMBOLS, _MOST_WORK / outputs)

    def fit(self, train: Corpus, items: np.ndarray, outputs: int) -> Any:
        from sklearn.feature_extraction.text import TfidfTransformer

        documents = self._documents(train, items)
        # The term 0 keeps the vocabulary from being empty.
        occurrences = np.concatenate([*documents, np.zeros(1, np.uint64)])
        terms, counts = np.unique(occurrences, return_counts=True)
        most = min(_MOST_TERMS, _MOST_WEIGHTS // outputs)
        self._vocabulary = np.sort(terms[np.argsort(-counts, kind="stable")[:most]])
        self._weighting = TfidfTransformer(sublinear_tf=True)
        return self._weighting.fit_transform(self._counts(documents))

    def transform(self, corpus: Corpus, items: np.ndarray) -> Any:
        return self._weighting.transform(self._counts(self._documents(corpus, items)))

    def _counts(self, documents: list[np.ndarray]) -> Any:
        """As scikit-learn's CountVectorizer, which takes a minute for ten million words."""
        from scipy.sparse import csr_matrix

        terms = np.concatenate(documents)
        size = len(self._vocabulary)
        rows = np.repeat(np.arange(len(documents), dtype=np.int32), list(map(len, documents)))
        columns = self._vocabulary.searchsorted(terms).clip(max=size - 1).astype(np.int32)
        known = self._vocabulary[columns] == terms
        entries = np.ones(known.sum()), (rows[known], columns[known])
        return csr_matrix(entries, shape=(len(documents), size))

    def _documents(self, corpus: Corpus, items: np.ndarray) -> list[np.ndarray]:
        """Each item's terms."""
        streams = self._streams(corpus)
        documents, lengths = [], streams[0].lengths
        for item in items.tolist():
            if "words" in corpus.texts:
                text = corpus.text("words", item)
                words = (text.lower() if self._lowercase else text).encode().split(b"\n")
                # A truncated sequence keeps all of its text.
                ids = [np.fromiter(map(zlib.crc32, words[: lengths[item]]), np.uint32)]
            else:
                ids = [np.where(each[item] == self._unknown, -1, each[item]) for each in streams]
            documents.append(self._terms(ids))
        return documents

    def _terms(self, document: list[np.ndarray]) -> np.ndarray:
        """A 64-bit hash stands for each n-gram."""
        terms = []
        for number, stream in enumerate(document, 1):
            ids = stream.astype(np.uint64)
            grams = np.full(len(stream) + 1, number, np.uint64)
            known = np.ones(len(grams), bool)
            for start in range(self._longest):
                grams = grams[:-1] * np.uint64(0x9E3779B97F4A7C15) + ids[start:]
                known = known[:-1] & (stream[start:] >= 0)
                terms.append(grams[known])
        return np.concatenate(terms)

    def notes(self, train: Corpus) -> list[str]:
        if self._unknown is None or "words" in train.texts:
            return []
        (ids,) = (stream.values[:_MOST_SYMBOLS] for stream in self._streams(train))
        share = np.mean(ids == self._unknown)
        if not share:
            return []
        return [f"It has the model's vocabulary, which lacks {share:.1%} of the training text."]


def _words(corpus: Corpus, field: str = "words") -> list[Ragged]:
    """A pretrained model's corpus has no ids of words, but their text and their number."""
    if "plain_counts" in corpus.sequences:
        return [Ragged(np.zeros(0), offsets_of(corpus.sequences["plain_counts"][:, 0]))]
    words = corpus.tokens[field]
    if not isinstance(words, Ragged):
        return _columns(field, corpus)
    return [Ragged(words.values, words.offsets[corpus.offsets])]


def _columns(field: str, corpus: Corpus) -> list[Ragged]:
    return [corpus.by_sequence(ids) for ids in corpus.tokens[field].reshape(corpus.size, -1).T]


class Standardised(Features):
    """The dense `rows` of items. A NaN becomes the training mean.

    Args:
        reads: How many numbers `rows` reads for each token of a sequence, if it reads them all.
    """

    def __init__(
        self, name: str, rows: Callable[[Corpus, np.ndarray], np.ndarray], reads: int = 0
    ) -> None:
        self.name, self._rows, self._reads = name, rows, reads

    def cost(self, corpus: Corpus, items: np.ndarray, outputs: int) -> np.ndarray:
        width = self._rows(corpus, items[:1]).shape[1]
        fitting = np.full(len(items), width / min(_MOST_ENTRIES, _MOST_WORK / outputs))
        if not self._reads:
            return fitting
        return np.maximum(fitting, corpus.lengths[items] * self._reads / _MOST_READ)

    def fit(self, train: Corpus, items: np.ndarray, outputs: int) -> np.ndarray:
        from sklearn.impute import SimpleImputer
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        self._scaler = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
        return self._scaler.fit_transform(self._rows(train, items))

    def transform(self, corpus: Corpus, items: np.ndarray) -> np.ndarray:
        return self._scaler.transform(self._rows(corpus, items))


def _lengths(corpus: Corpus, items: np.ndarray) -> np.ndarray:
    counts = np.column_stack([_words(corpus)[0].lengths, corpus.lengths])
    counts = corpus.sequences.get("plain_counts", counts)[items]
    return np.hstack([counts, np.log(counts)])


_Read = Callable[[Corpus, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From the indices of tokens to their measurements, with NaN for missing ones, and their flags."""


def _statistics(read: _Read, size: int) -> Features:
    def rows(corpus: Corpus, items: np.ndarray) -> np.ndarray:
        block_of = corpus.lengths[items].cumsum() * size // _BLOCK_VALUES
        blocks = np.split(items, np.flatnonzero(np.diff(block_of)) + 1)
        return np.vstack([of_block(corpus, block) for block in blocks])

    def of_block(corpus: Corpus, items: np.ndarray) -> np.ndarray:
        lengths = corpus.lengths[items]
        shifts = corpus.offsets[items] - (lengths.cumsum() - lengths)
        indices = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return summary_statistics(*read(corpus, indices), lengths)

    return Standardised("summary statistics", rows, size)


def _measurements(
    field: str, size: int, corpus: Corpus, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of frames that are stacked into a token, the first stands for all."""
    return corpus.tokens[field][indices][:, :size].astype(float), np.zeros((len(indices), 0), bool)


def row_size(source: TableRows) -> int:
    return source.size + sum(min(count, _MOST_CATEGORIES) for count in source.categories)


def _table_rows(
    source: TableRows, corpus: Corpus, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The codec carries a value forward over those that are missing, which is undone here."""
    values, missing, flags = _table_fields(source, corpus, indices)
    values[:, : missing.shape[1]][missing] = np.nan
    return values, flags


def row_alone(source: TableRows, corpus: Corpus, indices: np.ndarray) -> np.ndarray:
    return np.hstack(_table_fields(source, corpus, indices))


def _table_fields(
    source: TableRows, corpus: Corpus, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, their mask, and a flag for each common category."""
    tokens = corpus.tokens
    none = np.zeros((len(indices), 0), bool)
    values = tokens["values"][indices] if source.size else none
    missing = tokens["missing"][indices] if source.size else none
    flags = [
        tokens["categories"][indices, column, None] == np.arange(min(count, _MOST_CATEGORIES))
        for column, count in enumerate(source.categories)
    ]
    return values.astype(float), missing, np.hstack([none, *flags])
