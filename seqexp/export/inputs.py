"""A graph's inputs: which there are, random values for them, and the batch that they make."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch, HostWork, mask_of
from seqexp.data import kinds
from seqexp.data.corpus import Corpus, Example
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.errors import SeqexpError
from seqexp.tasks.composed import ComposedTask
from seqexp.tasks.encoders.subwords import BUCKETS, NGRAM_LENGTHS, hashed_ngrams
from seqexp.tasks.encoders.symbols import SymbolEncoder
from seqexp.tasks.heads.classes import NextTagHead
from seqexp.tasks.heads.label_sets import NextMultilabelHead
from seqexp.training.prediction import whole_batch

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Field:
    """An input of the shape (batch, time, *shape). With `high`, it holds integers below that."""

    shape: tuple[int, ...] = ()
    high: Any = None
    low: int = 0
    dtype: type = np.int64

    def draw(self, random: np.random.Generator, rows: int, width: int) -> np.ndarray:
        shape = rows, width, *self.shape
        if self.high is None:
            return random.standard_normal(shape, np.float32)
        return random.integers(self.low, self.high, shape).astype(self.dtype)


def fields_of(task: ComposedTask, letters: int) -> dict[str, Field]:
    """The per-token inputs, for words of up to so many `letters`."""
    fields: dict[str, Field] = {}
    match source := task.codec.declare_input():
        case kinds.Symbols():
            fields["inputs"] = Field(high=len(source.symbols))
            spells = type(task.encoder) is not SymbolEncoder or task.encoder.bag is not None
            if isinstance(source, kinds.Words) and source.letters and spells:
                fields["characters"] = Field((letters,), source.letters)
                fields["characters_lengths"] = Field(high=letters + 1, low=1)
        case kinds.Frames():
            fields["frames"] = Field((source.size,))
        case kinds.TableRows() if isinstance(task.codec, SeriesCodec):
            masked = len(task.codec.numeric) + (task.codec.gap_scale is not None)
            if source.size:
                fields["values"] = Field((source.size - masked,))
                fields["missing"] = Field((masked,), 2, dtype=bool)
            if source.categories:
                fields["categories"] = Field((len(source.categories),), source.categories)
        case kinds.PenPoints():
            fields["points"] = Field((3 * source.stacked,))
        case _:
            raise SeqexpError(
                f"{type(task.encoder).__name__} reads {source.noun} of {type(task.codec).__name__}"
                ", and a graph takes only symbols, words, frames, table rows and pen points."
            )
    if isinstance(task.head, NextTagHead):
        fields["past_tag"] = Field(high=len(task.head.scorer.classes), low=-1)
    if isinstance(task.head, NextMultilabelHead) and not task.head.sets_are_input:
        fields["past_set"] = Field((len(task.head.scorer.names),), 2, dtype=bool)
    return fields


def random_inputs(task: ComposedTask, lengths: Any, letters: int, seed: int = 0) -> Arrays:
    """Rows of these lengths. Their padding is random too, and must change no output."""
    random, fields = np.random.default_rng(seed), fields_of(task, letters)
    drawn = {name: f.draw(random, len(lengths), max(lengths)) for name, f in fields.items()}
    return drawn | {"lengths": np.array(lengths, np.int64)}


def usual_batch(*pieces: Arrays) -> Batch:
    """The batch in which seqexp itself would hold the rows' real tokens, piece after piece."""
    examples = []
    for row in range(len(pieces[0]["lengths"])):
        tokens: dict[str, Any] = {
            name: np.concatenate([piece[name][row, : piece["lengths"][row]] for piece in pieces])
            for name in pieces[0].keys() - {"lengths"}
        }
        if "characters" in tokens:
            words = zip(tokens["characters"], tokens.pop("characters_lengths"), strict=True)
            tokens["characters"] = [word[:length] for word, length in words]
        examples.append(Example(tokens))
    return whole_batch(Corpus.from_examples(examples), torch.device("cpu"))


class TracedBatch(Batch):
    """A batch with nothing on the host. Its ragged fields have a row for padding too."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        self.fields, self.lengths = dict(inputs), inputs["lengths"]
        self.width = next(iter(inputs.values())).shape[1]
        if "characters" in inputs:
            self.fields["characters"] = inputs["characters"].flatten(0, 1)
            self.fields["characters_lengths"] = inputs["characters_lengths"].flatten()

    def padded(self, real: Tensor) -> Tensor:
        return real.unflatten(0, (self.lengths.shape[0], self.width))

    def derived(self, work: HostWork) -> dict[Any, Tensor]:
        if work is not hashed_ngrams:
            raise SeqexpError(f"{work.__qualname__} works in NumPy, which a graph cannot hold.")
        return _hashed_ngrams(self["characters"], self["characters_lengths"])


def _hashed_ngrams(characters: Tensor, lengths: Tensor) -> dict[str, Tensor]:
    """`hashed_ngrams`, on tensors."""
    width = characters.shape[1]
    letters = (characters + 1) * mask_of(lengths, width)
    letters = torch.nn.functional.pad(letters, (1, max(NGRAM_LENGTHS)))
    hashes = [torch.zeros_like(characters)]
    for offset in range(max(NGRAM_LENGTHS)):
        hashes.append(_draws(hashes[-1], letters[:, offset : offset + width]))
    fits = torch.cat([mask_of(lengths + 3 - n, width) for n in NGRAM_LENGTHS], dim=1).float()
    return {
        "ids": torch.cat([hashes[n] for n in NGRAM_LENGTHS], dim=1) & (BUCKETS - 1),
        "weights": fits / fits.sum(dim=1, keepdim=True).clamp(min=1).sqrt(),
    }


def _draws(keys: Tensor, counters: Tensor) -> Tensor:
    """`draws`, in the bits of signed integers."""

    def mixed(z: Tensor, shift: int) -> Tensor:
        return z ^ ((z // 2**shift) & (2 ** (64 - shift) - 1))

    z = keys + (counters + 1) * (0x9E3779B97F4A7C15 - 2**64)
    z = mixed(z, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    return mixed(mixed(z, 27) * (0x94D049BB133111EB - 2**64), 31)
