"""Decodes a corpus's recordings on all cores."""

from collections import Counter
from dataclasses import replace

from seqexp.data.parallel import in_parallel
from seqexp.data.readers.speech.codec import Utterance
from seqexp.data.readers.speech.loading import Loader
from seqexp.data.readers.speech.supervision import Supervision


class PrefetchingLoader(Loader):
    """Recordings with one utterance are decoded ahead of their turn.

    The parts of one recording, and the rows of one Parquet file, share what has been read of it.
    They are decoded in their turn.
    """

    def __init__(self, supervisions: list[Supervision], notes: Counter[str]) -> None:
        super().__init__(supervisions, notes)
        uses = Counter(item.source.path for item in supervisions if item.source.spans)
        self._in_parts = {path for path, count in uses.items() if count > 1}
        self._ahead = in_parallel(_alone, filter(self._stands_alone, supervisions))

    def _stands_alone(self, item: Supervision) -> bool:
        return item.source.cell is None and item.source.path not in self._in_parts

    def _utterance(self, item: Supervision) -> Utterance:
        """The loader asks for each utterance once, and in order."""
        if self._stands_alone(item):
            decoded, utterance, notes = next(self._ahead)
            assert decoded is item
            self._notes.update(notes)
        else:
            utterance = super()._utterance(item)
        return replace(utterance, speaker=item.speaker)


def _alone(item: Supervision) -> tuple[Supervision, Utterance, Counter[str]]:
    notes: Counter[str] = Counter()
    return item, Loader([], notes)._utterance(item), notes
