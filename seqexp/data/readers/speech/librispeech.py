"""LibriSpeech's tree: `SET/SPEAKER/CHAPTER/`, with a FLAC file for each line of a `.trans.txt`."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from seqexp.data.io.audio import AUDIO_SUFFIXES
from seqexp.data.io.files import files_in, warn_once
from seqexp.data.readers.speech.kaldi import read_keyed
from seqexp.data.readers.speech.supervision import Options, Source, Subset, Supervision, transcript
from seqexp.errors import SeqexpError, some

TRANSCRIPTS = ".trans.txt"


def find_librispeech(root: Path, options: Options) -> list[Subset]:
    """The sets at any depth below `root`, or the one that it lies in."""
    sets = defaultdict(list)
    beside = files_in(root.parent, AUDIO_SUFFIXES) if root.name.endswith(TRANSCRIPTS) else []
    for path in files_in(root, [TRANSCRIPTS, *AUDIO_SUFFIXES], deep=True) + beside:
        sets[path.absolute().parent.parent.parent].append(path)
    subsets = []
    for folder, files in sets.items():
        lists = [path for path in files if path.name.lower().endswith(TRANSCRIPTS)]
        if lists:
            subsets.append(Subset(folder.name, lists, partial(_read, lists, files, options)))
    unread = {folder.name for folder in sets} - {subset.name for subset in subsets}
    if subsets and unread:
        names = some(sorted(unread))
        warn_once(f"Not read, since they have no {TRANSCRIPTS} files: {names} in {root}.")
    return subsets


def _read(
    lists: list[Path], files: list[Path], options: Options, split: str
) -> Iterator[Supervision]:
    # A tree that was converted to WAV may still have its FLAC files, which then win.
    audio = {
        (path.parent, path.stem): path
        for path in sorted(files, key=lambda path: path.suffix == ".flac")
        if path.suffix.lower() in AUDIO_SUFFIXES
    }
    for path in lists:
        for id_, (place, text) in read_keyed(path, options.encoding).items():
            file = audio.pop((path.parent, id_), None)
            if file is None:
                raise SeqexpError(
                    f"{place}: there is no file {id_[:80]}.flac beside it. Unpack the corpus again."
                )
            yield Supervision(id_, Source(file), transcript(text), id_.split("-")[0], split, place)
    names = some((name for _, name in audio), 2)
    options.notes[f"recordings left out, since they have no transcript ({names})"] += len(audio)
