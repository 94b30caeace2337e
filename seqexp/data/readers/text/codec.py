"""Lines of text to ids, with the next token as each one's target."""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from seqexp.data.codec import Codec
from seqexp.data.corpus import Example
from seqexp.data.kinds import NextSymbol, Symbols, Target
from seqexp.data.record import Record
from seqexp.data.vocabulary import Vocabulary, tokenize
from seqexp.errors import SeqexpError

END = "\n"
"""Id 0. No line holds it, so it collides with no real word or character."""


@dataclass(frozen=True, kw_only=True)
class TextCodec(Codec):
    """Gives `inputs` and `targets` (T,). A line's first token is predicted from `END`."""

    unit: str
    symbols: list[str]

    input_kind = Symbols
    target_kinds = (NextSymbol,)
    running = True

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    def declare_input(self) -> Symbols:
        return Symbols(self.symbols, self.vocabulary.unknown)

    def declare_target(self, kind: type[Target]) -> NextSymbol:
        return NextSymbol(len(self.symbols), self._encode_prompt, self.decode)

    def _encode_prompt(self, prompt: str) -> list[int]:
        return list(map(int, self.encode(Record("", prompt), Counter()).tokens["inputs"]))

    def describe(self) -> dict[str, int]:
        return {"vocabulary": len(self.symbols)}

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        symbols = [END, *tokenize(record.data, self.unit), END]
        ids = self.vocabulary.encode(symbols, notes, "tokens")
        return Example(tokens={"inputs": ids[:-1], "targets": ids[1:]})

    def decode(self, ids: np.ndarray | list[int]) -> str:
        symbols = ["<eos>" if s == END else s for s in self.vocabulary.decode(ids)]
        return (" " if self.unit == "word" else "").join(symbols)

    def accept(self, value: Any) -> Any:
        if not isinstance(value, str):
            raise SeqexpError("Give text as a str, or a file as a pathlib.Path.")
        return unicodedata.normalize("NFC", value)
