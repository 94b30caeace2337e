"""Which spellings count as one label, and columns of labels. `targets.py` fits targets to them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.errors import SeqexpError

Key = str | float
LabelColumn = np.ndarray | Categorical
"""Floats, of which NaN is missing, or texts, of which "" is."""

Similar = Literal["merge", "keep"]
"""What becomes of labels that differ only in punctuation."""

LONGEST_NUMBER = 1e15
"""A longer run of digits is a code, which a float would round into its neighbours."""
UNSEEN = -1
"""The class of a label that the training split lacks."""
UNLABELLED = -2

_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[\s_\u2010-\u2014-]+(?=[^\W\d_])")


def text_of(cell: Any) -> str:
    """The cell as stripped text, which is empty for None and NaN. HDF5 gives texts as bytes."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    return "" if cell is None or cell != cell else str(cell).strip()


def spell_number(number: float) -> str:
    """The shortest spelling, in which 2.0 is "2"."""
    return repr(number).removesuffix(".0")


@lru_cache(maxsize=4096)
def key_of(label: str) -> Key:
    """A key that is the same for "Low" and "low". For "2" and "2.0" it is their number."""
    label = unicodedata.normalize("NFKC", label)
    number = _number(label)
    if abs(number) < LONGEST_NUMBER and "_" not in label:
        return number
    return " ".join(label.casefold().split())


def code_of(label: str) -> Key:
    """As `key_of`, but "042" is not "42", nor "250.10" "250.1", since they may be codes."""
    key = key_of(label)
    if isinstance(key, str) or label in (repr(key), spell_number(key)):
        return key
    return label


def bare(label: str) -> str:
    """The label without the punctuation that a typist varies. Signs as in "C++" or "A-" stay."""
    text = _INVISIBLE.sub("", label).lstrip(f" ,;{_QUOTES}").rstrip(f" .,;:!?\u3002{_QUOTES}")
    return _BETWEEN_WORDS.sub(" ", text) or label


def number_of(label: str) -> float:
    """The label's number, or NaN if it is none."""
    key = key_of(label)
    return key if isinstance(key, float) else np.nan


def rank_of(label: str, order: Sequence[str] | None) -> float | None:
    """The label's position in `order`, from 1, or else its own number. None if it has none."""
    key = key_of(label)
    if order is None:
        return key if isinstance(key, float) else None
    keys = list(map(key_of, order))
    return keys.index(key) + 1.0 if key in keys else None


def tally(
    labels: Iterable[str], notes: Counter[str], match: Callable[[str], Key] = key_of
) -> dict[str, int]:
    """Count each label under its commonest spelling. Numbers come first, in rising order."""
    spellings: dict[Key, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        spellings[match(label)][label] += count
    counts = {}
    for key in sorted(spellings, key=lambda key: (isinstance(key, str), key)):
        found = spellings[key]
        usual = max(sorted(found), key=found.__getitem__)
        is_plain_number = isinstance(key, float) and code_of(usual) == key
        name = spell_number(float(key)) if is_plain_number else usual
        notes[f"other spellings of the label {name!r} merged"] += found.total() - found[usual]
        counts[name] = found.total()
    return counts


def label_column(cells: Iterable[Any]) -> LabelColumn:
    """Labels of any type as a column. One that is a column already stays as it is."""
    if isinstance(cells, Categorical | np.ndarray):
        return cells
    return Categorical.of(map(text_of, cells))


def label_texts(labels: LabelColumn) -> Categorical:
    if isinstance(labels, Categorical):
        return labels
    if np.isnan(labels).all():
        return Categorical.full(len(labels), "")
    return Categorical.of(labels).map(text_of)


def label_numbers(labels: LabelColumn) -> np.ndarray:
    """The labels as floats: NaN where one is missing, and infinite where one is no number."""
    return labels.apply(_number, float) if isinstance(labels, Categorical) else labels


def numbers_among(labels: LabelColumn) -> np.ndarray:
    """The labels as floats, with NaN also where one is a word or a long code."""
    return labels.apply(number_of, float) if isinstance(labels, Categorical) else labels


def to_array(labels: LabelColumn) -> np.ndarray:
    return labels.to_numpy() if isinstance(labels, Categorical) else labels


def keys_of(column: LabelColumn) -> np.ndarray:
    """Numbers that are equal where the entries are."""
    return column.codes if isinstance(column, Categorical) else column


def is_present(labels: LabelColumn) -> np.ndarray:
    """A mask that is true where a number or a text is not missing."""
    if isinstance(labels, Categorical):
        return (labels.values != "")[labels.codes]
    return ~np.isnan(labels)


def masked(labels: LabelColumn, kept: np.ndarray) -> LabelColumn:
    """The labels, which become missing where `kept` is false."""
    if kept.all():
        return labels
    if isinstance(labels, Categorical):
        with_blank = Categorical.of([*labels.values, ""])
        return Categorical(with_blank.values, np.where(kept, labels.codes, with_blank.codes[-1]))
    return np.where(kept, labels, np.nan)


def minus_one_flags(labels: LabelColumn) -> set[bool]:
    """The set of `label == -1` over the labels that are present, for `withheld_labels`."""
    return set(np.unique(numbers_among(labels)[is_present(labels)] == -1).tolist())


def withheld_labels(files: Mapping[Any, tuple[str, set[bool]]]) -> SeqexpError | None:
    """The error for a file whose labels are all -1, as GLUE writes those that it keeps secret.

    Args:
        files: For each file, its split and the set of `label == -1` over its labels.
    """
    trained = [flags for split, flags in files.values() if split == "train"]
    withheld = [path for path, (_, flags) in files.items() if flags == {True}]
    if not trained or any(map(any, trained)) or not withheld:
        return None
    return SeqexpError(
        f"Every label in {withheld[0]} is -1, and none in training is, so its labels are withheld "
        "and it cannot be scored. Keep it in another folder, and give it to the predict command. "
        "A split is then held out of the training data."
    )


def _number(text: str) -> float:
    try:
        return float(text or "nan")
    except ValueError:
        return np.inf
