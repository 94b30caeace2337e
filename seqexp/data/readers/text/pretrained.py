"""Labelled text in a pretrained model's own tokens."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus, Example
from seqexp.data.pretrained import PretrainedModel, PretrainedTokens
from seqexp.data.reader import Reader
from seqexp.data.readers.text.tokenizer import Tokenized
from seqexp.data.readers.text.words import WordCodec
from seqexp.data.record import Record
from seqexp.data.vocabulary import UnknownLimit
from seqexp.errors import SeqexpError

Layout = Literal["document", "line", "pair", "words"]

BETWEEN_PARTS = " ||| "
"""Joins the columns of a text that has several."""


@dataclass(frozen=True, kw_only=True)
class PretrainedCodec(Codec):
    """Gives the fields of `PretrainedTokens`. A token is a word under `words`, and else a subword.

    Attributes:
        pretrained: The fields of a `PretrainedModel`.
        layout: A `document` is read as it is written, and a `line` with plain spaces. A `pair` is
            a line of two texts.
        plain: The fields of the codec that any other model gets. Baselines read its words, so
            that they do not depend on the model.
    """

    pretrained: dict[str, Any]
    layout: Layout
    plain: dict[str, Any]

    plain_type: ClassVar[type[Codec]] = WordCodec
    input_kind = PretrainedTokens
    unknown_limit = UnknownLimit("model.name to a model of that language")

    @cached_property
    def _model(self) -> PretrainedModel:
        return PretrainedModel(**self.pretrained)

    @cached_property
    def _unit(self) -> Tokenized:
        return Tokenized(self._model.definition, model=self._model)

    @cached_property
    def _plain(self) -> Codec:
        return self.plain_type(**self.plain)

    def declare_input(self) -> PretrainedTokens:
        unit, plain = self._unit, self._plain.declare_input()
        return PretrainedTokens(unit.symbols, unit.unknown, model=self._model, plain=plain)

    def unknown_in(self, corpus: Corpus) -> np.ndarray:
        return corpus.tokens["inputs"] == self._unit.unknown

    def relabelled(self, fresh: Self) -> Self:
        return replace(self, layout=fresh.layout, plain=fresh.plain)

    def same_labels(self, other: Self) -> bool:
        return self.relabelled(other) == other

    def accept(self, value: Any) -> Any:
        if self.layout != "words" and not isinstance(value, str):
            raise SeqexpError("Give a text as a str, or a file as a pathlib.Path.")
        return self._plain.accept(value)

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        plain = self._plain.encode(record, Counter())
        words = plain.texts["words"].split("\n") if len(plain) else []
        text = getattr(record.data, "text", record.data)
        tokens = self._words(words) if self.layout == "words" else self._text(text)
        unknown = tokens["inputs"] == self._unit.unknown
        notes["tokens outside the vocabulary"] += int(unknown.sum())
        counts = np.array([len(words), len(plain)])
        return Example(tokens, {"plain_counts": counts}, texts=plain.texts)

    def _text(self, text: str) -> dict[str, Any]:
        model, tokenizer = self._model, self._unit.tokenizer
        if self.layout != "document":
            text = " ".join(unicodedata.normalize("NFC", text).split())
        # A tokenizer that puts nothing between two texts would run them together.
        separates = tokenizer.num_special_tokens_to_add(True) > len(model.prefix + model.suffix)
        is_pair = self.layout == "pair" and separates
        first, mark, second = text.partition(BETWEEN_PARTS.strip()) if is_pair else (text, "", "")
        encoding = tokenizer.encode(first.strip(), second.strip() if mark else None)
        inner = slice(len(model.prefix), len(encoding) - len(model.suffix))
        tokens: dict[str, Any] = {"inputs": np.array(encoding.ids[inner], np.int32)}
        if is_pair and model.has_segments:
            tokens["segments"] = np.array(encoding.type_ids[inner], np.int32)
        return tokens

    def _words(self, words: list[str]) -> dict[str, Any]:
        """The sentence is tokenized whole, as the model met text. A subword goes where it ends."""
        encoding = self._unit.tokenizer.encode(" ".join(words), add_special_tokens=False)
        spaces = np.cumsum([len(word) + 1 for word in words]) - 1
        cuts = np.searchsorted([end for _, end in encoding.offsets], spaces, "right")
        # A tokenizer may drop a whole word, such as a control character, which still has a tag.
        dropped = np.array([max(self._unit.unknown, 0)], np.int32)
        by_word = np.split(np.array(encoding.ids, np.int32), cuts)[:-1]
        pieces = [ids if len(ids) else dropped for ids in by_word]
        return {"inputs": np.array([ids[0] for ids in pieces], np.int32), "pieces": pieces}


@dataclass(kw_only=True)
class TextReader(Reader):
    """A reader whose text a pretrained model can take. `fit` then gives a `pretrained_codec`."""

    pretrained: str | None = field(default=None, init=False)

    pretrained_codec: ClassVar[Any] = PretrainedCodec

    def use_pretrained(self, name: str) -> None:
        """It is called before anything is read, and for a stored run too, so it fetches nothing."""
        self.pretrained = name
        vars(self)["codec_type"] = self.pretrained_codec

    @cached_property
    def fetched(self) -> dict[str, Any]:
        """The fields of the `PretrainedModel`."""
        return asdict(PretrainedModel.fetch(str(self.pretrained)))

    def fitted_from(self) -> list[str]:
        return list(map(str, self.fetched.values())) if self.pretrained else []

    def codec_for_model(self, plain: Codec, layout: Layout) -> Codec:
        """`plain`, or under `model=pretrained` the codec that keeps its words for baselines."""
        if not self.pretrained:
            return plain
        return self.pretrained_codec(pretrained=self.fetched, layout=layout, plain=plain.stored())

    def fit_for_tuning(self, train: Iterable[Record], base: Codec) -> Codec:
        if isinstance(base, PretrainedCodec):
            self.fetched = base.pretrained
        return self.fit(train)
