"""Units from the `tokenizers` library: byte-level BPE trained here, or a given tokenizer."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path

import numpy as np

from seqexp.data.corpus import Ragged
from seqexp.data.io.pickles import load_pickle
from seqexp.data.pretrained import PretrainedModel
from seqexp.data.readers.text.batches import TextBatch
from seqexp.data.readers.text.units import END, Encoded, Unit, lengths_of
from seqexp.data.vocabulary import UNKNOWN
from seqexp.errors import SeqexpError

SMALLEST_BPE = 257
"""The bytes, and the end token."""

_FILE = "tokenizer.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_ONE_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_PROBE = "Two  Spaces,\ta tab\r\n\nand café, ½ ﬁ 語 \U0001f9ff \U00010348 . "


class Tokenized(Unit):
    """The tokenizer's id i is i + 1 here. It adds no special tokens, and never pads or truncates.

    Args:
        definition: The contents of a `tokenizer.json`.
        lossless: Whether to count bytes, and to check that each text comes back from its tokens.
        model: The pretrained model whose tokenizer it is. The ids then stay as they are.
    """

    def __init__(
        self, definition: str, lossless: bool = False, model: PretrainedModel | None = None
    ) -> None:
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_str(definition)
        self._lossless, self._model = lossless, model
        self._shift = 0 if model else 1
        if model:
            self.start, self.end = model.start or 0, model.end or 0
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        if getattr(self.tokenizer.model, "dropout", None):
            self.tokenizer.model.dropout = None
        # A unigram model does not tell its unknown token, and a byte-level one has none.
        name = getattr(self.tokenizer.model, "unk_token", UNKNOWN)
        unknown = self.tokenizer.token_to_id(name) if name else None
        self.unknown = (-1 if unknown is None else unknown) + self._shift

    @cached_property
    def symbols(self) -> list[str]:
        size = self._model.size if self._model else max(self.tokenizer.get_vocab().values()) + 1
        tokens = [self.tokenizer.id_to_token(index) or "" for index in range(size)]
        return tokens if self._model else [END, *tokens]

    def gives_text_back(self) -> bool:
        """Whether letter case, white space and rare characters survive it."""
        try:
            return self._texts(self._ids([_PROBE], "A trial text")) == [_PROBE]
        except SeqexpError:
            return False

    def encode(self, batch: TextBatch, notes: Counter[str]) -> Encoded:
        each = self._ids(batch.texts.tolist(), batch.ids[0])
        ids = np.fromiter(chain.from_iterable(each), np.int32) + self._shift
        lengths = lengths_of(each)
        notes["tokens outside the vocabulary"] += int((ids == self.unknown).sum())
        if not self._lossless:
            return Encoded(ids, lengths)
        sizes = Ragged(self._sizes[ids], np.append(0, lengths.cumsum()))
        for number, (text, back) in enumerate(zip(batch.texts, self._texts(each), strict=True)):
            counts = sizes[number]
            if text != back:
                notes["texts that the tokenizer changes, which rules out bits per byte"] += 1
                counts[:] = -1
            elif len(counts):
                # SentencePiece begins a text with a space that is no part of it.
                counts[counts.argmax()] += len(text.encode()) - counts.sum()
        return Encoded(ids, lengths, sizes.values)

    def encode_stored(self, ids: np.ndarray, name: str, notes: Counter[str]) -> Encoded:
        if ids.max() >= len(self.symbols) - self._shift:
            raise SeqexpError(
                f"{name} has the id {ids.max():,}, and the tokenizer has only "
                f"{len(self.symbols) - self._shift:,} tokens. Check dataset.tokenizer and "
                "dataset.token_dtype."
            )
        shifted = ids.astype(np.int32) + self._shift
        # A special token such as <|endoftext|> was no text, so it counts as an end token does.
        added = self.tokenizer.get_added_tokens_decoder()
        special = np.isin(ids, [index for index, token in added.items() if token.special])
        sizes = np.where(special, 1, self._sizes[shifted]) if self._lossless else None
        return Encoded(shifted, lengths_of([ids]), sizes)

    def decode(self, ids: list[int]) -> str:
        stretches = groupby(ids, lambda index: index != self.end)
        runs = ((real, [index - self._shift for index in run]) for real, run in stretches)
        return "".join(self._texts([run])[0] if real else "<eos>" * len(run) for real, run in runs)

    def _ids(self, texts: list[str], name: str) -> list[list[int]]:
        try:
            encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        except Exception as error:  # The library raises nothing narrower.
            raise SeqexpError(f"The tokenizer fails at or after {name}: {error}.") from error
        return [encoding.ids for encoding in encodings]

    def _texts(self, ids: list[list[int]]) -> list[str]:
        return self.tokenizer.decode_batch(ids, skip_special_tokens=False)

    @cached_property
    def _sizes(self) -> np.ndarray:
        """Each token's bytes. A byte-level tokenizer spells each byte as one character."""
        by_byte = "ByteLevel" in repr(self.tokenizer.decoder)
        sizes = list(map(len if by_byte else _piece_bytes, self.symbols))
        for index, token in self.tokenizer.get_added_tokens_decoder().items():
            if not _ONE_BYTE.fullmatch(token.content):
                sizes[index + self._shift] = len(token.content.encode())
        return np.array(sizes, np.int32)


def _piece_bytes(piece: str) -> int:
    """The bytes of text that one of SentencePiece's tokens stands for."""
    return 1 if _ONE_BYTE.fullmatch(piece) else len(piece.replace("▁", " ").encode())


def train_bpe(texts: Iterable[str], size: int) -> str:
    """The definition of a tokenizer like GPT-2's, with at most `size` tokens, `END` among them.

    A pair must occur twice. The result depends neither on the texts' order nor on threads.
    """
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size - 1,
        min_frequency=2,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str()


def load_tokenizer(name: str) -> str:
    """The definition in a `tokenizer.json`, a folder with one, or a Hugging Face repository."""
    from tokenizers import Tokenizer

    path = Path(name).expanduser()
    path = path / _FILE if path.is_dir() else path
    is_local = path.exists() or path.suffix == ".json" or not _HUB_NAME.fullmatch(name)
    try:
        tokenizer = Tokenizer.from_file(str(path)) if is_local else Tokenizer.from_pretrained(name)
    except Exception as error:  # The library raises nothing narrower.
        place = path if is_local else "Hugging Face, since there is no such file"
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise SeqexpError(
            f"Cannot load dataset.tokenizer={name} from {place}: {cause}. Give a {_FILE}, or the "
            "name of a model that has one."
        ) from error
    if not tokenizer.get_vocab_size():
        raise SeqexpError(f"dataset.tokenizer={name} has no tokens. Train it first.")
    return tokenizer.to_str()


def from_meta(path: Path) -> str:
    """The definition of a tokenizer with the characters that nanoGPT's `meta.pkl` lists."""
    from tokenizers import Tokenizer, decoders, models

    meta = load_pickle(path)
    try:
        ids = {text: index for index, text in meta["itos"].items()}
        ids.setdefault(UNKNOWN, max(ids.values()) + 1)
        tokenizer = Tokenizer(models.BPE(ids, [], unk_token=UNKNOWN))
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise SeqexpError(
            f"{path} has no `itos`, from ids to characters. Move it away, or set dataset.tokenizer."
        ) from error
    tokenizer.decoder = decoders.Fuse()
    return tokenizer.to_str()
