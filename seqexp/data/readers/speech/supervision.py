"""What every layout is read into: which stretch of which recording, who speaks, and what is said.

Listing a corpus decodes no audio. `loading.py` turns the list into records.
"""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from seqexp.data import limits
from seqexp.data.io.audio import Span
from seqexp.data.io.cells import Decimal
from seqexp.data.split_names import RunSplits
from seqexp.errors import SeqexpError

TimeUnit = Literal["seconds", "milliseconds", "samples"]

_FOLDERS_ABOVE = 4
_PLACEHOLDER = re.compile(r"^(\$\w+|\$?\{\w+\})/")


@dataclass(frozen=True, slots=True)
class Source:
    """Where an utterance's samples are.

    Attributes:
        spans: Each lies within the one before it. Without any, the recording is read whole.
        channels: The channels to average, counted from 0. Without any, it is all of them.
        or_mono: Whether a recording with one channel serves whichever is asked for.
        cell: The column and row of a Parquet file that holds the audio itself.
        checksum: A hash of the audio in the cell, by which its copies are known.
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
        text_file: The file that holds the transcript, if the listing does not.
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
    text_file: Path | None = None


@dataclass(frozen=True)
class Subset:
    """One of a corpus's sets, such as train-clean-100.

    Attributes:
        name: It is empty in a layout that has no sets, and that gives each utterance its split.
        files: The files that list its utterances.
        read: Lists the utterances, given their split.
        is_manifest: Whether it is one table, whose name gives a split as any table's does.
    """

    name: str
    files: list[Path]
    read: Callable[[str], Iterable[Supervision]]
    is_manifest: bool = False


@dataclass(frozen=True, kw_only=True)
class Options:
    """The reader's settings that layouts need.

    Attributes:
        columns: The user's names for columns, which must then exist.
        unused: The roles for which no column is to be used.
        chosen: For some splits, the names of their sets. The others go by the sets' names.
        notes: Counts what the layout leaves out.
        target_kind: The kind of label that the task needs in place of transcripts, if any.
        skip_unlabelled: Whether to leave out the rows that Hugging Face marks with -1.
        metadata_first: Whether an AudioFolder's labels take precedence over its folders' names.
        labelled: False for input to prediction, which needs neither.
        needs_labels: Whether an utterance must have a transcript or a label.
        files_only: Whether only the paths will be used, as at every start. Audio
            inside a file is then left unread.
    """

    columns: Mapping[str, str]
    unused: Collection[str]
    chosen: Mapping[str, list[str]]
    run_splits: RunSplits
    notes: Counter[str]
    encoding: str
    target_kind: str | None
    audio_root: Path | None
    time_unit: TimeUnit | None
    decimal: Decimal | None
    skip_unlabelled: bool
    metadata_first: bool
    labelled: bool = True
    needs_labels: bool = True
    files_only: bool = False


class AudioPaths:
    """Finds the files that one listing names.

    Toolkits take relative paths from a recipe's folder, which lies somewhere above the listing.
    The first path that is found settles the folder for all the others.
    """

    def __init__(self, listing: Path, options: Options) -> None:
        self._labelled = options.labelled
        here = listing.parent
        above = Path(os.path.abspath(here)).parents[:_FOLDERS_ABOVE]  # noqa: PTH100
        usual = [here, here / "clips", *above, Path()]
        self._folders = [options.audio_root] if options.audio_root else usual

    def find(self, written: str, place: str) -> Path:
        if not written and self._labelled:
            raise SeqexpError(f"{place} names no audio file. Fill it in, or remove the entry.")
        # SpeechBrain writes $data_root/ for the corpus's folder.
        name = os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111
        names = dict.fromkeys([name, _PLACEHOLDER.sub("", name)])
        for folder in self._folders:
            for path in (folder / name for name in names):
                # Path.is_file raises for a name that is too long, as a misplaced transcript is.
                if os.path.isfile(path):  # noqa: PTH113
                    if not Path(name).is_absolute():
                        self._folders = [folder]
                    return path
        path = self._folders[0] / name
        if not self._labelled:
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
    with suppress(ValueError):
        value = float(str(text))
        if abs(value) <= limits.MAGNITUDE:
            return value
    raise SeqexpError(f"{place}: {str(text)[:40]!r} is not a time. Write a number, such as 1.25.")


def span_of(start: float, end: float | None, place: str, in_samples: bool = False) -> Span:
    if start < 0 or (end is not None and end < start):
        problem = "starts before its recording" if start < 0 else "ends before it starts"
        raise SeqexpError(f"{place}: the part {problem}. Fix its times.")
    if max(start, end or 0) > limits.MAGNITUDE:
        raise SeqexpError(f"{place}: the times must be {limits.BOUNDED}.")
    return Span(start, end, in_samples)
