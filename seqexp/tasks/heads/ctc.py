"""Connectionist temporal classification (Graves et al., 2006)."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.targets import Transcript
from seqexp.errors import SeqexpError, some
from seqexp.settings import Count
from seqexp.tasks.heads.ctc_decoder import CTCDecoder
from seqexp.tasks.heads.ctc_loss import after_delay, ctc_loss, feasible
from seqexp.tasks.heads.transcripts import TranscriptHead
from seqexp.tasks.heads.word_times import text_of, timed_words
from seqexp.tasks.objective import Scores


class CTCHead(TranscriptHead):
    """The per-token part runs through the log-probabilities. The first `delay` are unused.

    A sequence with too few outputs for its labels has no alignment, and so no loss. In training
    data that is refused, unless `infeasible` is "skip". In evaluation it is counted, and it still
    adds to the error rates. A `beam` of None or 1 takes each output's likeliest symbol.
    """

    tokenwise = True

    def __init__(
        self,
        target: Transcript,
        size: int,
        infeasible: Literal["refuse", "skip"] = "refuse",
        beam: Count | None = None,
    ) -> None:
        super().__init__(target)
        self.infeasible = infeasible
        self.beam = beam or 1
        self.output = nn.Linear(size, len(target.symbols))

    def per_token(self, y: Tensor) -> Tensor:
        return self.output(y).float().log_softmax(dim=-1)

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        return ctc_loss(*after_delay(y, lengths, batch, self.target.delay), batch)[0]

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        log_probs, lengths = after_delay(y, lengths, batch, self.target.delay)
        decoders = [CTCDecoder(self.target, self.beam) for _ in log_probs]
        rows = zip(decoders, log_probs, lengths.clamp(min=0).tolist(), strict=True)
        for decoder, row, length in rows:
            decoder.feed(row[:length])
        endings, log_probability = CTCDecoder.guesses(decoders)
        words = [d.settled + ending for d, ending in zip(decoders, endings, strict=True)]
        losses, fits = ctc_loss(log_probs, lengths, batch)
        return {
            "prediction": list(map(text_of, words)),
            "log_probability": torch.from_numpy(log_probability),
            "loss": losses,
            "feasible": fits,
            "word_spans": np.fromiter(words, object),
        }

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        scores = score()
        spans = scores.get("word_spans")
        stride = self.model_probe.stride(corpus)
        for i, line in enumerate(super().predict(corpus, lambda: scores)):
            # A subclass with another search may give no spans, or those of other words.
            texts = line["prediction"].split()
            if spans is not None and len(spans[i]) == len(texts):
                words = [(text, *span[1:]) for text, span in zip(texts, spans[i], strict=True)]
                line |= timed_words(words, self.target, stride, int(corpus.lengths[i]))
            yield line

    def targets(self, corpus: Corpus) -> np.ndarray:
        return corpus.sequences["labels"].lengths * self._feasible(corpus)

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        expected = self._feasible(corpus)
        others = np.flatnonzero(scores.get("feasible", expected) != expected)
        if len(others):
            raise SeqexpError(
                f"The model gave {some(map(corpus.name, others.tolist()))} another number of "
                "outputs than trial passes led CTC to expect, so its targets are miscounted. The "
                "lengths that a backbone or encoder returns must depend on the input's length "
                "alone, and not on its values, its padding or its windows."
            )
        kept = {name: values for name, values in scores.items() if name != "word_spans"}
        return {**super().outputs(corpus, kept), "feasible": expected}

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        short = np.flatnonzero(~self._feasible(corpus))
        item = self.target.item
        some_remain = len(short) < len(corpus)
        if len(short) and split == "train" and (self.infeasible == "refuse" or not some_remain):
            cause = ""
            advice = self.target.advice
            if self.model_probe.subsamples(corpus):
                stride = self.model_probe.stride(corpus)
                cause = f", once the model has subsampled them by {stride:.3g}"
                advice = f"Subsample less, or {advice[0].lower()}{advice[1:]}"
            if some_remain:
                advice += ", or leave them out of the loss with task.infeasible=skip"
            raise SeqexpError(
                f"{len(short):,} training {item}(s) have fewer tokens than CTC needs for their "
                f"labels{cause}: {some(map(corpus.name, short.tolist()))}. {advice}."
            )
        return +Counter({f"{item}s too short for CTC, left out of the loss": len(short)})

    def _feasible(self, corpus: Corpus) -> np.ndarray:
        return feasible(corpus, self.target.delay, self.model_probe)
