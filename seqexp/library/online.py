"""What a stream keeps of its pieces, so that a prediction does not go through them all again."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus, Example
from seqexp.data.scaling import filled_forward
from seqexp.runs.directory import plain
from seqexp.tasks.encoders.shortcuts import SummaryStatistics
from seqexp.tasks.heads.ctc import CTCHead
from seqexp.tasks.heads.ctc_decoder import CTCDecoder
from seqexp.tasks.heads.forecast import ForecastHead
from seqexp.tasks.heads.labelled import NextLabelHead, SequenceLabelHead, TokenLabelHead, no_history
from seqexp.tasks.heads.word_times import text_of, timed_words
from seqexp.tasks.objective import Objective, Scores
from seqexp.tasks.pooling import RunningRows
from seqexp.training.device import Machine
from seqexp.training.evaluation import to_array
from seqexp.training.prediction import Line, score_outputs, whole_batch
from seqexp.utils.declarations import is_users


@dataclass(frozen=True)
class Piece:
    """Some tokens as they were encoded, presented and batched, and the model's (1, T, ...) `y`."""

    example: Example
    corpus: Corpus
    batch: Batch
    y: Tensor


class Online:
    """Keeps every piece and scores them all anew, which is right for any objective.

    A subclass keeps less. It stands in for the `score` and `predict` of the heads of one class.
    """

    stands_in_for: ClassVar[type] = Objective
    runs_layers: ClassVar[bool] = True
    """Whether `result` does, so that it needs the run's PyTorch settings."""

    def __init__(self, head: Any, machine: Machine) -> None:
        self.head = head
        self.machine = machine
        self.start()

    @classmethod
    def suits(cls, head: Any) -> bool:
        """A user's subclass may predict in another way."""
        return isinstance(head, cls.stands_in_for) and not is_users(type(head))

    def start(self) -> None:
        self._examples: list[Example] = []
        self._ys: list[Tensor] = []

    def add(self, piece: Piece) -> None:
        self._examples.append(piece.example)
        self._ys.append(piece.y)

    def result(self, last: Piece) -> Line:
        """What `predict` gives for the pieces so far, in plain values that share nothing."""
        pieces = [example.tokens for example in self._examples]
        tokens: Any = {name: np.concatenate([p[name] for p in pieces]) for name in pieces[0]}
        corpus = self.head.presented(Corpus.from_examples([replace(last.example, tokens=tokens)]))
        batch = whole_batch(corpus, self.machine.device)
        return self._predicted(corpus, self._scores(torch.cat(self._ys, dim=1), batch))

    def _scores(self, y: Tensor, batch: Batch) -> Scores:
        return score_outputs(self.head, y, batch.lengths, batch, self.machine)

    def _predicted(self, corpus: Corpus, scores: Scores) -> Line:
        (line,) = self.head.predict(corpus, lambda: scores)
        return plain(line)


class _Transcript(Online):
    stands_in_for = CTCHead
    runs_layers = False

    def start(self) -> None:
        self._decoder = CTCDecoder(self.head.target, self.head.beam)
        self._tokens = 0
        self._text = ""
        self._words: list[Line] = []

    def add(self, piece: Piece) -> None:
        delay = max(0, self.head.target.delay - self._tokens)
        self._tokens += piece.corpus.size
        self._decoder.feed(piece.y[0, delay:].float())
        if words := self._decoder.settled:
            self._text += f"{text_of(words)} "
            self._words += timed_words(words, self.head.target, 1, self._tokens)["words"]
            words.clear()

    def result(self, last: Piece) -> Line:
        (words,), (log_probability,) = CTCDecoder.guesses([self._decoder])
        text = (self._text + text_of(words)).rstrip()
        line = plain({"prediction": text, "probability": np.exp(log_probability)})
        line |= timed_words(words, self.head.target, 1, self._tokens)
        line["words"][:0] = map(dict.copy, self._words)
        return line


class _SequenceLabel(Online):
    stands_in_for = SequenceLabelHead

    @classmethod
    def suits(cls, head: Any) -> bool:
        if not (super().suits(head) and head.reads_mean_and_last):
            return False
        return head.shortcut is None or type(head.shortcut) is SummaryStatistics

    def start(self) -> None:
        self._sum: Tensor | float = 0.0
        self._tokens = 0
        self._rows = RunningRows()

    def add(self, piece: Piece) -> None:
        self._sum = self._sum + piece.y.sum(dim=1, dtype=torch.float64)
        self._tokens += piece.corpus.size
        if self.head.shortcut is not None:
            self._rows.add(piece.batch)

    def result(self, last: Piece) -> Line:
        head = self.head
        mean = torch.as_tensor(self._sum / self._tokens)
        vector = torch.cat([mean.float(), last.y[:, -1].float()], dim=1)
        if head.shortcut is not None:
            vector = vector + head.shortcut.project(self._rows.statistics())
        scores = head.scorer.score(head.output(vector), last.batch.__getitem__)
        return self._predicted(last.corpus, {name: to_array(v) for name, v in scores.items()})


class _TokenLabels(Online):
    stands_in_for = TokenLabelHead

    def start(self) -> None:
        self._columns: dict[str, list[Any]] = {}

    def add(self, piece: Piece) -> None:
        line = self._predicted(piece.corpus, self._scores(piece.y, piece.batch))
        for name, values in line.items():
            self._columns.setdefault(name, []).extend(values)

    def result(self, last: Piece) -> Line:
        # The entries of a column are alike, and only a dict or a list of values needs a copy.
        return {
            name: [each.copy() for each in values] if hasattr(values[0], "copy") else values.copy()
            for name, values in self._columns.items()
        }


class _NextLabel(Online):
    stands_in_for = NextLabelHead

    def start(self) -> None:
        self._has_history = False

    def add(self, piece: Piece) -> None:
        self._has_history |= self.head.has_history(piece.corpus, 0)

    def result(self, last: Piece) -> Line:
        if not self._has_history:
            return no_history(last.corpus, 0, self.head.scorer.target.name)
        scores = {name: values[-1:] for name, values in self._scores(last.y, last.batch).items()}
        return plain(self.head.scorer.predictions(scores)[0])


class _Forecast(Online):
    """Keeps the last known values at each row of the latest seasons."""

    stands_in_for = ForecastHead

    @classmethod
    def suits(cls, head: Any) -> bool:
        """With columns that are known in advance, the origin may lie in any earlier piece."""
        return super().suits(head) and not head.target.known

    def start(self) -> None:
        self._values = np.zeros((0, len(self.head.target.names)))

    def add(self, piece: Piece) -> None:
        values = np.vstack([self._values, self.head.target.observed(piece.corpus)])
        kept = piece.corpus.tokens["seasons"].count if self.head.anchor else 1
        self._values = filled_forward(values, np.array([0, len(values)]), np.nan)[-kept:]

    def result(self, last: Piece) -> Line:
        head, corpus, values = self.head, last.corpus, self._values
        if not head.target.is_input and np.isnan(values[-1]).all():
            return no_history(corpus, 0, head.target.names[0])
        origin = replace(Rows.whole(np.zeros(1, int), corpus.lengths), start=corpus.lengths - 1)
        batch = collate(corpus, origin, self.machine.device)
        if head.anchor:
            fields = head.anchor.fields(Corpus(np.array([0, len(values)]), {}), values, head.period)
            batch.fields["seasons"] = batch.tensor(fields["seasons"][-1:][None])
        (change,) = self._scores(last.y[:, -1:], batch)["change"]
        forecast = np.nan_to_num(values[-1], nan=head.mean) + change.swapaxes(1, 2)
        _, (times,) = head.known.origins(corpus, head.target.observed(corpus))
        return plain(head.prediction(forecast, times))


def online(head: Objective, machine: Machine) -> Online:
    kinds = (_Transcript, _SequenceLabel, _NextLabel, _TokenLabels, _Forecast)
    return next((kind for kind in kinds if kind.suits(head)), Online)(head, machine)
