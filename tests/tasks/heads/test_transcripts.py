from functools import cache
from itertools import product

import pytest

from seqexp.metrics.definitions import summarise
from seqexp.tasks.heads.transcripts import errors

KINDS = ("substitutions", "deletions", "insertions")


@cache
def alignments(said, heard):
    """The substitutions, deletions and insertions of every alignment."""
    if not said or not heard:
        return {(0, len(said), len(heard))}
    return (
        {(s + (said[0] != heard[0]), d, i) for s, d, i in alignments(said[1:], heard[1:])}
        | {(s, d + 1, i) for s, d, i in alignments(said[1:], heard)}
        | {(s, d, i + 1) for s, d, i in alignments(said, heard[1:])}
    )


def test_edits_are_of_the_best_alignment_with_the_most_right_words():
    texts = [words for size in range(5) for words in product(["a", "b", "cd"], repeat=size)]
    pairs = list(product(texts, repeat=2))
    table = errors(*([" ".join(pair[side]) for pair in pairs] for side in (0, 1)))
    best = [min(alignments(*pair), key=lambda e: (sum(e), e[0] + e[1])) for pair in pairs]
    assert list(zip(*(table[kind] for kind in KINDS), strict=True)) == best
    assert table["word_errors"] == [*map(sum, best)]


def test_the_three_rates_are_shares_of_the_reference_words():
    table = errors(["a b c d", "e f", "g h", ""], ["a x", "f", "g h", "i i"])
    rates = summarise(["wer", "sub", "del", "ins"], table)
    assert rates == pytest.approx({"wer": 6 / 8, "sub": 1 / 8, "del": 3 / 8, "ins": 2 / 8})
