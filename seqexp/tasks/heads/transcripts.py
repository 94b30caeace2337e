"""What the heads for a string of labels share: error rates against one or more references."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from seqexp.data.corpus import Corpus
from seqexp.data.targets import Transcript
from seqexp.tasks.heads.head import SequenceHead
from seqexp.tasks.objective import Scores


class TranscriptHead(SequenceHead):
    """A subclass's `score` gives `prediction`, and its `log_probability`."""

    predicts = Transcript
    metrics = ("wer", "sub", "del", "ins", "cer", "ser")
    monitor = "wer"

    def __init__(self, target: Transcript) -> None:
        super().__init__()
        self.target = target

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        references = _nearest(corpus, scores["prediction"])
        return {"reference": references, **scores, **errors(references, list(scores["prediction"]))}

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        words = Counter(word for text in train.all_texts("reference") for word in text.split())
        guesses = [max(words, key=words.__getitem__, default="")] * len(corpus)
        return "commonest word", errors(_nearest(corpus, guesses), guesses)

    def examples(self, outputs: dict[str, Any]) -> list[str]:
        count = len(outputs["id"])
        return [
            f'reference "{outputs["reference"][i]}", predicted "{outputs["prediction"][i]}"'
            for i in sorted({count // 3, 2 * count // 3})
        ]

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        scores = score()
        for text, prob in zip(scores["prediction"], np.exp(scores["log_probability"]), strict=True):
            yield {"prediction": text, "probability": prob}


def _nearest(corpus: Corpus, predictions: Iterable[str]) -> list[str]:
    """Each sequence's reference with the fewest word errors, and then character errors."""

    def distance(prediction: str, reference: str) -> tuple[int, int]:
        words = Levenshtein.distance(reference.split(), prediction.split())
        return words, Levenshtein.distance(reference, prediction)

    pairs = zip(corpus.all_texts("reference"), predictions, strict=True)
    return [min(lines.split("\n"), key=partial(distance, guess)) for lines, guess in pairs]


def errors(references: Sequence[str], predictions: Sequence[str]) -> dict[str, list[int]]:
    """Each sequence's edit distances and lengths. Spaces between words count as characters."""
    pairs = zip(references, predictions, strict=True)
    edits = [_word_edits(reference.split(), hypothesis.split()) for reference, hypothesis in pairs]
    return {
        "word_errors": [sum(counts) for counts in edits],
        "substitutions": [counts[0] for counts in edits],
        "deletions": [counts[1] for counts in edits],
        "insertions": [counts[2] for counts in edits],
        "words": [len(reference.split()) for reference in references],
        "character_errors": list(map(Levenshtein.distance, references, predictions)),
        "characters": [len(reference) for reference in references],
    }


def _word_edits(reference: list[str], hypothesis: list[str]) -> tuple[int, int, int]:
    """Substitutions, deletions and insertions. Of the alignments with the fewest errors, this is
    the one with the most right words, and so with the fewest substitutions."""
    # An error costs more than all substitutions' surcharges together, so one distance holds both.
    cost = len(reference) + 1
    distance = Levenshtein.distance(reference, hypothesis, weights=(cost, cost, cost + 1))
    total, substitutions = divmod(distance, cost)
    deletions = (total - substitutions + len(reference) - len(hypothesis)) // 2
    return substitutions, deletions, total - substitutions - deletions
