"""The usual baseline of tagging: each word gets the tag that it had most often in training."""

import numpy as np

from seqexp.data.corpus import Corpus


class WordTags:
    """The chances of each test token's tags. A word that training lacks goes by its lower-case
    form, and failing that by the tags of the words that training has only once.

    Args:
        tags: Of the training tokens. Those below 0 are left out.
        shares: Each tag's share of the training split.
    """

    def __init__(self, train: Corpus, test: Corpus, tags: np.ndarray, shares: np.ndarray) -> None:
        from scipy.sparse import csr_array

        known, self._levels = tags >= 0, []
        for ids in _forms(train, test):
            seen, shape = ids[: train.size][known], (ids.max() + 1, len(shares))
            counts = csr_array((np.ones(len(seen)), (seen, tags[known])), shape=shape)
            self._levels.append((counts, ids[train.size :]))
        once = np.bincount(seen)[seen] == 1
        rare = np.bincount(tags[known][once], minlength=len(shares))
        self._rare = (rare + shares) / (rare.sum() + 1)

    def chances(self, tokens: slice) -> np.ndarray:
        """Each form's counts get one more, shared out by the chances of the coarser form."""
        p = self._rare
        for counts, ids in self._levels:
            own = counts[ids[tokens]].toarray()
            p = (own + p) / (own.sum(axis=1, keepdims=True) + 1)
        return p


def _forms(*corpora: Corpus) -> list[np.ndarray]:
    """All tokens' ids, in lower case and as spelled. Spellings, where a corpus keeps them, are
    free of the model's vocabulary."""
    if "words" not in corpora[0].texts:
        return [np.concatenate([corpus.tokens["inputs"] for corpus in corpora])]
    numbers: dict[str, int] = {}
    spelled = np.fromiter(
        (
            numbers.setdefault(word, len(numbers))
            for corpus in corpora
            for sequence, length in enumerate(corpus.lengths.tolist())
            for word in corpus.text("words", sequence).split("\n")[:length]
        ),
        np.int32,
    )
    lower: dict[str, int] = {}
    folded = np.array([lower.setdefault(word.lower(), len(lower)) for word in numbers])
    return [folded[spelled], spelled]
