"""Whole numbers below a million, in figures and in English words."""

from collections.abc import Iterator

from seqexp.data.record import Record
from seqexp.utils.randomness import generator

_SMALL = (
    *("", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven"),
    *("twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
_TENS = ("", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")


def spoken_numbers() -> Iterator[Record]:
    """Each is right with or without the British "and"."""
    drawn = 10 ** generator(0, 0, "numbers").uniform(0, 6, 8000)
    for index, number in enumerate(dict.fromkeys(drawn.astype(int).tolist())):
        split = {3: "valid", 7: "test"}.get(index % 10, "train")
        ways = [" ".join(_said(number, joint).split()) for joint in ("", "and")]
        references = ways[:1] if split == "train" else ways
        yield Record(str(number), f"{number:,}", split, label=references)


def _said(number: int, joint: str) -> str:
    for size, name in ((1000, "thousand"), (100, "hundred")):
        if number >= size:
            many, rest = divmod(number, size)
            between = joint if 0 < rest < 100 else ""
            return f"{_said(many, joint)} {name} {between} {_said(rest, joint)}"
    return _SMALL[number] if number < 20 else f"{_TENS[number // 10]} {_SMALL[number % 10]}"
