"""From a document's text to its paragraphs, sentences and words."""

import unicodedata
from collections.abc import Iterator
from typing import Literal

import regex
from sentencex import segment

Breaks = Literal["line", "blank_line", "none"]
"""What ends a paragraph."""

# As in GloVe's vocabularies, "isn't" is "is" and "n't", and each punctuation mark is a word.
# Chinese and Japanese have no spaces to split at, so there a character is a word.
_WORD = regex.compile(
    r"""(?V1xi)
    n't\b | (?<=\w)'(?:s|m|d|re|ve|ll)\b
    | \d+(?:[.,:]\d+)+
    | [\w--\p{Han}--\p{Hiragana}--\p{Katakana}]+ (?!(?<=n)'t\b)
    | [\S--\p{Cf}]
    """
)
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def sentences(text: str, breaks: Breaks, language: str) -> Iterator[tuple[int, list[str]]]:
    """Each sentence's paragraph, counted from 0, and its words. None is empty."""
    text = unicodedata.normalize("NFC", text).translate(_STRAIGHT_QUOTES)
    number = 0
    for paragraph in _paragraphs(text, breaks):
        spelled = map(_WORD.findall, segment(language, " ".join(paragraph.split())))
        if found := list(filter(None, spelled)):
            yield from ((number, words) for words in found)
            number += 1


def _paragraphs(text: str, breaks: Breaks) -> list[str]:
    if breaks == "none":
        return [text]
    lines = [line.strip() for line in text.splitlines()]
    return lines if breaks == "line" else "\n".join(lines).split("\n\n")
