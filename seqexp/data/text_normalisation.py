"""Removes the differences between texts that cannot be heard."""

import unicodedata
from collections.abc import Collection
from typing import Literal, get_args

import regex

TextStep = Literal["unicode", "case", "punctuation"]
TEXT_STEPS: tuple[TextStep, ...] = get_args(TextStep)

_APOSTROPHE = regex.compile(r"(?<=[\p{L}\p{M}\p{N}])[\u2018\u2019\u00b4`](?=\p{L})")
_INVISIBLE = regex.compile(r"[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
"""Soft hyphens, direction marks and the like. Joiners are part of spelling, and are not here."""
_PUNCTUATION = regex.compile(
    r"""
    (?P<kept>
        (?<!\S) (?: \[ [\w-]+ \] | < [\w-]+ > )        # a tag, such as [noise]
      | (?<=[\p{L}\p{M}\p{N}]) ['\u00b7\u05f4] (?=\p{L})  # apostrophe, middle dot, gershayim
      | (?<=\p{Hebrew}) \u05f3                         # geresh
      | (?<=\p{N}) [.,:/] (?=\p{N})                    # within a number
      | [%&@\#]                                        # these are spoken
    )
    | (?P<joined>
        [\u055b\u055c\u055e]                           # Armenian writes these inside a word
      | (?<=[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}]) \p{P}+ (?=[\p{Han}\p{Hira}\p{Kana}])
    )
    | [\p{P}`]
    """,
    regex.VERBOSE,
)


def normalise_text(text: str, steps: Collection[str]) -> str:
    """Combining marks, such as vowel signs, are never removed."""
    if not steps:
        return text
    if "unicode" in steps or "punctuation" in steps:
        text = _APOSTROPHE.sub("'", text)
    if "unicode" in steps:
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    if "case" in steps:
        # Python would give the Turkish dotted capital a second dot.
        text = text.replace("\u0130", "i").lower()
    if "punctuation" in steps:
        text = _PUNCTUATION.sub(lambda found: found["kept"] or " " * (not found["joined"]), text)
    return " ".join(text.split())
