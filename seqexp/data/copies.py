"""Sequences that are equal as a model sees them, and the groups that such copies join."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import pairwise

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.corpus import Corpus, Ragged
from seqexp.data.kinds import Input, Sentences, Words
from seqexp.data.stacked import Stacked

_SHORT = 20
"""A sequence is short if it has fewer tokens than this, and than half the mean."""
_FEW_WORDS = 8
"""Texts that agree in fewer known words, and have <unk> for the rest, may only share a pattern."""
_HANDFUL = 10
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Copies:
    """Each sequence's key, which equal sequences share, and its length."""

    keys: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def are_few_inputs(self) -> bool:
        """Whether a handful of inputs recur, of which one held out would make no test set."""
        distinct = len(np.unique(self.keys))
        return distinct < _HANDFUL and len(self) >= 3 * distinct

    def originals(self, of_short: bool) -> np.ndarray:
        """The index of each sequence's first copy.

        Args:
            of_short: Whether short sequences have copies too. They recur by nature, as the
                headings of a text do. If not, each is its own original.
        """
        _, first, classes = np.unique(self.keys, return_index=True, return_inverse=True)
        shortest = 0 if of_short else min(_SHORT, self.lengths[first].mean() / 2)
        return np.where(self.lengths < shortest, np.arange(len(self)), first[classes])

    def joined(self, names: Sequence[str], least: int = 0) -> list[str]:
        """The sequences' groups, with the lowest name for all the groups that share a sequence.

        Copies can chain the groups into fewer than `least`, or into one that swallows half of the
        rest. Then short sequences join nothing, and if that does not help, no sequence does.
        """
        groups = Categorical.of(names)
        for of_short in (True, False):
            originals = self.originals(of_short)
            largest = max(np.bincount(originals).max(), np.bincount(groups.codes).max())
            components = _components(len(groups.values), groups.codes, groups.codes[originals])
            sizes = np.bincount(components[groups.codes])
            if len(sizes) >= least and 2 * (len(self) - sizes.max()) >= len(self) - largest:
                order = np.argsort(groups.values)
                _, lowest = np.unique(components[order], return_index=True)
                return groups.values[order[lowest]][components[groups.codes]].tolist()
        return list(names)


class InputHasher:
    """Collects the keys of encoded sequences.

    Args:
        kind: What the codec declares. If that names no fields, all token fields count.
        limit: The length to which training sequences are truncated.
    """

    def __init__(self, kind: Input | None, limit: int | None) -> None:
        self._kind = kind
        self._limit = limit
        self._keys = [np.zeros(0, np.uint64)]
        self._strict: list[np.ndarray] = []
        self._lengths = [np.zeros(0, np.int64)]

    def add(self, corpus: Corpus, continues: bool) -> None:
        """With `continues`, the corpus holds the next part of the last sequence."""
        if self._limit is not None and corpus.lengths.max() > self._limit:
            corpus = corpus.truncated(self._limit)
        keys = self._hash(corpus)
        if isinstance(self._kind, Words | Sentences) and "words" in corpus.texts:
            keys, strict = _with_spellings(keys, corpus, self._kind)
            self._strict.append(strict)
        if continues:
            self._keys[-1][-1:] = self._keys[-1][-1:] * _MULTIPLIER + keys
            self._lengths[-1][-1] += corpus.size
        else:
            self._keys.append(keys)
            self._lengths.append(corpus.lengths.copy())

    def copies(self) -> Copies:
        return Copies(np.concatenate(self._keys), np.concatenate(self._lengths))

    def strict_keys(self) -> np.ndarray:
        """For counting repeats. "What is <unk>?" is kept in one split, but is no repeat."""
        return np.concatenate(self._strict or self._keys)

    def _hash(self, corpus: Corpus) -> np.ndarray:
        kind = self._kind
        names = kind.fields if kind and kind.fields else sorted(corpus.tokens)
        fields = [_by_sequence(corpus, name) for name in names if name in corpus.tokens]
        keys = corpus.lengths.astype(np.uint64)
        if isinstance(kind, Sentences):
            # Letter case moves the ends of sentences, and so changes their number.
            keys[:] = 0
        for field in [*fields, *_past_labels(corpus)]:
            keys = keys * _MULTIPLIER + _digests(field)
        return keys


def _with_spellings(
    keys: np.ndarray, corpus: Corpus, kind: Words | Sentences
) -> tuple[np.ndarray, np.ndarray]:
    """The keys and the strict keys of texts. One with too many <unk> goes by its spelling."""
    ids = _by_sequence(corpus, kind.fields[0])
    unknown = Ragged(ids.values == kind.unknown, ids.offsets).sums()
    known = ids.lengths - unknown
    texts = corpus.all_texts("words")
    spelled = _digests(Ragged.of_texts(map(str.lower, texts) if kind.lowercase else texts))
    keys = np.where(unknown >= known, spelled, keys)
    return keys, np.where((unknown > 0) & (known < _FEW_WORDS), spelled, keys)


def _by_sequence(corpus: Corpus, name: str) -> Ragged:
    """All of each sequence's values in a token field."""
    field = corpus.tokens[name]
    if isinstance(field, Stacked):
        return Ragged(field.frames, field.offsets[corpus.offsets])
    if isinstance(field, Ragged):
        return Ragged(field.values, field.offsets[corpus.offsets])
    return corpus.by_sequence(field)


def _past_labels(corpus: Corpus) -> list[Ragged]:
    """The labels that a model of the next label reads. One that never changes is no input."""
    fields = [corpus.tokens[name] for name in ("past", "past_set") if name in corpus.tokens]
    if "past_tag" in corpus.tokens:
        tags = corpus.tokens["past_tag"]
        fields.append(tags - tags[corpus.offsets[:-1]].repeat(corpus.lengths))
    return [corpus.by_sequence(field) for field in fields]


def _digests(items: Ragged) -> np.ndarray:
    data = np.ascontiguousarray(items.values).reshape(-1).view(np.uint8).data
    offsets = items.offsets * (len(data) // max(1, len(items.values)))
    digests = [sha256(data[start:stop]).digest() for start, stop in pairwise(offsets.tolist())]
    return np.frombuffer(b"".join(digests), "<u8")[::4]


def _components(count: int, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Each node's connected component, given the two ends of each edge."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    graph = coo_matrix((np.ones(len(one), bool), (one, other)), shape=(count, count))
    return connected_components(graph, directed=False)[1]
