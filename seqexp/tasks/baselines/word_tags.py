"""The usual baseline of tagging: each word gets the tag that it had most often in training."""

import numpy as np

from seqexp.data.corpus import Corpus


class WordTags:
    """The probabilities of each test token's tags.

    A word that training lacks goes by its lower-case form, and failing that by the tags of the
    words that training has only once. `shares` holds each tag's share of the training split.
    """

    def __init__(self, train: Corpus, test: Corpus, shares: np.ndarray) -> None:
        from scipy.sparse import csr_array

        tagged = train.tokens["tag"] >= 0
        tags = train.tokens["tag"][tagged]
        self._forms = []
        for ids in _forms(train, test):
            seen = ids[: train.size][tagged]
            counts = csr_array((np.ones(len(seen)), (seen, tags)), (ids.max() + 1, len(shares)))
            self._forms.append((counts, ids[train.size :]))
        once = np.bincount(seen)[seen] == 1
        rare = np.bincount(tags[once], minlength=len(shares))
        self._rare = (rare + shares) / (rare.sum() + 1)

    def probs(self, tokens: slice) -> np.ndarray:
        """Each form's counts get one more, shared out by the probabilities of the coarser form."""
        probs = self._rare
        for table, ids in self._forms:
            counts = table[ids[tokens]].toarray()
            probs = (counts + probs) / (counts.sum(axis=1, keepdims=True) + 1)
        return probs


def _forms(*corpora: Corpus) -> list[np.ndarray]:
    """All tokens' ids, in lower case and as spelled. Spellings, where a corpus keeps them, are
    free of the model's vocabulary."""
    if "words" not in corpora[0].texts:
        return [np.concatenate([corpus.tokens["inputs"] for corpus in corpora])]
    numbers: dict[str, int] = {}
    words = (
        word
        for corpus in corpora
        for sequence, length in enumerate(corpus.lengths.tolist())
        for word in corpus.text("words", sequence).split("\n")[:length]
    )
    spelled = np.fromiter((numbers.setdefault(word, len(numbers)) for word in words), np.int32)
    lower: dict[str, int] = {}
    folded = np.array([lower.setdefault(word.lower(), len(lower)) for word in numbers])
    return [folded[spelled], spelled]
