"""What every layout is read into: which stretch of which recording, who speaks, and what is said.

Listing a corpus decodes no audio. `loading.py` turns the list into records.
"""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from seqexp.data import limits
from seqexp.data.io.audio import Span
from seqexp.data.io.cells import Decimal
from seqexp.errors import SeqexpError

TimeUnit = Literal["seconds", "milliseconds", "samples"]

_FOLDERS_ABOVE = 4
_PLACEHOLDER = re.compile(r"^(\$\w+|\$?\{\w+\})/")


@dataclass(frozen=True, slots=True)
class Source:
    """Where an utterance's samples are.

    Attributes:
        spans: Each lies within the one before it. Without any, the recording is read whole.
        channels: Those to average, counted from 0. Without any, it is all of them.
        or_mono: Whether a recording with one channel serves whichever is asked for.
        cell: The column and row of a Parquet file that holds the audio itself.
        checksum: That of the audio in the cell, by which its copies are known.
        rounding: If the span is only a duration from the beginning, the seconds by which it may
            fall short of the recording and still mean all of it.
    """

    path: Path
    spans: tuple[Span, ...] = ()
    channels: tuple[int, ...] = ()
    or_mono: bool = False
    cell: tuple[str, int] | None = None
    checksum: bytes | None = None
    rounding: float | None = None


@dataclass(frozen=True, slots=True)
class Supervision:
    """One utterance.

    Attributes:
        place: Where it is listed, for messages.
        advice: What to try if its part is not within the recording.
        unit: How its format spells transcripts, where the user does not say.
    """

    id: str
    source: Source
    text: str = ""
    speaker: str | None = None
    split: str = "train"
    place: str = ""
    advice: str = ""
    label: str | None = None
    unit: str = "char"


@dataclass(frozen=True)
class Subset:
    """A named set of a corpus, such as train-clean-100.

    Attributes:
        files: Those that list its utterances.
        read: Lists them, given their split and a place to count what it leaves out.
        is_table: Whether it is a plain manifest, whose name gives a split as any table's does.
    """

    name: str
    files: list[Path]
    read: Callable[[str, Counter[str]], Iterable[Supervision]]
    is_table: bool = False


@dataclass(frozen=True)
class Listing:
    """A corpus's utterances, the files that list them, and counts of what was left out."""

    supervisions: list[Supervision]
    files: list[Path] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)

    def sources(self) -> list[Path]:
        outside = (item.source.path for item in self.supervisions if item.source.cell is None)
        return [*self.files, *outside]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The reader's settings that layouts need.

    Attributes:
        columns: The user's names for columns, which must then exist.
        unused: The roles for which no column is to be used.
        target_kind: The kind of label that the task needs in place of transcripts, if any.
        labelled: False for input to prediction, which needs neither.
        files_only: Whether only the listing's `sources` will be used, as at every start. Audio
            inside a file is then left unread.
    """

    columns: Mapping[str, str]
    unused: Collection[str]
    encoding: str
    target_kind: str | None
    audio_root: Path | None
    time_unit: TimeUnit | None
    decimal: Decimal | None
    warn: Callable[[str], None]
    labelled: bool = True
    files_only: bool = False


class AudioPaths:
    """Finds the files that one listing names.

    Toolkits take relative paths from a recipe's folder, which lies somewhere above the listing.
    The first path that is found settles the folder for all the others.
    """

    def __init__(self, listing: Path, options: Options) -> None:
        self._options, here = options, listing.parent
        above = Path(os.path.abspath(here)).parents[:_FOLDERS_ABOVE]  # noqa: PTH100
        usual = [here, here / "clips", *above, Path()]
        self._folders = [options.audio_root] if options.audio_root else usual

    def find(self, written: str, place: str) -> Path:
        if not written and self._options.labelled:
            raise SeqexpError(f"{place} names no audio file. Fill it in, or remove the entry.")
        # SpeechBrain writes $data_root/ for the corpus's folder.
        name = os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111
        names = dict.fromkeys([name, _PLACEHOLDER.sub("", name)])
        for folder in self._folders:
            for path in (folder / name for name in names):
                # Path.is_file raises for a name that is too long, as a misplaced transcript is.
                if os.path.isfile(path):  # noqa: PTH113
                    self._folders = self._folders if Path(name).is_absolute() else [folder]
                    return path
        path = self._folders[0] / name
        if not self._options.labelled:
            return path
        if Path(name).is_absolute():
            fix = "If the corpus has moved, fix its paths"
        elif len(self._folders) > 1:
            fix = (
                "Nor is it in clips/ or a folder above. Say where the paths start with "
                "dataset.audio_root=FOLDER"
            )
        else:
            fix = f"Paths start from {self._folders[0]}. Add the file, or remove its entry"
        raise SeqexpError(f"{place}: there is no file {str(path)[:500]}. {fix}.")


def transcript(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def speaker_named(name: str) -> str | None:
    """One speaker under two spellings could land in two splits."""
    return unicodedata.normalize("NFKC", name).casefold() or None


def seconds(text: object, place: str) -> float:
    """A time that a program wrote."""
    try:
        if abs(value := float(str(text))) <= limits.MAGNITUDE:
            return value
    except ValueError:
        pass
    raise SeqexpError(f"{place}: {str(text)[:40]!r} is not a time. Write a number, such as 1.25.")


def span_of(start: float, end: float | None, place: str, in_samples: bool = False) -> Span:
    if start < 0 or (end is not None and end < start):
        problem = "starts before its recording" if start < 0 else "ends before it starts"
        raise SeqexpError(f"{place}: the part {problem}. Fix its times.")
    if max(start, end or 0) > limits.MAGNITUDE:
        raise SeqexpError(f"{place}: the times must be {limits.BOUNDED}.")
    return Span(start, end, in_samples)
