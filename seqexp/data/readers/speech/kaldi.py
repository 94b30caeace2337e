"""Kaldi's data folders: `wav.scp` and `text`, with or without `utt2spk` and `segments`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from seqexp.data.io.files import folders_in, lines_of, warn_once
from seqexp.data.readers.speech.pipes import source_of_command
from seqexp.data.readers.speech.supervision import (
    AudioPaths,
    Options,
    Source,
    Subset,
    Supervision,
    seconds,
    span_of,
    speaker_named,
    transcript,
)
from seqexp.errors import SeqexpError, some

_FILES = ("wav.scp", "text", "utt2spk", "segments")
_IN_ARCHIVE = re.compile(r"\.ark:\d+$")

Table = dict[str, tuple[str, str]]
"""From each line's first word to its place, for messages, and the rest of the line."""


def find_kaldi(root: Path, options: Options) -> list[Subset]:
    """The folder that `root` is or is a file of, or else those directly below it."""
    top = root.parent if root.name in _FILES and root.is_file() else root
    folders = [top] if (top / "wav.scp").is_file() else folders_in(root)
    listed = [folder for folder in folders if (folder / "wav.scp").is_file()]
    unread = [f.name for f in folders if f not in listed and (f / "text").is_file()]
    if listed and unread:
        warn_once(f"Not read, since they have no wav.scp: {some(unread)} in {root}.")
    return [
        Subset(
            folder.resolve().name if folder == top else folder.name,
            [folder / name for name in _FILES if (folder / name).is_file()],
            partial(_read, folder, options),
        )
        for folder in listed
    ]


def read_keyed(path: Path, encoding: str) -> Table:
    table: Table = {}
    for number, line in enumerate(lines_of(path, encoding), 1):
        words = line.split(maxsplit=1)
        if words:
            place = f"{path}, line {number}"
            if words[0] in table:
                raise SeqexpError(f"{place}: {words[0][:80]} is listed twice. Keep one line.")
            table[words[0]] = place, "".join(words[1:]).strip()
    if not table:
        raise SeqexpError(f"{path} is empty. Fill it or remove it.")
    return table


def _read(folder: Path, options: Options, split: str) -> Iterator[Supervision]:
    recordings, texts, speakers, segments = (
        read_keyed(folder / name, options.encoding) if (folder / name).is_file() else {}
        for name in _FILES
    )
    utterances = segments or recordings
    listed = "segments" if segments else "wav.scp"
    if options.needs_labels and not texts.keys() & utterances.keys():
        raise SeqexpError(
            f"{folder / 'text'} must give the transcripts of the utterances in {listed}, such as "
            f"{next(iter(utterances))[:80]}, and "
            f"{'names none of them' if texts else 'does not exist'}. Add them, or leave the folder "
            "out with dataset.train_sets, valid_sets or test_sets."
        )
    paths = AudioPaths(folder / "wav.scp", options)
    untranscribed = utterances.keys() - texts.keys() if options.needs_labels else set()
    used: dict[str, Source] = {}
    for id_, (place, rest) in utterances.items():
        if id_ in untranscribed:
            continue
        name = "".join(rest.split()[:1]) if segments else id_
        if name not in recordings:
            raise SeqexpError(f"{place}: wav.scp has no recording {name[:80]!r}. Add it there.")
        if name not in used:
            used[name] = _source(*recordings[name], paths)
        yield Supervision(
            id_,
            _segment(used[name], rest, place) if segments else used[name],
            transcript(texts[id_][1]) if id_ in texts else "",
            speaker_named(speakers[id_][1]) if id_ in speakers else None,
            split,
            place,
        )
    gaps = {
        "utterances left out, since text lacks them": untranscribed,
        f"transcripts left out, since {listed} lacks them": texts.keys() - utterances.keys(),
    }
    if segments:
        gaps["recordings with no transcribed segment"] = recordings.keys() - used.keys()
    if speakers:
        known = {id_ for id_, (_, speaker) in speakers.items() if speaker}
        gaps["utterances with no speaker in utt2spk"] = utterances.keys() - known
    for what, names in gaps.items():
        options.notes[f"{what} ({folder.name}: {some(sorted(names), 2)})"] += len(names)


def _source(place: str, entry: str, paths: AudioPaths) -> Source:
    if entry.endswith("|"):
        return source_of_command(entry[:-1], paths, place)
    if _IN_ARCHIVE.search(entry):
        raise SeqexpError(
            f"{place}: {entry[:200]} lies in a Kaldi archive, which seqexp does not read. Use the "
            "data folder that lists the audio files themselves."
        )
    return Source(paths.find(entry, place))


def _segment(source: Source, line: str, place: str) -> Source:
    """Times are in seconds, an end of -1 is the recording's, and a channel counts from 0."""
    fields = line.split()[1:]
    if len(fields) not in (2, 3) or not all(re.fullmatch(r"[0-9]{1,4}", c) for c in fields[2:]):
        raise SeqexpError(
            f"{place} must have an utterance, a recording, a start and an end in seconds, and "
            "perhaps the number of a channel. Fix it."
        )
    start, end = (seconds(text, place) for text in fields[:2])
    span = span_of(start, None if end == -1 else end, place)
    source = replace(source, spans=(*source.spans, span))
    if len(fields) == 2:
        return source
    if source.channels and int(fields[2]):
        raise SeqexpError(f"{place} asks for channel {fields[2]}, and wav.scp gives only one.")
    return source if source.channels else replace(source, channels=(int(fields[2]),))
