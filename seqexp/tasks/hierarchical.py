"""A class or an ordinal score for each document."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.formats.vectors import read_vectors
from seqexp.data.labels import key_of
from seqexp.data.readers.documents.codec import UNSEEN, DocumentCodec
from seqexp.errors import SeqexpError
from seqexp.models.backbone import BackboneFactory, State
from seqexp.pseudovalues import macro_f1, pseudovalues
from seqexp.settings import Count, Share
from seqexp.tasks.confusion import draw_confusion
from seqexp.tasks.heads import Classes, Ordinal
from seqexp.tasks.levels import Attention, Paragraphs, Sentences
from seqexp.tasks.task import Scores, SequenceTask

log = logging.getLogger(__name__)


class Hierarchical(SequenceTask):
    """The per-token part reads words and sentences. Paragraphs and the head need whole documents.

    The settings are described in `conf/task/hierarchical.yaml`.
    """

    codec_type = DocumentCodec
    metrics = ("accuracy", "macro_f1", "qwk")

    def __init__(
        self,
        codec: DocumentCodec,
        backbone: BackboneFactory,
        embedding_size: Count = 64,
        embedding_dropout: Share = 0.0,
        word_dropout: Share = 0.0,
        sizes: bool = True,
        vectors: str | None = None,
        freeze_vectors: bool = False,
    ) -> None:
        super().__init__()
        if freeze_vectors and vectors is None:
            raise SeqexpError("task.freeze_vectors needs a file of them: set task.vectors.")
        self.codec, self.sizes, self.vectors = codec, sizes, vectors
        embedding = nn.Embedding(len(codec.symbols), embedding_size)
        nn.init.normal_(embedding.weight, std=0.1).requires_grad_(not freeze_vectors)
        unknown = codec.vocabulary.unknown
        self.sentences = Sentences(embedding, backbone, unknown, word_dropout, embedding_dropout)
        self.backbone = backbone(self.sentences.backbone.output_size)
        size = self.backbone.output_size
        self.paragraphs = Paragraphs(size, backbone) if codec.has_paragraphs else None
        size = size if self.paragraphs is None else self.paragraphs.backbone.output_size
        self.attention = Attention(size)
        size += len(codec.size_mean) if sizes else 0
        self.head = (Ordinal if codec.ordinal else Classes)(size, codec.counts)

    @torch.no_grad()
    def initialise(self) -> None:
        if self.vectors is None:
            return
        path, ids = Path(self.vectors).expanduser(), self.codec.vocabulary.ids
        weight = self.sentences.embedding.weight
        found = read_vectors(path, ids, weight.shape[1], self.codec.lowercase)
        if not found:
            raise SeqexpError(f"{path} has none of the training words. Check task.vectors.")
        weight[[ids[word] for word in found]] = weight.new_tensor(np.stack(list(found.values())))
        log.info("%s has vectors for %s of the %s words.", path, f"{len(found):,}", f"{len(ids):,}")

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        return self.backbone(batch.padded(self.sentences(batch)), batch.lengths, state)

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        return self.score(y, lengths, batch)["loss"]

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        if self.paragraphs is not None:
            y, lengths = self.paragraphs(y, lengths, batch)
        document = self.attention.pool(y, lengths)
        # Attention takes means, which hide how much text there was.
        log_p = self.head(torch.cat([document, batch["sizes"]], dim=1) if self.sizes else document)
        loss = nn.functional.nll_loss(log_p, batch["label"], ignore_index=UNSEEN, reduction="none")
        return {"loss": loss, "probabilities": log_p.exp()}

    def targets(self, corpus: Corpus) -> np.ndarray:
        return (corpus.sequences["label"] != UNSEEN).astype(np.int64)

    def _choose(self, probabilities: np.ndarray) -> np.ndarray:
        """The likeliest class, or the median score, which has the least expected distance."""
        if self.codec.ordinal:
            return (probabilities.cumsum(axis=1) < 0.5).sum(axis=1)
        return probabilities.argmax(axis=1)

    def _compare(self, corpus: Corpus, chosen: np.ndarray) -> dict[str, Any]:
        """The columns that the metrics need. Labels unseen in training follow the known ones."""
        references, labels = corpus.all_texts("reference"), self.codec.labels
        ids = {key_of(label): index for index, label in enumerate(labels)}
        true = np.array([ids.setdefault(key_of(label), len(ids)) for label in references])
        each = np.arange(len(true))
        columns = {
            "reference": references,
            "prediction": [labels[index] for index in chosen],
            "correct": (true == chosen).astype(np.int64),
            "labelled": np.ones_like(true),
            "true_class": true,
            "predicted_class": chosen,
            "macro_f1_pseudovalue": pseudovalues([macro_f1(true, chosen)], each, len(each)),
        }
        if self.codec.ordinal:
            columns["true_rank"] = corpus.sequences["rank"]
            columns["predicted_rank"] = self.codec.ranks[chosen]
        return columns

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return {
            **self._compare(corpus, self._choose(scores["probabilities"])),
            "loss": scores["loss"],
        }

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        # A length limit may have dropped all of a label's training documents.
        counts = np.bincount(train.sequences["label"], minlength=len(self.codec.labels)).clip(1)
        shares = counts / counts.sum()
        loss = -np.log(shares)[corpus.sequences["label"]] * self.targets(corpus)
        chosen = np.full(len(corpus), shares.argmax())
        return "majority class", {**self._compare(corpus, chosen), "loss": loss}

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        draw_confusion(self.outputs(corpus, scores), folder / "confusion.png", "documents")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        table, labels = score()["probabilities"], self.codec.labels
        for chosen, probabilities in zip(self._choose(table), table, strict=True):
            yield {
                "prediction": labels[chosen],
                **({"score": probabilities @ self.codec.ranks} if self.codec.ordinal else {}),
                "probabilities": dict(zip(labels, probabilities.tolist(), strict=True)),
            }
