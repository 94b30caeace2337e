"""What fine-tuning keeps of a run on another kind of text: the words that it has vectors for."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqexp.data.codec import Codec
from seqexp.data.readers.documents.codec import DocumentCodec
from seqexp.data.readers.text.codec import TextCodec
from seqexp.data.readers.text.words import WordCodec
from seqexp.errors import SeqexpError


@dataclass(frozen=True, kw_only=True)
class Lexicon(Codec):
    """Stands for the old run's codec. The new data gets its own, with these symbols added."""

    unit: str
    symbols: list[str]

    @classmethod
    def of(cls, stored: Mapping[str, Any], wanted: type[Codec]) -> "Lexicon | None":
        """None unless the stored codec is one of text, and the `wanted` one can take its words."""
        if not issubclass(wanted, WordCodec | DocumentCodec):
            return None
        for kind in (TextCodec, WordCodec, DocumentCodec):
            with suppress(TypeError):
                old = kind(**stored)
                unit = "subword" if stored.get("definition") else stored.get("unit", "word")
                return cls(unit=unit, symbols=old.symbols)
        return None

    def encode(self, *_: Any) -> Any:
        raise NotImplementedError("Only the codec that `relabelled` gives can encode.")

    def relabelled(self, fresh: Any) -> Any:
        unit = getattr(fresh, "unit", "word")
        if unit != self.unit:
            raise SeqexpError(
                f"The run in init_from reads text by {self.unit}, and this data is read by {unit}. "
                f"Train that run with dataset.unit={unit}. Only dataset=pairs has a choice, "
                "between dataset.unit=word and char."
            )
        known = (symbol.lower() if fresh.lowercase else symbol for symbol in self.symbols)
        symbols = list(dict.fromkeys([*fresh.symbols, *known]))
        if isinstance(fresh, WordCodec):
            unseen = [0] * (len(symbols) - len(fresh.symbols))
            fresh = replace(fresh, frequencies=fresh.frequencies + unseen)
        return replace(fresh, symbols=symbols)

    def ids_of(self, symbols: list[str]) -> np.ndarray:
        """Each symbol's old id, or that of its commonest form in another letter case, or -1."""
        exact = {symbol: index for index, symbol in enumerate(self.symbols)}
        folded = {symbol.lower(): index for symbol, index in reversed(exact.items())}
        return np.array([exact.get(s, folded.get(s.lower(), -1)) for s in symbols])
