"""From a corpus's list of utterances to records with their samples."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path

from seqexp.data.io.audio import OVERSHOOT, Audio, OutsideRecording, PartReader
from seqexp.data.io.files import damaged
from seqexp.data.parallel import in_parallel
from seqexp.data.readers.speech.codec import Utterance
from seqexp.data.readers.speech.huggingface import AudioCells
from seqexp.data.readers.speech.mixing import Decoding
from seqexp.data.readers.speech.supervision import Source, Supervision
from seqexp.data.record import Record, role_of
from seqexp.errors import SeqexpError, some


class Grouping:
    """Which training utterances must share a split: those of a speaker, or of a recording.

    Attributes:
        joins_speakers: Whether some speakers share a recording, and so form one group.
    """

    def __init__(self, supervisions: list[Supervision]) -> None:
        train = [item for item in supervisions if item.split == "train"]
        self._shared = _shared_recordings(train)
        self._groups = _speaker_groups(train, self._shared)
        speakers = {item.speaker for item in train if item.speaker}
        self.joins_speakers = any(self._groups.get(name, name) != name for name in speakers)

    def recording(self, item: Supervision) -> str | None:
        """The name of its recording, if that has other utterances."""
        return self._shared.get(_recording(item.source))

    def group(self, item: Supervision) -> str | None:
        return self._groups.get(item.speaker or self.recording(item) or "", item.speaker)


def load_records(
    items: list[Supervision], grouping: Grouping, decoding: Decoding, notes: Counter[str]
) -> Iterator[Record]:
    """Decode the utterances in order. Empty recordings are left out, and counted."""
    trained = {_content(item.source) for item in items if item.split == "train"}
    empty: dict[str, list[Supervision]] = defaultdict(list)
    filled = set()
    for item, utterance in zip(items, _utterances(items, decoding, notes), strict=True):
        if not len(utterance.signal):
            empty[item.split].append(item)
            continue
        filled.add(item.split)
        if item.split != "train" and _content(item.source) in trained:
            notes[f"{role_of(item.split)} utterances from a recording that training has too"] += 1
        group, recording = grouping.group(item), grouping.recording(item)
        file = re.sub(r", \w+ \d+$", "", item.place) or str(item.source.path)
        yield Record(
            item.id, utterance, item.split, group, item.label, part_of=recording, file=file
        )
    for split, skipped in empty.items():
        name = split.removeprefix("test/")
        if split not in filled:
            raise SeqexpError(
                f"Every recording for {name} is empty, as {skipped[0].source.path} is. Copy "
                "them again."
            )
        ids = some((item.id for item in skipped), 3)
        notes[f"empty recordings left out of {name} ({ids})"] += len(skipped)


def load_inputs(items: list[Supervision], decoding: Decoding) -> Iterator[Record]:
    """The records for prediction. A broken one holds its error, so that the rest go on."""
    decoder = _Decoder(decoding, Counter())
    for item in items:
        try:
            utterance = decoder.utterance(item)
            if not len(utterance.signal):
                raise damaged(item.source.path, "audio file", f"{item.id} is empty")
            yield Record(item.id, Utterance(utterance.signal, utterance.rate))
        except SeqexpError as error:
            yield Record(item.id, error)


def _utterances(
    items: list[Supervision], decoding: Decoding, notes: Counter[str]
) -> Iterator[Utterance]:
    """Recordings with one utterance are decoded ahead of their turn, on all cores.

    The parts of one recording, and the rows of one Parquet file, share what has been read of it.
    They are decoded in their turn.
    """
    parts = Counter(item.source.path for item in items if item.source.spans)

    def is_alone(item: Supervision) -> bool:
        return item.source.cell is None and parts[item.source.path] <= 1

    def decode_alone(item: Supervision) -> tuple[Utterance, Counter[str]]:
        decoder = _Decoder(decoding, Counter())
        return decoder.utterance(item), decoder.notes

    in_turn = _Decoder(decoding, notes)
    ahead = in_parallel(decode_alone, filter(is_alone, items))
    for item in items:
        if is_alone(item):
            utterance, counts = next(ahead)
            notes.update(counts)
            yield utterance
        else:
            yield in_turn.utterance(item)


class _Decoder:
    def __init__(self, decoding: Decoding, notes: Counter[str]) -> None:
        self._decoding = decoding
        self.notes = notes
        self._parts = PartReader(decoding.uncounted)
        self._cells = AudioCells()

    def utterance(self, item: Supervision) -> Utterance:
        source = item.source
        place = item.place or item.id
        try:
            audio = self._audio(source)
        except OutsideRecording as error:
            raise SeqexpError(f"{place}: {error}. {item.advice or 'Fix its times.'}") from error
        except SeqexpError as error:
            if not item.place:
                raise
            raise SeqexpError(f"{place}: {error}") from error
        self.notes["parts that end just after their recording, read to its end"] += audio.clipped
        samples = audio.samples
        count = samples.shape[1]
        if source.channels and len(samples) and not (source.or_mono and count == 1):
            if max(source.channels) >= count:
                raise SeqexpError(
                    f"{place} asks for channel {max(source.channels)}, counting from 0, and "
                    f"{source.path} has only {count}. Fix the channel."
                )
            samples = samples[:, source.channels]
        self.notes["utterances whose channels were averaged"] += samples.shape[1] > 1
        mono = self._decoding.mono(self._decoding.rescaled(samples, source.path))
        return Utterance(mono, audio.rate, item.text, item.unit, item.speaker or "")

    def _audio(self, source: Source) -> Audio:
        if source.cell is not None:
            return self._parts.decode(source.path, self._cells.read(source.path, *source.cell))
        if source.rounding is None:
            return self._parts.read(source.path, source.spans)
        # A duration mostly restates the recording's length, in a few digits.
        audio = self._parts.decode(source.path)
        (span,) = source.spans
        rest = audio.length / audio.rate - (span.end or 0)
        if rest > source.rounding:
            self.notes["recordings read only as far as their duration"] += 1
            return audio._replace(samples=audio.samples[: span.samples(audio.rate)[1]])
        if audio.length and rest < -OVERSHOOT:
            self.notes["durations longer than their recording, which was read whole"] += 1
        return audio


def _recording(source: Source) -> Hashable:
    return source if source.cell else os.path.abspath(source.path)  # noqa: PTH100


def _content(source: Source) -> Hashable:
    return source.checksum or _recording(source)


def _shared_recordings(items: list[Supervision]) -> dict[Hashable, str]:
    """Names for the recordings that have several utterances, which moving the corpus keeps."""
    first_ids: dict[Hashable, str] = {}
    shared = set()
    for item in items:
        recording = _recording(item.source)
        if first_ids.setdefault(recording, item.id) != item.id:
            shared.add(recording)
    if not shared:
        return {}
    top = os.path.commonpath([Path(key).parent for key in first_ids if isinstance(key, str)])
    return {key: f"/{Path(str(key)).relative_to(top).as_posix()}" for key in shared}


def _speaker_groups(items: list[Supervision], shared: dict[Hashable, str]) -> dict[str, str]:
    """For the speakers and the recordings that belong together, the first of those speakers."""
    if not shared:
        return {}
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet()
    for item in items:
        recording = shared.get(_recording(item.source))
        if item.speaker and recording:
            sets.add(item.speaker)
            sets.add(recording)
            sets.merge(item.speaker, recording)
    speakers = {item.speaker for item in items}
    groups: dict[str, str] = {}
    for members in sets.subsets():
        groups |= dict.fromkeys(members, min(members & speakers))
    return groups
