"""Text to ids, with the next token as each one's target."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from seqexp.data.codec import BatchCodec, check_length
from seqexp.data.corpus import Corpus, offsets_of
from seqexp.data.kinds import NextSymbol, Symbols, Target
from seqexp.data.pretrained import PretrainedModel, PretrainedTokens
from seqexp.data.readers.text.batches import Part, TextBatch, linked, portions, text_batches
from seqexp.data.readers.text.tokenizer import Tokenized
from seqexp.data.readers.text.units import Bytes, Characters, Unit, Words
from seqexp.data.record import Record
from seqexp.data.record_batch import Batched, RecordBatch
from seqexp.data.vocabulary import UnknownLimit, Vocabulary
from seqexp.errors import SeqexpError


@dataclass(frozen=True, kw_only=True)
class TextCodec(BatchCodec):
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

    input_kind: ClassVar[type[Symbols]] = Symbols
    target_kinds = (NextSymbol,)
    running = True
    # The unknown token is easy to predict, so it lowers the perplexity.
    unknown_limit = UnknownLimit(
        "dataset.unit=char, which suits text without spaces, or dataset.unit=byte or bpe, which "
        "know any text",
        share=0.5,
        fewest=1,
    )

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
        unit = self._unit
        return NextSymbol(
            len(self.symbols), self._encode_prompt, self.decode, unit.unknown, unit.end
        )

    def unknown_in(self, corpus: Corpus) -> np.ndarray:
        targets = corpus.tokens["targets"]
        return targets[targets != self._unit.end] == self._unit.unknown

    def _encode_prompt(self, prompt: str) -> list[int]:
        batch = TextBatch.of([Part("the prompt", _unicode(prompt), "test")], divisible=False)
        return [self._unit.start, *self._unit.encode(batch, Counter()).ids.tolist()]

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
        return Batched(linked(portions(records)))

    def encode_batch(self, batch: RecordBatch, notes: Counter[str]) -> Corpus:
        return Corpus.concatenate([self._encode(part, notes) for part in text_batches([batch])])

    def _encode(self, batch: TextBatch, notes: Counter[str]) -> Corpus:
        if isinstance(batch.texts[0], np.ndarray):
            ids, lengths, sizes = self._unit.encode_stored(batch.texts[0], batch.ids[0], notes)
        else:
            ids, lengths, sizes = self._unit.encode(batch, notes)
        if batch.ends and not self.endless:
            stops = lengths.cumsum()
            ids = np.insert(ids, stops, self._unit.end)
            sizes = None if sizes is None else np.insert(sizes, stops, 1)
            lengths = lengths + 1
        if not batch.ends and not batch.continues:
            check_length(batch.name(0), lengths[0])
        offsets = offsets_of(lengths)
        inputs = np.roll(ids, 1)
        inputs[offsets[:-1][lengths > 0]] = (
            batch.last_id[0] if batch.continues else self._unit.start
        )
        if len(ids) and not batch.ends:
            batch.last_id[0] = int(ids[-1])
        tokens = {"inputs": inputs, "targets": ids}
        return Corpus(offsets, tokens if sizes is None else tokens | {"bytes": sizes})

    def decode(self, ids: np.ndarray | list[int]) -> str:
        return self._unit.decode(list(map(int, ids)))

    def accept(self, value: Any) -> Any:
        if not isinstance(value, str):
            raise SeqexpError("Give text as a str, or a file as a pathlib.Path.")
        return _unicode(value) if self.verbatim else unicodedata.normalize("NFC", value)


@dataclass(frozen=True, kw_only=True)
class PretrainedTextCodec(TextCodec):
    """Text in a language model's own ids. `pretrained` has the fields of a `PretrainedModel`."""

    pretrained: dict[str, Any]

    input_kind = PretrainedTokens
    verbatim = True

    @classmethod
    def of(cls, pretrained: dict[str, Any]) -> Self:
        model = PretrainedModel(**pretrained)
        if not model.causal or model.end is None:
            raise SeqexpError(
                f"model.name={model.name} is no causal language model with an end token. Under "
                "task=lm, an encoder would see the very tokens that it has to predict."
            )
        unit = Tokenized(model.definition, model=model)
        lossless = unit.gives_text_back()
        return cls(unit="bpe", symbols=unit.symbols, lossless=lossless, pretrained=pretrained)

    @cached_property
    def _unit(self) -> Unit:
        model = PretrainedModel(**self.pretrained)
        return Tokenized(model.definition, self.lossless, model)

    def declare_input(self) -> PretrainedTokens:
        model = PretrainedModel(**self.pretrained)
        return PretrainedTokens(self.symbols, self._unit.unknown, running=True, model=model)


def _unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeError as error:
        raise SeqexpError(f"The text {text[:40]!a} is not valid Unicode.") from error
    return text
