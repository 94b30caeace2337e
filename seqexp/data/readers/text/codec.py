"""Text to ids, with the next token as each one's target."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from seqexp.data import limits
from seqexp.data.codec import Codec
from seqexp.data.corpus import Example, text_columns
from seqexp.data.kinds import NextSymbol, Symbols, Target
from seqexp.data.readers.text.passages import Passage, split_by_split
from seqexp.data.readers.text.tokenizer import Tokenized
from seqexp.data.readers.text.units import END, Bytes, Characters, Encoded, Unit, Words
from seqexp.data.record import Record
from seqexp.data.vocabulary import Vocabulary
from seqexp.errors import SeqexpError

__all__ = ["END", "TextCodec"]


@dataclass(frozen=True, kw_only=True)
class TextCodec(Codec):
    """Gives `inputs` and `targets` (T,). A sequence's first token is predicted from `END`.

    A lossless unit also gives each target's `bytes`, of which `END` has one.

    Attributes:
        tokenizer: The name that `definition` was loaded from, if it was.
        definition: The contents of a `tokenizer.json`, which then takes the place of `unit`.
        lossless: Whether that tokenizer gives text back as it was.
        endless: Whether no sequence gets an end token, since training had none to learn from.
    """

    unit: str
    symbols: list[str]
    tokenizer: str | None = None
    definition: str | None = None
    lossless: bool = False
    endless: bool = False

    input_kind = Symbols
    target_kinds = (NextSymbol,)
    running = True

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    @cached_property
    def _unit(self) -> Unit:
        if self.definition is not None:
            return Tokenized(self.definition, self.lossless)
        if self.unit == "byte":
            return Bytes()
        return Words(self.symbols) if self.unit == "word" else Characters(self.symbols)

    @property
    def verbatim(self) -> bool:
        """Whether it takes text just as it was written."""
        return self.unit == "byte" or self.definition is not None

    def declare_input(self) -> Symbols:
        return Symbols(self.symbols, self._unit.unknown)

    def declare_target(self, kind: type[Target]) -> NextSymbol:
        return NextSymbol(len(self.symbols), self._encode_prompt, self.decode)

    def _encode_prompt(self, prompt: str) -> list[int]:
        ids = self._unit.encode(Passage(["the prompt"], [_unicode(prompt)]), Counter()).ids
        return [0, *ids.tolist()]

    def describe(self) -> dict[str, int]:
        return {"vocabulary": len(self.symbols)}

    def explain(self) -> list[str]:
        lines = []
        if self.definition is not None and not self.lossless:
            lines.append("The tokenizer does not give text back, so there are no bits per byte.")
        if self.endless:
            lines.append("The training text is one stretch, so there is no end token.")
        return lines

    def in_context(self, records: Iterable[Record]) -> Iterable[Record]:
        """Only a run of records from one split can be encoded at once."""
        return split_by_split(records) if self.running else records

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        fields: Any = self._fields(Passage.of(record), notes, before=0)[0]
        return Example(tokens=fields)

    def columns(
        self, passages: Iterable[Passage], notes: Counter[str]
    ) -> Iterator[dict[str, np.ndarray]]:
        """What the sequences' examples would add to the stored columns, many at a time."""
        # The last sequence may go on in the next passage, so its length has to wait.
        waiting, before, name = np.zeros(0, np.int64), 0, ""
        for passage in passages:
            continues = passage.continues and len(waiting) > 0
            passage = replace(passage, continues=continues)
            fields, lengths = self._fields(passage, notes, before if continues else 0)
            begun = passage.ids[continues:]
            if continues:
                lengths = lengths + waiting
            else:
                lengths, before = np.append(waiting, lengths), 0
            names = [name, *begun][-len(lengths) :]
            _require_tokens(names, lengths[:-1])
            waiting, name = lengths[-1:], names[-1]
            before = int(fields["targets"][-1]) if len(fields["targets"]) else before
            columns = {f"tokens/{field}": values for field, values in fields.items()}
            columns |= text_columns("id", begun)
            yield columns | {"offsets": lengths[:-1]}
        if len(waiting):
            _require_tokens([name], waiting)
            yield {path: values[:0] for path, values in columns.items()} | {"offsets": waiting}

    def _fields(
        self, passage: Passage, notes: Counter[str], before: int
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The token fields of all its texts, and their lengths. `before` is the first input."""
        ids, lengths, sizes = self._encoded(passage, notes)
        if passage.ends and not self.endless:
            stops = lengths.cumsum()
            ids, lengths = np.insert(ids, stops, 0), lengths + 1
            sizes = None if sizes is None else np.insert(sizes, stops, 1)
        longest = int(lengths.argmax())
        place = f"Sequence {passage.ids[longest]}"
        limits.check_count(place, lengths[longest], limits.TOKENS, "tokens")
        inputs = np.roll(ids, 1)
        inputs[(lengths.cumsum() - lengths)[lengths > 0]] = before
        fields = {"inputs": inputs, "targets": ids}
        return fields if sizes is None else fields | {"bytes": sizes}, lengths

    def _encoded(self, passage: Passage, notes: Counter[str]) -> Encoded:
        if isinstance(first := passage.texts[0], np.ndarray):
            return self._unit.encode_stored(first, passage.ids[0], notes)
        return self._unit.encode(passage, notes)

    def decode(self, ids: np.ndarray | list[int]) -> str:
        return self._unit.decode(list(map(int, ids)))

    def accept(self, value: Any) -> Any:
        if not isinstance(value, str):
            raise SeqexpError("Give text as a str, or a file as a pathlib.Path.")
        return _unicode(value) if self.verbatim else unicodedata.normalize("NFC", value)


def _unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeError as error:
        raise SeqexpError(f"The text {text[:40]!a} is not valid Unicode.") from error
    return text


def _require_tokens(names: list[str], lengths: np.ndarray) -> None:
    if not lengths.all():
        raise SeqexpError(f"Sequence {names[lengths.argmin()]} is empty. Remove it from the data.")
