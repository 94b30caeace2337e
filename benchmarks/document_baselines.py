"""Kappa of two simple models on ordinal scores, to set beside `dataset=documents`.

    python benchmarks/document_baselines.py FOLDER

FOLDER holds train, dev and test tables. Each model's settings are chosen on dev. Needs
scikit-learn.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC
from tabulate import tabulate

from seqexp.data.readers.documents.codec import sentences
from seqexp.data.readers.documents.reader import Documents
from seqexp.metrics import metric

STRENGTHS = (0.1, 1, 10, 100)
RESAMPLES = 2000


def lengths(texts: list[str]) -> np.ndarray:
    """Each text's word and sentence counts."""
    sizes = [[len(words) for _, words in sentences(text, "line", "en")] for text in texts]
    return np.array([[sum(size), len(size)] for size in sizes])


def kappa(true: np.ndarray, predicted: np.ndarray) -> float:
    return metric("qwk")(
        {"true_rank": true.astype(float), "predicted_rank": predicted.astype(float)}
    )


def measure(
    features: Any, classifier: Callable[..., Any], texts: dict[str, Any], labels: dict[str, Any]
) -> list[str]:
    features.fit(texts["train"])
    x = {split: features.transform(texts[split]) for split in texts}
    models = [classifier(C=c, max_iter=10_000, random_state=0) for c in STRENGTHS]
    for model in models:
        model.fit(x["train"], labels["train"])
    dev = [kappa(labels["valid"], model.predict(x["valid"])) for model in models]
    best = models[int(np.argmax(dev))]
    true, predicted = labels["test"], best.predict(x["test"])
    samples = np.random.default_rng(0).integers(len(true), size=(RESAMPLES, len(true)))
    low, high = np.quantile([kappa(true[s], predicted[s]) for s in samples], [0.025, 0.975])
    return [
        f"{best.C}",
        f"{max(dev):.3f}",
        f"{kappa(true, predicted):.3f}",
        f"{low:.2f}-{high:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    records = list(Documents(root=parser.parse_args().folder).records())
    splits = {s: [r.data for r in records if r.split == s] for s in ("train", "valid", "test")}
    texts = {split: [d.text for d in documents] for split, documents in splits.items()}
    labels = {split: np.array([d.label for d in documents]) for split, documents in splits.items()}
    models = {
        "TF-IDF of words, linear SVM": (TfidfVectorizer(sublinear_tf=True), LinearSVC),
        "TF-IDF of words and pairs, linear SVM": (
            TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2),
            LinearSVC,
        ),
        "word and sentence counts, logistic regression": (
            make_pipeline(FunctionTransformer(lengths), StandardScaler()),
            LogisticRegression,
        ),
        "their logarithms, logistic regression": (
            make_pipeline(*map(FunctionTransformer, (lengths, np.log)), StandardScaler()),
            LogisticRegression,
        ),
    }
    rows = [[name, *measure(*model, texts, labels)] for name, model in models.items()]
    print(tabulate(rows, ["model", "C", "dev", "test", "95% interval"], disable_numparse=True))


if __name__ == "__main__":
    main()
