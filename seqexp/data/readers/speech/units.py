"""Whether a corpus's transcripts are best predicted as words, subwords or characters."""

from collections import Counter

from seqexp.data.subwords import alphabet

_NEW_WORDS = 0.01
"""A word outside the vocabulary is a certain error, so this bounds the error that words add."""
_MOST_WORDS = 1000
"""Open vocabularies also expect few new words, once the text is long or its prompts repeat."""
_WORDS_FOR_A_SUBWORD = 1000
"""Running words of training text for each subword, so that the rare ones are learned too."""


def choose_unit(words: Counter[str], bpe_size: int) -> tuple[str, str]:
    """The unit for these counts of training words, and the reason for it.

    By Good-Turing, the chance that the next word is new is the share of words that occur once.
    """
    total = words.total()
    once = sum(count == 1 for count in words.values())
    new = once / max(1, total)
    found = (
        f"{len(words):,} different words in {total:,}, and {once:,} of them once only, so "
        f"{new:.1%} of later words should be new"
    )
    if new <= _NEW_WORDS and len(words) <= _MOST_WORDS:
        return "word", f"the vocabulary is small and closed ({found})"
    kind = "open" if new > _NEW_WORDS else "large"
    if 2 * len(alphabet(words)) > bpe_size:
        return "char", f"the vocabulary is {kind} ({found}), and characters are many already"
    if total < _WORDS_FOR_A_SUBWORD * bpe_size:
        return "char", f"the vocabulary is {kind} ({found}), with too little text for subwords"
    return "bpe", f"the vocabulary is {kind} ({found}), with enough text for subwords"
