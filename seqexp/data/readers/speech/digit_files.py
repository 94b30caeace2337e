"""The two digit corpora whose file names spell their transcripts: TIDIGITS and FSDD."""

import re
from collections.abc import Iterator
from pathlib import Path

from seqexp.data.readers.speech.supervision import Source, Supervision
from seqexp.errors import SeqexpError

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "oh")

_TIDIGITS_NAME = re.compile(r"([1-9zo]+)[ab]")
_FSDD_NAME = re.compile(r"([0-9])_(.+)_([0-9]+)")
_FSDD_TEST_TAKES = range(5)
_FSDD_VALID_TAKES = range(5, 10)


def list_tidigits(paths: list[Path]) -> Iterator[Supervision]:
    """Files at `{train,test}/{man,woman,boy,girl}/SPEAKER/LABELS[ab].wav`, in either case."""
    seen: dict[str, Path] = {}
    for path in paths:
        *_, split, kind, speaker = ("", "", *(p.lower() for p in path.absolute().parent.parts))
        name = _TIDIGITS_NAME.fullmatch(path.stem.lower())
        if not (name and split in ("train", "test") and kind in ("man", "woman", "boy", "girl")):
            raise SeqexpError(
                f"{path} is not named as in TIDIGITS, {{train,test}}/{{man,woman,boy,girl}}/"
                "SPEAKER/LABELS[ab].wav. Move it away, or use dataset=speech with a manifest."
            )
        id_ = f"{split}/{kind}/{speaker}/{name[0]}"
        _once(seen, id_, path)
        text = " ".join(DIGITS["z123456789o".index(letter)] for letter in name[1])
        yield Supervision(id_, Source(path), text, f"{kind}/{speaker}", split, unit="word")


def _once(seen: dict[str, Path], id_: str, path: Path) -> None:
    if seen.setdefault(id_, path) != path:
        raise SeqexpError(f"{seen[id_]} and {path} are the same utterance. Move one away.")


def is_fsdd(path: Path) -> bool:
    return _FSDD_NAME.fullmatch(path.stem) is not None


def list_fsdd(paths: list[Path]) -> Iterator[Supervision]:
    """Files named `DIGIT_SPEAKER_TAKE.wav`.

    The official test set shares its speakers with training, so validation does too: takes 5-9,
    provided that later takes are there to train on.
    """
    names, seen = [], dict[str, Path]()
    for path in paths:
        if (name := _FSDD_NAME.fullmatch(path.stem)) is None:
            raise SeqexpError(
                f"{path} is not named DIGIT_SPEAKER_TAKE like the files beside it. Move it away."
            )
        _once(seen, path.stem, path)
        names.append(name)
    has_later_takes = any(int(name[3]) >= _FSDD_VALID_TAKES.stop for name in names)
    for path, name in zip(paths, names, strict=True):
        take = int(name[3])
        split = "valid" if has_later_takes and take in _FSDD_VALID_TAKES else "train"
        split = "test" if take in _FSDD_TEST_TAKES else split
        yield Supervision(
            path.stem, Source(path), DIGITS[int(name[1])], name[2], split, unit="word"
        )
