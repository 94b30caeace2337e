"""Signs that the usual columns of a CoNLL file do not hold its words and its tags."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from seqexp.data.span_tags import notation_of, span_types

Columns = Sequence[Sequence[str]]
"""The cells of each column, over the file's first rows."""

_FEWEST_ROWS = 20


def word_doubt(columns: Columns, word: int) -> str | None:
    """Why the words seem to be in another column, with the setting for that one."""
    if len(columns[word]) < _FEWEST_ROWS:
        return None
    last = len(columns) - 1
    has_more = len(set(columns[last])) > 2 * len(set(columns[word]))
    if last == word + 1 and has_more and _could_be_words(columns[last]):
        return (
            f"column {word + 1} ({_examples(columns[word])}) looks like tags, and the last like "
            f"words. Choose with dataset.columns.word={last + 1} dataset.columns.tag={word + 1}, "
            f"or with dataset.columns.word={word + 1}."
        )
    others = [index for index, cells in enumerate(columns[:-1]) if _could_be_words(cells)]
    if word in others or not others:
        return None
    # A lemma, which comes later, has fewer different values than its word.
    likeliest = max(others, key=lambda index: len(set(columns[index])))
    if len(set(columns[likeliest])) < 2 or notation_of(set(columns[likeliest])):
        return None
    return (
        f"column {word + 1} ({_examples(columns[word])}) looks like names or numbers of rows, and "
        f"column {likeliest + 1} ({_examples(columns[likeliest])}) like the words. Choose with "
        f"dataset.columns.word={likeliest + 1} or dataset.columns.word={word + 1}."
    )


def tag_doubt(columns: Columns, word: int, tag: int) -> str | None:
    """Why the tags could be in another column, with the settings for each."""
    types = [span_types(set(cells)) for cells in columns]
    others = [index for index in range(len(columns)) if index not in (word, tag)]
    marking = [index for index in others if notation_of(set(columns[index]))]
    if notation_of(set(columns[tag])):
        # Chunks beside names have other types. Inner names or predictions have the same.
        rivals = [index for index in marking if types[index] & types[tag]]
    elif marking:
        rivals = marking
    else:
        ((_, commonest),) = Counter(columns[tag]).most_common(1)
        is_idle = commonest >= max(_FEWEST_ROWS, 0.95 * len(columns[tag]))
        pairs = zip(columns[word], columns[tag], strict=True)
        lemmas = sum(one[:2].lower() == other[:2].lower() for one, other in pairs)
        is_doubtful = is_idle or lemmas >= max(_FEWEST_ROWS, len(columns[tag]) / 2)
        rivals = [n for n in others if is_doubtful and n > word and len(set(columns[n])) > 1]
    if not rivals:
        return None
    choices = [f"dataset.columns.tag={n + 1} ({_examples(columns[n])})" for n in (*rivals, tag)]
    return f"several columns could be the tags. Choose with {' or '.join(choices)}."


def _could_be_words(cells: Sequence[str]) -> bool:
    """A document's name stays the same from row to row, and a word's id has digits."""
    repeats = sum(one == other for one, other in pairwise(cells))
    return 2 * repeats < len(cells) and not all(re.search(r"\d", cell) for cell in cells)


def _examples(cells: Sequence[str]) -> str:
    return ", ".join(cell[:20] for cell, _ in Counter(cells).most_common(3))
