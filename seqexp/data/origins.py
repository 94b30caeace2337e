"""Which of the sources that `dataset.weights` names each sequence belongs to."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from seqexp.data.cache import Data
from seqexp.errors import SeqexpError, some

NO_SOURCE = -1


def sources_of(data: Data, split: str, names: Sequence[str]) -> np.ndarray:
    """(S,) the index of the name that is a whole word in each sequence's file, or else in its id.

    Every training sequence must have one, and every name a training sequence.
    """
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![^\W_])(?:{longest_first})(?![^\W_])")

    @cache
    def source(*texts: str) -> int:
        for text in texts:
            found = sorted(set(pattern.findall(text)))
            if len(found) > 1:
                raise SeqexpError(
                    f"{text} fits {' and '.join(found)} in dataset.weights. Use longer names."
                )
            if found:
                return names.index(found[0])
        return NO_SOURCE

    # Many ids are a file's name and a line's number.
    ids = [re.sub(r":\d[^:/]*$", "", id_) for id_ in data.splits[split].all_texts("id")]
    labels = list(zip(data.files(split), ids, strict=True))
    sources = np.array([source(*label) for label in labels])
    if split != "train":
        return sources
    unused = [name for index, name in enumerate(names) if index not in sources]
    if unused:
        raise SeqexpError(
            f"dataset.weights names {some(unused)}, which no training sequence has in its file or "
            f"id. Those are like {some(dict.fromkeys(file or id_ for file, id_ in labels))}."
        )
    left = dict.fromkeys(labels[i][0] or labels[i][1] for i in np.flatnonzero(sources == NO_SOURCE))
    if left:
        raise SeqexpError(
            f"dataset.weights names no source for {some(left)}. Add a word of each, with a weight "
            "of 0 if it is not to be trained on."
        )
    return sources
