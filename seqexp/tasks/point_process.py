"""What the event tasks share: the history's encoder, the marks, and the likelihood's form."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.readers.events.codec import EventCodec
from seqexp.models.backbone import BackboneFactory, State
from seqexp.tasks.next_event import forecasts
from seqexp.tasks.poisson import poisson
from seqexp.tasks.rescaling import draw_rescaling
from seqexp.tasks.task import Scores, TokenTask


class PointProcess(TokenTask):
    """Given the history, the next gap and the next mark are independent.

    A subclass gives the gap's distribution, from P numbers for each token. All times are float64,
    and in the data's own unit.
    """

    codec_type = EventCodec
    predicts_next = True
    counted = "event"
    metrics = ("time_loss", "mark_loss", "accuracy", "true_loss")

    def __init__(
        self, codec: EventCodec, backbone: BackboneFactory, mark_size: int, gap_parameters: int
    ) -> None:
        super().__init__()
        self.codec, marks = codec, len(codec.symbols)
        self.embedding = nn.Embedding(marks, mark_size) if marks else None
        self.backbone = backbone(2 + (mark_size if marks else 0))
        self.gap_head = nn.Linear(self.backbone.output_size, gap_parameters)
        self.mark_head = nn.Linear(self.backbone.output_size, marks) if marks else None
        self._forecasting = False

    @abstractmethod
    def log_survival(self, parameters: Tensor, time: Tensor) -> Tensor:
        """(N,) log P(gap > time), from `parameters` (N, P)."""

    @abstractmethod
    def log_mass(self, parameters: Tensor, low: Tensor, width: Tensor) -> Tensor:
        """(N,) log P(low < gap < low + width), however small the width."""

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        x = batch["previous"]
        if self.embedding is not None:
            x = torch.cat([x, self.embedding(batch["previous_mark"])], dim=-1)
        return self.backbone(x, batch.lengths, state)

    def _terms(self, y: Tensor, batch: Batch) -> dict[str, Tensor]:
        event, low, width = batch.real("event") > 0, batch.real("low"), batch.real("width")
        parameters = self.gap_head(y).double()
        survival = self.log_survival(parameters, low)
        mass = self.log_mass(parameters, low, width)
        terms = {"parameters": parameters, "log_survival": survival, "log_mass": mass}
        terms["loss"] = terms["time_loss"] = -torch.where(event, mass - width.log(), survival)
        if self.mark_head is not None:
            terms["marks"] = self.mark_head(y).float().log_softmax(dim=-1)
            terms["mark_loss"] = (
                -terms["marks"].gather(1, batch.real("mark")[:, None])[:, 0] * event
            )
            terms["loss"] = terms["time_loss"] + terms["mark_loss"]
        return terms

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self._terms(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        terms = self._terms(y, batch)
        if "marks" in terms:
            # Id 0 stands for the marks that training never saw, so it is never the answer.
            terms["best"] = 1 + terms["marks"][:, 1:].argmax(dim=-1)
        # Whole distributions for every token of a split would take much memory.
        return {name: v for name, v in terms.items() if v.ndim == 1 or self._forecasting}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        outputs = super().outputs(corpus, scores)
        if "best" in scores:
            right = (scores["best"] == corpus.tokens["mark"]) * corpus.tokens["event"]
            outputs["correct"] = corpus.by_sequence(right).sums().astype(np.int64)
            outputs["labelled"] = self.targets(corpus)
        if "true_loss" in corpus.sequences:
            outputs["true_loss"] = corpus.sequences["true_loss"]
        return outputs

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        outputs = self.outputs(corpus, poisson(self.codec, train, corpus))
        outputs.pop("true_loss", None)
        return "Poisson with Markov marks" if self.codec.symbols else "Poisson", outputs

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        draw_rescaling(corpus, scores, self.codec, folder / "rescaling.png")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        self._forecasting = True
        try:
            scores = score()
        finally:
            self._forecasting = False
        last, device = corpus.offsets[1:] - 1, self.gap_head.weight.device
        parameters = torch.from_numpy(scores["parameters"][last]).to(device)

        @torch.no_grad()
        def log_survival(time: np.ndarray) -> np.ndarray:
            return self.log_survival(parameters, torch.from_numpy(time).to(device)).cpu().numpy()

        marks = np.exp(scores["marks"][last]) if "marks" in scores else None
        return forecasts(corpus, self.codec, log_survival, marks)
