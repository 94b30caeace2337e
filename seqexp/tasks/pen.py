"""Handwriting prediction (Graves, 2013): a density over the next pen point."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.codecs.handwriting import PEN_STATES, HandwritingCodec
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.models.backbone import BackboneFactory
from seqexp.models.precision import full_precision
from seqexp.models.state import State
from seqexp.randomness import derive
from seqexp.settings import Count, Positive
from seqexp.tasks.pen_mixture import PARAMETERS, Mixture
from seqexp.tasks.pen_pictures import draw_lines
from seqexp.tasks.pen_sampling import Request, write
from seqexp.tasks.task import Sampling, Scores, TokenTask

FEATURES = 5
_BIASES = (0.0, 1.0, 3.0)


class Pen(TokenTask):
    """The loss is that of the next offset, plus that of the pen's state after it."""

    codec_type = HandwritingCodec
    predicts_next = True
    generative = True
    metrics = ("loss_per_sequence", "move_loss", "pen_loss")

    def __init__(
        self,
        codec: HandwritingCodec,
        backbone: BackboneFactory,
        components: Count = 20,
        scale_floor: Positive = 0.05,
    ) -> None:
        super().__init__()
        self.codec, self.components, self.scale_floor = codec, components, scale_floor
        self.backbone = backbone(FEATURES)
        self.head = nn.Linear(self.backbone.output_size, len(PEN_STATES) + PARAMETERS * components)

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        return self.follow(
            batch["points"], batch.lengths, batch["text"], batch["text_lengths"], state
        )

    def follow(
        self, points: Tensor, lengths: Tensor, text: Tensor, text_lengths: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        """`forward` on plain tensors, which sampling uses too."""
        return self.backbone(features(points), lengths, state)

    def next_point(self, y: Tensor) -> tuple[Mixture, Tensor]:
        """The offset's density and the (N, 3) log-probabilities of the pen's states."""
        # Half precision cannot place a mean to within a small scale.
        with full_precision(y):
            pen, rest = self.head(y.float()).tensor_split([len(PEN_STATES)], dim=-1)
        return Mixture.of_outputs(rest, self.scale_floor), pen.log_softmax(dim=-1)

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.score(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        mixture, log_pen = self.next_point(y)
        move = -mixture.log_density(batch.real("next_move"))
        pen = nn.functional.nll_loss(log_pen, batch.real("next_pen"), reduction="none")
        return {"loss": move + pen, "move_loss": move, "pen_loss": pen}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return {"text": corpus.all_texts("text"), **super().outputs(corpus, scores)}

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        known, moves = (torch.tensor(split.tokens["next_move"]) for split in (train, corpus))
        mixture = Mixture.fit(known, self.components, self.scale_floor)
        move = -torch.cat([mixture.log_density(part) for part in moves.split(1 << 16)]).numpy()
        counts = np.bincount(train.tokens["next_pen"], minlength=len(PEN_STATES)) + 1
        pen = -np.log(counts / counts.sum())[corpus.tokens["next_pen"]]
        scores = {"loss": move + pen, "move_loss": move, "pen_loss": pen}
        return "context-free mixture", self.outputs(corpus, scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        """Some test lines, each beside samples at rising biases."""
        rows = []
        for line in shown(corpus):
            text = corpus.text("text", line)
            points = corpus.by_sequence(corpus.tokens["points"])[line]
            last = [*corpus.by_sequence(corpus.tokens["next_move"])[line][-1], 1]
            requests = [Request(text, bias, derive(line, str(bias))) for bias in _BIASES]
            samples = zip(_BIASES, write(self, requests), strict=True)
            real = (f"test line: {text}", self.codec.strokes(np.vstack([points, last])))
            rows.append([real, *((f"sample, bias {b:g}", w.strokes) for b, w in samples)])
        draw_lines(rows, folder / "samples.png")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        losses = corpus.by_sequence(score()["loss"]).sums()
        for loss, tokens in zip(losses.tolist(), corpus.lengths.tolist(), strict=True):
            yield {"log_probability": -loss, "tokens": tokens}

    def sample(self, prompts: list[str], sampling: Sampling) -> Iterator[dict[str, Any]]:
        model = self.head.bias.tolist()
        for text in [self.text_of(prompt) for prompt in prompts]:
            seeds = [derive(sampling.seed, ascii(text), n) for n in range(sampling.count)]
            requests = [Request(text, sampling.bias, seed) for seed in seeds]
            samples = write(self, requests, sampling.max_length, sampling.temperature)
            for request, written in zip(requests, samples, strict=True):
                # The name covers all that shapes the picture, so another one never replaces it.
                key = derive(repr((model, request, sampling.temperature, sampling.max_length)))
                words = re.sub(r"[^A-Za-z0-9]+", "_", text)[:40].strip("_") or "sample"
                path = sampling.folder / f"{words}-{key % 16**8:08x}.png"
                draw_lines([[(text, written.strokes)]], path)
                yield {
                    "picture": str(path),
                    "log_probability": written.log_probability,
                    "finished": written.finished,
                    "strokes": [stroke.round(3).tolist() for stroke in written.strokes],
                }

    def text_of(self, prompt: str) -> str:
        """The text that a prompt asks for."""
        if prompt.strip():
            raise SeqexpError("task=pen cannot write a given text. Train with task=synthesis.")
        return ""


def shown(corpus: Corpus) -> list[int]:
    """A few lines for pictures, of middling length or a little more."""
    order = np.argsort(corpus.lengths, kind="stable")
    return list(dict.fromkeys(int(order[len(order) * share // 10]) for share in (8, 7, 6, 5)))


def features(points: Tensor) -> Tensor:
    """(B, T, 3) to (B, T, 5). Jumps dwarf the moves in a stroke, so both get a scale to suit."""
    moves, pen = points.split([2, 1], dim=-1)
    return torch.cat([moves.asinh(), (10 * moves).asinh() / 2, pen], dim=-1)
