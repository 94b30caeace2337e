"""A problem's symbols to ids."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seqexp.data.codec import Codec
from seqexp.data.corpus import Example
from seqexp.data.kinds import Symbols
from seqexp.data.record import Record
from seqexp.data.vocabulary import UNKNOWN, Vocabulary
from seqexp.errors import SeqexpError, some


@dataclass(frozen=True, kw_only=True)
class SyntheticCodec(Codec):
    """A record's data is a list of symbols. Gives `inputs` (T,)."""

    alphabet: list[str]

    input_kind = Symbols

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary([UNKNOWN, *self.alphabet])

    def declare_input(self) -> Symbols:
        return Symbols(list(self.vocabulary.symbols), self.vocabulary.unknown)

    def describe(self) -> dict[str, int]:
        return {"symbols": len(self.alphabet)}

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        unknown = [symbol for symbol in record.data if symbol not in self.vocabulary.ids]
        if unknown:
            raise SeqexpError(
                f"Sequence {record.id} has the symbol {unknown[0][:40]!r}, which is none of "
                f"{some(self.alphabet)}. Put spaces between symbols, and check dataset.kind and "
                "dataset.symbols."
            )
        return Example({"inputs": self.vocabulary.encode(record.data, notes, "symbols")})

    def accept(self, value: Any) -> list[str]:
        if not isinstance(value, str | list | tuple):
            raise SeqexpError("Give symbols as a str or a list, or a file as a Path.")
        return value.split() if isinstance(value, str) else list(map(str, value))
