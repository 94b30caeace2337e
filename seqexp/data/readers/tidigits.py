"""`dataset=tidigits`: the corpus's own tree, or feature pickles with digit labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from seqexp.data.readers.speech.digit_files import DIGITS, find_tidigits
from seqexp.data.readers.speech.reader import Speech
from seqexp.data.readers.speech.supervision import Options, Subset
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Natural


@dataclass(kw_only=True)
class Tidigits(Speech):
    features: Literal["logmel", "mfcc"] = "mfcc"
    mels: Count = 40
    delay: Natural = 0

    alphabet = DIGITS
    stand_in_strings = 3000

    def _subsets(self, root: Path, options: Options) -> list[Subset]:
        subsets = find_tidigits(root)
        if not subsets:
            raise SeqexpError(
                f"Found no TIDIGITS data in {root}. Point dataset.root at a folder above "
                "{train,test}/{man,woman,boy,girl}/SPEAKER/*.wav, or at one that holds "
                "mfcc_train.pkl and labels_train.pkl."
            )
        return subsets
