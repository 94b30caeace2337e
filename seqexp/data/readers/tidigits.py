"""`dataset=tidigits`: the corpus's own tree, or feature pickles with digit labels."""

from dataclasses import dataclass
from pathlib import Path

from seqexp.data.io.files import files_in
from seqexp.data.readers.speech.digit_files import DIGITS, list_tidigits
from seqexp.data.readers.speech.reader import Speech
from seqexp.data.readers.speech.supervision import Listing, Options
from seqexp.errors import SeqexpError


@dataclass(kw_only=True)
class Tidigits(Speech):
    alphabet = DIGITS
    stand_in_strings = 3000

    def _listing(self, root: Path, options: Options) -> Listing:
        audio = files_in(root, [".wav", ".sph"], deep=True)
        if not audio:
            raise SeqexpError(
                f"Found no TIDIGITS data in {root}. Point dataset.root at a folder above "
                "{train,test}/{man,woman,boy,girl}/SPEAKER/*.wav, or at one that holds "
                "mfcc_train.pkl and labels_train.pkl."
            )
        self._refuse_choice(root)
        return Listing(list(list_tidigits(audio)))
