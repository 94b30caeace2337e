"""Subword units by byte-pair encoding (Sennrich et al., 2016), with the `tokenizers` library.

A word's first piece begins with a space, so joining the pieces gives the text back.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from seqexp.errors import SeqexpError


class Subwords:
    """Splits words into pieces. `merges` defines it, and is plain JSON."""

    def __init__(self, merges: Sequence[Sequence[str]]) -> None:
        from tokenizers.models import BPE

        self.merges = [list(pair) for pair in merges]
        pieces = dict.fromkeys(piece for a, b in merges for piece in (a, b, a + b))
        # The empty piece stands for each character that takes part in no merge.
        ids = {piece: index for index, piece in enumerate(["", *pieces])}
        self._model = BPE(ids, [(a, b) for a, b in merges], unk_token="")

    @classmethod
    def train(cls, words: Counter[str], size: int) -> Self:
        """At most `size` pieces, the single characters among them. A pair must occur twice.

        The result depends only on the words' counts, and not on their order or on threads.
        """
        from tokenizers import Tokenizer, models, pre_tokenizers, trainers

        needed = len(alphabet(words))
        if size < needed:
            raise SeqexpError(
                f"The training text has {needed:,} different characters, with the space, and each "
                f"is a subword, so {size:,} are too few. Raise dataset.bpe_size, or set "
                "dataset.unit=char."
            )

        def texts() -> Iterator[str]:
            for word, count in words.items():
                yield from (f" {word}" * min(1000, count - n) for n in range(0, count, 1000))

        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_next")
        trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=2, show_progress=False)
        tokenizer.train_from_iterator(texts(), trainer)
        return cls(json.loads(tokenizer.to_str())["model"]["merges"])

    def pieces(self, words: Iterable[str]) -> set[str]:
        """Every piece that `split` can give for a text in the characters of these words."""
        return alphabet(words) | {a + b for a, b in self.merges}

    def split(self, text: str) -> list[str]:
        return [
            word.encode()[slice(*token.offsets)].decode()
            for word in (f" {word}" for word in text.split())
            for token in self._model.tokenize(word)
        ]


def alphabet(words: Iterable[str]) -> set[str]:
    """The words' characters, and the space."""
    return {" ", *(character for word in words for character in word)}
