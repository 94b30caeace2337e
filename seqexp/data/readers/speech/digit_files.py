"""The two digit corpora whose file names spell their transcripts: TIDIGITS and FSDD."""

import re
from collections.abc import Iterator
from pathlib import Path

from seqexp.data.io.audio import AUDIO_SUFFIXES
from seqexp.data.io.files import files_in
from seqexp.data.readers.speech.supervision import Options, Source, Subset, Supervision
from seqexp.errors import SeqexpError

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "oh")

_TIDIGITS_NAME = re.compile(r"([1-9zo]+)[ab]")
_FSDD_NAME = re.compile(r"([0-9])_(.+)_([0-9]+)")
_FSDD_TEST_TAKES = range(5)
_FSDD_VALID_TAKES = range(5, 10)


def find_tidigits(root: Path) -> list[Subset]:
    paths = files_in(root, [".wav", ".sph"], deep=True)
    return [Subset("", [], lambda _: _read_tidigits(paths))] if paths else []


def find_fsdd(root: Path, options: Options) -> list[Subset]:
    paths = files_in(root, AUDIO_SUFFIXES, deep=True)
    if not any(_FSDD_NAME.fullmatch(path.stem) for path in paths):
        return []
    return [Subset("", [], lambda _: _read_fsdd(paths))]


def _read_tidigits(paths: list[Path]) -> Iterator[Supervision]:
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
        _refuse_copy(seen, id_, path)
        text = " ".join(DIGITS["z123456789o".index(letter)] for letter in name[1])
        yield Supervision(id_, Source(path), text, f"{kind}/{speaker}", split, unit="word")


def _refuse_copy(seen: dict[str, Path], id_: str, path: Path) -> None:
    if seen.setdefault(id_, path) != path:
        raise SeqexpError(f"{seen[id_]} and {path} are the same utterance. Move one away.")


def _read_fsdd(paths: list[Path]) -> Iterator[Supervision]:
    """Files named `DIGIT_SPEAKER_TAKE.wav`.

    The official test set shares its speakers with training, so validation does too: takes 5-9,
    provided that later takes are there to train on.
    """
    names = []
    seen: dict[str, Path] = {}
    for path in paths:
        name = _FSDD_NAME.fullmatch(path.stem)
        if name is None:
            raise SeqexpError(
                f"{path} is not named DIGIT_SPEAKER_TAKE like the files beside it. Move it away."
            )
        _refuse_copy(seen, path.stem, path)
        names.append(name)
    has_later_takes = any(int(name[3]) >= _FSDD_VALID_TAKES.stop for name in names)
    for path, name in zip(paths, names, strict=True):
        take = int(name[3])
        split = "train"
        if take in _FSDD_TEST_TAKES:
            split = "test"
        elif take in _FSDD_VALID_TAKES and has_later_takes:
            split = "valid"
        text = DIGITS[int(name[1])]
        yield Supervision(path.stem, Source(path), text, name[2], split, unit="word")
