"""From a corpus's list of utterances to records with their samples."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path

import numpy as np

from seqexp.data.io.audio import OVERSHOOT, Audio, OutsideRecording, PartReader, decode
from seqexp.data.io.files import damaged
from seqexp.data.readers.speech.codec import Utterance
from seqexp.data.readers.speech.huggingface import AudioCells
from seqexp.data.readers.speech.supervision import Source, Supervision
from seqexp.data.record import Record, role_of
from seqexp.data.targets import LabelSet
from seqexp.errors import SeqexpError, some


class Loader:
    """Decodes utterances in order, and counts in `notes` what the user should know of them.

    Attributes:
        joins_speakers: Whether some speakers share a recording, and so must share a split.
    """

    def __init__(self, supervisions: list[Supervision], notes: Counter[str]) -> None:
        self._items, self._notes = supervisions, notes
        self._parts, self._cells = PartReader(), AudioCells()
        self._train = [item for item in supervisions if item.split == "train"]
        self._shared = _shared_recordings(self._train)
        self._groups = _speaker_groups(self._train, self._shared)
        self.joins_speakers = any(
            self._groups.get(item.speaker, item.speaker) != item.speaker
            for item in self._train
            if item.speaker
        )

    def records(self, target_kind: str | None) -> Iterator[Record]:
        """Empty recordings are left out."""
        self._check_texts(target_kind)
        trained = {item.source.checksum or _recording(item.source) for item in self._train}
        empty, kept = defaultdict[str, list[Supervision]](list), set()
        for item in self._items:
            utterance, split = self._utterance(item), role_of(item.split)
            if not len(utterance.signal):
                empty[item.split].append(item)
                continue
            kept.add(item.split)
            if split != "train" and (item.source.checksum or _recording(item.source)) in trained:
                self._notes[f"{split} utterances from a recording that training has too"] += 1
            whole = self._shared.get(_recording(item.source))
            group = self._groups.get(item.speaker or whole or "", item.speaker)
            yield Record(item.id, utterance, item.split, group, item.label, part_of=whole)
        for split, items in empty.items():
            name = split.removeprefix("test/")
            if split not in kept:
                raise SeqexpError(
                    f"Every recording for {name} is empty, as {items[0].source.path} is. Copy "
                    "them again."
                )
            ids = some((item.id for item in items), 3)
            self._notes[f"empty recordings left out of {name} ({ids})"] += len(items)

    def inputs(self) -> Iterator[Record]:
        """The records for prediction. A broken one holds its error, so that the rest go on."""
        for item in self._items:
            try:
                if not len((utterance := self._utterance(item)).signal):
                    raise damaged(item.source.path, "audio file", f"{item.id} is empty")
                yield Record(item.id, Utterance(utterance.signal, utterance.rate))
            except SeqexpError as error:
                yield Record(item.id, error)

    def _check_texts(self, target_kind: str | None) -> None:
        blank = [item for item in self._items if not item.text and item.label is None]
        if not blank or target_kind == LabelSet.__name__:
            return
        if target_kind:
            raise SeqexpError(
                f"{blank[0].place}: the label is empty. Fill it in or remove the row."
            )
        if not any(item.text for item in self._train or self._items):
            raise SeqexpError(
                f"{blank[0].place}: the transcript is empty, and so are all the others of its "
                "split. Fill them in, or name another column with dataset.columns.text=NAME."
            )
        ids = some((item.id for item in blank), 3)
        note = f"empty transcripts, left out of training and scored as silence elsewhere ({ids})"
        self._notes[note] += len(blank)

    def _utterance(self, item: Supervision) -> Utterance:
        source, place = item.source, item.place or item.id
        try:
            audio = self._audio(source)
        except OutsideRecording as error:
            raise SeqexpError(f"{place}: {error}. {item.advice or 'Fix its times.'}") from error
        except SeqexpError as error:
            if not item.place:
                raise
            raise SeqexpError(f"{place}: {error}") from error
        self._notes["parts that end just after their recording, read to its end"] += audio.clipped
        samples, count = audio.samples, audio.samples.shape[1]
        if source.channels and len(samples) and not (source.or_mono and count == 1):
            if max(source.channels) >= count:
                raise SeqexpError(
                    f"{place} asks for channel {max(source.channels)}, counting from 0, and "
                    f"{source.path} has only {count}. Fix the channel."
                )
            samples = samples[:, source.channels]
        self._notes["utterances whose channels were averaged"] += samples.shape[1] > 1
        mono = np.mean(samples, axis=1)
        return Utterance(mono, audio.rate, item.text, item.unit, item.speaker or "")

    def _audio(self, source: Source) -> Audio:
        if source.cell is not None:
            return decode(source.path, self._cells.read(source.path, *source.cell))
        if source.rounding is None:
            return self._parts.read(source.path, source.spans)
        # A duration mostly restates the recording's length, in a few digits.
        whole, (span,) = decode(source.path), source.spans
        rest = whole.length / whole.rate - (span.end or 0)
        if rest > source.rounding:
            self._notes["recordings read only as far as their duration"] += 1
            return whole._replace(samples=whole.samples[: span.samples(whole.rate)[1]])
        if whole.length and rest < -OVERSHOOT:
            self._notes["durations longer than their recording, which was read whole"] += 1
        return whole


def _recording(source: Source) -> Hashable:
    return source if source.cell else os.path.abspath(source.path)  # noqa: PTH100


def _shared_recordings(items: list[Supervision]) -> dict[Hashable, str]:
    """Names for the recordings that have several utterances, which moving the corpus keeps."""
    first: dict[Hashable, str] = {}
    shared = {
        key
        for item in items
        if first.setdefault(key := _recording(item.source), item.id) != item.id
    }
    paths = [key for key in first if isinstance(key, str)]
    top = Path(os.path.commonpath([Path(path).parent for path in paths])) if shared else Path()
    return {key: f"/{Path(str(key)).relative_to(top).as_posix()}" for key in shared}


def _speaker_groups(items: list[Supervision], shared: dict[Hashable, str]) -> dict[str, str]:
    """For the speakers and the recordings that belong together, the first of those speakers."""
    if not shared:
        return {}
    from scipy.cluster.hierarchy import DisjointSet

    sets, speakers = DisjointSet(), set()
    for item in items:
        if item.speaker and (recording := shared.get(_recording(item.source))):
            speakers.add(item.speaker)
            sets.add(item.speaker)
            sets.add(recording)
            sets.merge(item.speaker, recording)
    firsts = [(members, min(members & speakers)) for members in sets.subsets()]
    return {name: first for members, first in firsts for name in members}
