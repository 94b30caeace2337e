"""`dataset=tidigits`: the corpus's own tree, or feature pickles with digit labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from seqexp.data.formats.files import files_in
from seqexp.data.readers.speech.digit_files import DIGITS, read_tidigits
from seqexp.data.readers.speech.reader import Speech
from seqexp.data.record import Record
from seqexp.errors import SeqexpError


@dataclass(kw_only=True)
class Tidigits(Speech):
    alphabet = DIGITS
    stand_in_strings = 3000

    def _audio_sources(self, root: Path) -> list[Path]:
        audio = files_in(root, [".wav", ".sph"], deep=True)
        if not audio:
            raise SeqexpError(
                f"Found no TIDIGITS data in {root}. Point dataset.root at a folder above "
                "{train,test}/{man,woman,boy,girl}/SPEAKER/*.wav, or at one that holds "
                "mfcc_train.pkl and labels_train.pkl."
            )
        return audio

    def _read_audio(self, root: Path) -> Iterator[Record]:
        return read_tidigits(self._audio_sources(root))
