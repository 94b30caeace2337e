"""What the speech tasks share: the acoustic encoder and the error rates."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.readers.speech.codec import SpeechCodec
from seqexp.models.backbone import BackboneFactory, State
from seqexp.tasks.masking import Masking
from seqexp.tasks.task import Scores, SequenceTask


class Transcription(SequenceTask):
    """A subclass's `score` gives `prediction`, and its `log_probability`."""

    codec_type = SpeechCodec
    metrics = ("wer", "cer", "ser")
    monitor = "wer"

    def __init__(self, codec: SpeechCodec, backbone: BackboneFactory, masking: Masking) -> None:
        super().__init__()
        self.codec, self.masking = codec, masking
        self.backbone = backbone(codec.input_size)

    def encode(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        frames = self.masking(batch, self.codec) if self.training else batch["frames"]
        return self.backbone(frames, batch.lengths, state)

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        references = corpus.all_texts("reference")
        return {"reference": references, **scores, **errors(references, list(scores["prediction"]))}

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        words = Counter(word for text in train.all_texts("reference") for word in text.split())
        guess = max(words, key=words.__getitem__, default="")
        return "commonest word", errors(corpus.all_texts("reference"), [guess] * len(corpus))

    def examples(self, outputs: dict[str, Any]) -> list[str]:
        count = len(outputs["id"])
        return [
            f'said "{outputs["reference"][i]}", heard "{outputs["prediction"][i]}"'
            for i in sorted({count // 3, 2 * count // 3})
        ]

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        scores = score()
        for text, log_probability in zip(
            scores["prediction"], scores["log_probability"], strict=True
        ):
            yield {"prediction": text, "probability": np.exp(log_probability)}


def errors(references: Sequence[str], predictions: Sequence[str]) -> dict[str, list[int]]:
    """Each utterance's edit distances and lengths. Spaces between words count as characters."""
    pairs = list(zip(references, predictions, strict=True))
    return {
        "word_errors": [Levenshtein.distance(said.split(), heard.split()) for said, heard in pairs],
        "words": [len(said.split()) for said in references],
        "character_errors": [Levenshtein.distance(said, heard) for said, heard in pairs],
        "characters": [len(said) for said in references],
    }
