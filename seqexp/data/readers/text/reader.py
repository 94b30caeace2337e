"""`dataset=text` and `dataset=ptb`: text for a language model."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar, Literal

from seqexp.data import limits
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus
from seqexp.data.io.files import warn_of_unread
from seqexp.data.pieces import Pieces
from seqexp.data.readers.text.batches import Part, batched, parts_of, portions, text_batches
from seqexp.data.readers.text.codec import PretrainedTextCodec, TextCodec
from seqexp.data.readers.text.files import TextFile
from seqexp.data.readers.text.layout import (
    Format,
    format_of,
    holds_json_lines,
    refuse_json_as_prose,
    rival_file,
    text_files,
    text_splits,
)
from seqexp.data.readers.text.pretrained import TextReader
from seqexp.data.readers.text.splits import ByPosition, by_passage, cut_line
from seqexp.data.readers.text.stand_in import address_lines
from seqexp.data.readers.text.tokenizer import (
    SMALLEST_BPE,
    Tokenized,
    from_meta,
    load_tokenizer,
    train_bpe,
)
from seqexp.data.readers.text.units import END, Bytes, Characters, Words
from seqexp.data.record import Record
from seqexp.data.splits import Division, SplitOptions, missing_splits, split_sizes
from seqexp.data.vocabulary import UNKNOWN, rank_symbols
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Encoding, Share

_WHOLE_CORPUS = 10_000
"""A lone line with more characters than this is a corpus, as text8 is."""
_SNIFFED_FILES = 100
_CONTEXTS = {"train": "context", "valid": "valid_context", "test": "test_context"}


@dataclass(kw_only=True)
class Text(TextReader):
    """Reads text for a language model. A record's data is a line or a document, as a `str`.

    The fields are the keys of `conf/dataset/text.yaml`, which describes them.
    """

    unit: Literal["word", "char", "byte", "bpe"] = "word"
    min_count: Count = 2
    max_vocabulary: Count | None = None
    skip_blank_lines: bool = False
    encoding: Encoding = "utf-8-sig"
    bpe_size: Count = 8192
    tokenizer: str | None = None
    format: Format | None = None
    document: Literal["line", "file"] = "line"
    text_column: str = "text"
    token_dtype: Literal["uint8", "uint16", "uint32", "uint64"] | None = None
    split_at: list[Share] | None = None
    context: Count | None = None
    valid_context: Count | None = None
    test_context: Count | None = None

    codec_type = TextCodec
    pretrained_codec = PretrainedTextCodec
    stand_in = "State of the Union addresses, 1961-2000"
    grouped_by = "passage"
    version = 3
    after_cache: ClassVar[tuple[str, ...]] = tuple(_CONTEXTS.values())

    def __post_init__(self) -> None:
        if self.tokenizer is not None and self.unit != "word":
            raise SeqexpError(
                f"dataset.tokenizer takes the place of dataset.unit={self.unit}. Leave one out."
            )
        if self._verbatim and self.max_vocabulary is not None:
            raise SeqexpError(
                "dataset.max_vocabulary is for words and characters. Leave it out, or set "
                "dataset.unit=bpe with dataset.bpe_size."
            )
        if self.bpe_size < SMALLEST_BPE:
            raise SeqexpError(
                f"dataset.bpe_size must be {SMALLEST_BPE} or more, for the bytes and the end token."
            )
        if self.split_at is not None and list(self.split_at) != sorted({*self.split_at} - {0}):
            raise SeqexpError("dataset.split_at must rise from above 0, as [0.88,0.9] does.")

    def use_pretrained(self, name: str) -> None:
        if self.tokenizer is not None or self.unit != "word":
            raise SeqexpError(
                "model=pretrained has its own tokenizer. Leave out dataset.unit and .tokenizer."
            )
        super().use_pretrained(name)

    @property
    def _verbatim(self) -> bool:
        return self.unit in ("byte", "bpe") or bool(self.tokenizer or self.pretrained)

    @property
    def _divisible(self) -> bool:
        """Whether a long sequence may come in parts. Limits and users' own code need it whole."""
        hooks = ("read", "fit", "codec_type", "exclusion")
        overridden = any(getattr(type(self), h, None) is not getattr(Text, h, None) for h in hooks)
        return self.max_length is None and not overridden

    def _files(self, root: Path) -> dict[Path, str]:
        return text_splits(root, self.format, self.document == "file", self.run_splits)

    def _format_of(self, files: Iterable[Path]) -> Format:
        return self.format or format_of(next(iter(files)))

    @cached_property
    def _format(self) -> Format:
        root = self.location()
        return "text" if root is None else self._format_of(self._files(root))

    def sources(self, root: Path) -> list[Path]:
        paths = list(self._files(root))
        format_ = self._format_of(paths)
        meta = self._meta(paths)
        if self.format is None and format_ == "text":
            for path in islice(paths, _SNIFFED_FILES):
                refuse_json_as_prose(path, self.encoding)
        if meta is not None:
            paths.append(meta)
        warn_of_unread(root, paths)
        return paths

    def _meta(self, files: Iterable[Path]) -> Path | None:
        """The file in which nanoGPT lists the characters that its ids stand for."""
        path = next(iter(files)).with_name("meta.pkl")
        is_used = self._format_of(files) == "tokens" and not self.tokenizer
        return path if is_used and path.exists() else None

    def read(self, root: Path) -> Iterator[Record]:
        return batched(self._read_parts(root), self._divisible)

    def _read_parts(self, root: Path) -> Iterator[Part]:
        files = self._files(root)
        format_ = self._format_of(files)
        rival = None if self.format else rival_file(root, list(files))
        if rival is not None:
            self.ask(
                f"The data in {root} could be {rival.name} or {next(iter(files)).name}. Choose "
                f"with dataset.format={format_of(rival)} or dataset.format={format_}."
            )
        if format_ == "tokens" and self.unit != "word":
            raise SeqexpError(
                f"Token files have their unit already, so leave out dataset.unit={self.unit}. "
                "dataset.tokenizer names the tokenizer that made them."
            )
        # Ids decide the held-out splits, which renaming a lone file should not change.
        lone = {"text": self.document, "tokens": "file"}.get(format_, "row")
        for path, split in files.items():
            name = path.relative_to(root).as_posix() if root.is_dir() else lone
            file = TextFile(path, name, split, self.encoding, self._verbatim, self.notes)
            yield from self._parts(file, format_, may_skip=True)

    def read_inputs(self, path: Path) -> Iterator[Record]:
        for each in text_files(path, None, deep=self.document == "file"):
            file = TextFile(each, str(each), "test", self.encoding, self._verbatim, self.notes)
            try:
                format_ = self._input_format(each, format_of(each))
                yield from batched(self._parts(file, format_, may_skip=False), divisible=False)
            except SeqexpError as error:
                yield Record(str(each), error)

    def _input_format(self, path: Path, named: Format) -> Format:
        """Input for a prediction need not have the format of the training files."""
        if self.format == "text" and named == "jsonl":
            return "text"
        if named == "text" and self.format == "jsonl" and holds_json_lines(path, self.encoding):
            return "jsonl"
        if named == "text" and self.format != "text":
            refuse_json_as_prose(path, self.encoding)
        return named

    def _parts(self, file: TextFile, format_: Format, may_skip: bool) -> Iterator[Part]:
        if format_ == "tokens":
            return file.ids(self.token_dtype)
        if format_ != "text":
            return file.rows(format_, self.text_column, may_skip)
        if self.document == "file":
            return file.document()
        return file.lines(may_skip and self.skip_blank_lines)

    def read_stand_in(self) -> Iterator[Record]:
        return address_lines()

    def split_options(self) -> SplitOptions:
        return replace(super().split_options(), cut_by="split_at" if self.split_at else None)

    def divide(self, records: Iterable[Record]) -> Division:
        sizes = split_sizes(records)
        missing = missing_splits(sizes)
        if self.cross_validates or "train" in missing:
            return by_passage(records, self.split_options())
        if self.split_at is not None:
            return self._by_position(records, missing[::-1], self.split_at)
        if not missing:
            return Division(records, {})
        if self._format == "tokens" or (self.document == "file" and sizes["train"] == 1):
            shares = [round(1 - self.holdout * n, 12) for n in range(len(missing), 0, -1)]
            if not 0 < shares[0] < 1:
                raise SeqexpError(
                    f"dataset.holdout={self.holdout} leaves a split empty. Change it."
                )
            return self._by_position(records, missing[::-1], shares)
        first = next(part for part in parts_of(records) if part.split == "train")
        if sizes["train"] > 1 or len(first.text) <= _WHOLE_CORPUS:
            return by_passage(records, self.split_options())
        others = (part for part in parts_of(records) if part.split != "train")
        parts = chain(cut_line(first, missing, self.holdout), others)
        how = f"{self.holdout:.0%} of the one sequence, from its end"
        return Division(batched(parts, self._divisible), dict.fromkeys(missing, how))

    def _by_position(
        self, records: Iterable[Record], missing: list[str], shares: list[float]
    ) -> Division:
        if len(shares) != len(missing):
            raise SeqexpError(
                f"dataset.split_at has {len(shares)} position(s), and needs one for each split "
                f"that the files lack: {' and '.join(missing) or 'there is none'}."
            )
        parts = ByPosition(records, missing, shares, self.unit == "word" and not self._verbatim)
        return Division(batched(parts, self._divisible), parts.description)

    @cached_property
    def _given_tokenizer(self) -> str | None:
        return None if self.tokenizer is None else load_tokenizer(self.tokenizer)

    def fitted_from(self) -> list[str]:
        return super().fitted_from() if self._given_tokenizer is None else [self._given_tokenizer]

    def fit(self, train: Iterable[Record]) -> TextCodec:
        """There is an end token if a line ends in training, or two documents do."""
        has_documents = self.root is not None and (self.document, self._format) == ("file", "text")
        needed = 2 if has_documents else 1
        ends = islice((part for part in parts_of(train) if part.ends), needed)
        return replace(self._fit_unit(train), endless=len(list(ends)) < needed)

    def _fit_unit(self, train: Iterable[Record]) -> TextCodec:
        root = self.location()
        definition = self._given_tokenizer
        batches = text_batches(portions(train))
        meta = self._meta(self._files(root)) if root and self._format == "tokens" else None
        if self.pretrained:
            if meta is not None:
                raise SeqexpError(
                    f"By {meta}, these ids stand for characters, and not for the tokens of "
                    f"model.name={self.pretrained}. Point dataset.root at the text itself."
                )
            return PretrainedTextCodec.of(self.fetched)
        if meta is not None:
            definition = from_meta(meta)
        elif self.unit == "bpe":
            texts = chain.from_iterable(batch.texts for batch in batches)
            definition = train_bpe(texts, self.bpe_size)
        if definition is not None:
            unit = Tokenized(definition)
            return TextCodec(
                unit=self.unit,
                symbols=unit.symbols,
                tokenizer=self.tokenizer,
                definition=definition,
                lossless=meta is not None or unit.gives_text_back(),
            )
        if self._format == "tokens":
            size = 1 + max(int(ids.max()) for batch in batches for ids in batch.texts)
            limits.check_count(self.root, size, limits.IDS, "ids up to its largest")
            symbols = [END, UNKNOWN, *map(str, range(size))]
        elif self.unit == "byte":
            symbols = list(Bytes.symbols)
        else:
            counts = (Words if self.unit == "word" else Characters).count(batches)
            symbols = rank_symbols(counts, [END], self.min_count, self.max_vocabulary)
        return TextCodec(unit=self.unit, symbols=symbols)

    def fit_for_tuning(self, train: Iterable[Record], base: Codec) -> Codec:
        assert isinstance(base, TextCodec)
        if base.verbatim != self._verbatim and self._format != "tokens":
            setting = f"tokenizer={base.tokenizer}" if base.tokenizer else f"unit={base.unit}"
            raise SeqexpError(
                f"The run in init_from reads text in another way. Set dataset.{setting}, as it did."
            )
        return base

    def presented(self, corpus: Corpus, split: str, notes: Counter[str]) -> Corpus:
        key = _CONTEXTS[split]
        length = getattr(self, key)
        if length is None:
            return corpus
        pieces = Pieces.of(corpus, length)
        cut = int((corpus.lengths > length).sum())
        notes[f"sequences cut by {key}, with no token lost"] = cut
        note = f"pieces of them, of at most {length:,} tokens, which each start afresh"
        notes[note] = len(pieces) - len(corpus) + cut
        return pieces
